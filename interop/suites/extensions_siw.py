"""What a program under `iwarp run` is told when it posts to siw what siw does not have."""

from collections.abc import Iterator
from pathlib import Path

from harness import Case, Host, Pair, Siw, expect, perftest, wire
from suites.abi import COMPILE, LIBRARIES, PROGRAMS


def cases() -> Iterator[Case]:
    yield Case("atomic-is-refused", atomic_is_refused, Siw.DEFAULT)
    yield Case("send-with-immediate-is-refused", send_with_immediate_is_refused, Siw.DEFAULT)


def atomic_is_refused() -> None:
    pair = Pair.with_siw_server()
    server_argv, client_argv = perftest.command_lines(pair, "ib_atomic_lat", "-R")
    with pair.serve(server_argv), pair.connect(client_argv) as client:
        client.wait_for_output("unexpected opcode")


def send_with_immediate_is_refused() -> None:
    pair, program = Pair.with_siw_server(), Path("immediate").absolute()
    source = PROGRAMS.parent / "extensions/immediate.c"
    Host().run(*COMPILE, str(source), "-o", str(program), *LIBRARIES)
    program.chmod(0o755)
    place = ["env", f"PEER={pair.server.address}", f"PORT={pair.port}"]
    with pair.serve(["rping", "-s", "-p", str(pair.port)]):
        with (
            wire.record(pair.port) as (ours, siws),
            pair.connect([*place, str(program), "it_is_refused"]) as client,
        ):
            client.finish(None)
        expect(any(it.opcode > wire.TERMINATE for it in ours.fpdus()), "we sent no immediate")
        # The wire tells siw's silence from a Terminate that we lost.
        is_refused = any(it.opcode == wire.TERMINATE for it in siws.fpdus())
        expect(is_refused, "siw closed without a Terminate")
        client.finish()
        client.expect_output("a Send with Immediate needs a current iwarp at both ends")
