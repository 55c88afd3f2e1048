"""Debian's RDMA programs with one end under `iwarp run` and the other on Linux's siw.

A case is named after our role.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial

from harness import Case, Host, Pair, Siw, expect, perftest, rdmacm

Check = Callable[[Pair], None]
CommandLines = Callable[[Pair], tuple[list[str], list[str]]]

# The programs whose server sends first.
EAGER: dict[str, CommandLines] = {
    "ucmatose": rdmacm.ucmatose_commands,
    "ib_write_lat": lambda pair: perftest.command_lines(pair, "ib_write_lat", "-R"),
}
# An enhanced Request or Reply with no private data of the program's (RFC 6581 section 9).
STARTUP_FRAME = 24


def cases() -> Iterator[Case]:
    checks: dict[str, Check] = {
        "rping": rdmacm.rping,
        "ucmatose": rdmacm.ucmatose,
        "rdma_client": rdmacm.rdma_client,
    } | {program: partial(run_perftest, program) for program in perftest.PROGRAMS}
    for name, check in checks.items():
        yield Case(f"{name}/client", partial(as_client, check), Siw.DEFAULT)
        siw = Siw.PEER_TO_PEER if name in EAGER else Siw.DEFAULT
        yield Case(f"{name}/server", partial(as_server, check), siw)
    for name, command_lines in EAGER.items():
        yield Case(f"{name}/server-stays-silent", partial(stays_silent, command_lines), Siw.DEFAULT)


def run_perftest(program: str, pair: Pair) -> None:
    perftest.run(pair, program, "-R")


def as_client(check: Check) -> None:
    check(Pair.with_siw_server())


def as_server(check: Check) -> None:
    check(Pair.with_siw_client())


def stays_silent(command_lines: CommandLines) -> None:
    """Stock siw sends no ready-to-receive message, so our server must hold its first send."""
    pair = Pair.with_siw_client()
    server_argv, client_argv = command_lines(pair)
    with pair.serve(server_argv) as server, pair.connect(client_argv) as client:
        server.wait_for_output("sends are held because the client has sent nothing yet")
        # perftest has a second connection, for its parameters, on which the client speaks first.
        sent = [sent for received, sent in traffic(pair.port) if received == STARTUP_FRAME]
        expect(sent == [STARTUP_FRAME], f"sent {sent} bytes to silent clients, not just one Reply")
        expect(server.running and client.running, "an end gave up instead of waiting")


def traffic(port: int) -> Iterator[tuple[int, int]]:
    """The bytes received and sent on each TCP connection of a local port."""
    table = Host().run("ss", "-tiHO", "state", "established", "sport", f":{port}").stdout
    for line in table.splitlines():
        counts = {name: int(count) for name, count in re.findall(r"bytes_(\w+):(\d+)", line)}
        yield counts.get("received", 0), counts.get("sent", 0) - counts.get("retrans", 0)
