"""Stock programs that need what only `--mimic roce` has, between two hosts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from harness import Case, Host, Pair, expect, iwarp, on_two_hosts, perftest, rdmacm
from suites import iser, libfabric
from suites.pingpong import ROUNDS

UDADDY_PORT = 7174

Check = Callable[[Pair], None]


def cases() -> Iterator[Case]:
    checks: dict[str, Check] = {
        "ibv_ud_pingpong": ud_pingpong,
        "ibv_ud_pingpong-events": lambda pair: ud_pingpong(pair, "-e"),
        "udaddy": udaddy,
        "fi_pingpong-rxd": lambda pair: libfabric.pingpong(pair, "-p verbs;ofi_rxd -e rdm"),
        "rping": rdmacm.rping,
        "rping-own-qp": lambda pair: rdmacm.rping(pair, "-q"),
        "tgtd": iser.frees_sessions,
    }
    for program in perftest.PROGRAMS:
        checks[f"{program}-x3"] = partial(run_perftest, 200, [program, "-x", "3"])
    checks["ib_send_lat-events"] = partial(run_perftest, 200, ["ib_send_lat", "-e"])
    checks["ib_send_lat-ud"] = partial(run_perftest, 200, ["ib_send_lat", "-c", "UD"])
    # The server waits for every datagram, of far more than a socket holds.
    for name, flags in {"ud": [], "ud-rdma_cm": ["-R"], "ud-both-ways": ["-b"]}.items():
        argv = ["ib_send_bw", "-c", "UD", "-s", "4096", *flags]
        checks[f"ib_send_bw-{name}"] = partial(run_perftest, 20_000, argv)
    for name, check in checks.items():
        yield Case(name, on_two_hosts(partial(with_roce, check)))
    yield Case("hint", hint)


def with_roce(check: Check, pair: Pair) -> None:
    check(replace(pair, options=["--mimic=roce"]))


def run_perftest(iterations: int, argv: list[str], pair: Pair) -> None:
    perftest.run(pair, *argv, iterations=iterations)


def ud_pingpong(pair: Pair, *flags: str) -> None:
    command = f"ibv_ud_pingpong -c -g 3 -s 4096 -p {pair.port} -n {ROUNDS}".split() + list(flags)
    with pair.run(command, [*command, pair.server.address]) as ends:
        for end in ends:
            end.expect_output(rf"^{ROUNDS} iters in ")
            expect(not end.lines("invalid data"), f"wrong data: {end.name}")


def udaddy(pair: Pair) -> None:
    command = ["udaddy", "-c", "3"]
    with replace(pair, port=UDADDY_PORT).run(
        command, [*command, "-s", pair.server.address]
    ) as ends:
        for end in ends:
            end.expect_output("data transfers complete", "return status 0")


def hint() -> None:
    for options, program, is_hinted in (
        ([], ["ucx_info", "-d"], True),
        (["--mimic=roce"], ["ucx_info", "-d"], False),
        ([], ["ibv_devinfo"], False),
    ):
        log = Host().run(*iwarp("run", *options, "--", *program)).stderr
        expect(("--mimic roce" in log) == is_hinted, f"{program[0]} with {options} logs {log!r}")
