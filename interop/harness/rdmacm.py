"""The programs of rdmacm-utils, checked by their output: most exit with 0 after a failure too."""

from .case import expect
from .pair import Pair
from .process import Process

ROUNDS = 5


def rping_command(ip: str, port: int | str, size: int, *flags: str) -> list[str]:
    """An rping that validates and prints each round's data."""
    return ["rping", *flags, "-a", ip, "-p", str(port), "-S", str(size), "-V", "-v"]


def rounds(rping: Process) -> int:
    return rping.stdout.count("ping data: rdma-ping-")


def expect_rounds(rping: Process, count: int) -> None:
    expect(rounds(rping) == count, f"rping completed {rounds(rping)} rounds, not {count}")


def rping(pair: Pair, *flags: str, size: int = 4000) -> None:
    common = rping_command(pair.server.address, pair.port, size, "-C", str(ROUNDS), *flags)
    with pair.run([*common, "-s"], [*common, "-c"]) as ends:
        for end in ends:
            expect_rounds(end, ROUNDS)


def ucmatose_commands(pair: Pair, *flags: str) -> tuple[list[str], list[str]]:
    """Those of the server and the client."""
    server = ["ucmatose", "-p", str(pair.port), *flags]
    return server, [*server, "-s", pair.server.address]


def ucmatose(pair: Pair, *flags: str) -> None:
    with pair.run(*ucmatose_commands(pair, *flags)) as ends:
        for end in ends:
            end.expect_output("^data transfers complete$", "^test complete$", "^return status 0$")


def rdma_client(pair: Pair) -> None:
    """rdma_client against rdma_server."""
    address = ["-s", pair.server.address, "-p", str(pair.port)]
    with pair.run(["rdma_server", *address], ["rdma_client", *address]) as (server, client):
        server.expect_output("^rdma_server: end 0$")
        client.expect_output("^rdma_client: end 0$")
