"""What a program under `iwarp run` is told when it posts an atomic to siw, which has none."""

from collections.abc import Iterator

from harness import Case, Pair, Siw, perftest


def cases() -> Iterator[Case]:
    yield Case("atomic-is-refused", atomic_is_refused, Siw.DEFAULT)


def atomic_is_refused() -> None:
    pair = Pair.with_siw_server()
    server_argv, client_argv = perftest.command_lines(pair, "ib_atomic_lat", "-R")
    with pair.serve(server_argv), pair.connect(client_argv) as client:
        client.wait_for_output("unexpected opcode")
