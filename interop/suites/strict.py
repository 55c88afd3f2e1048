"""Stock programs that pass on siw pass unchanged under `--strict`, and earn no warning."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from harness import Case, Pair, on_both_carriers, on_two_hosts, perftest, rdmacm
from suites import fio, libfabric, qemu

STRICT = ["--strict"]


def cases() -> Iterator[Case]:
    checks: dict[str, Callable[[Pair], None]] = {
        "rping": rdmacm.rping,
        "rping-own-qp": lambda pair: rdmacm.rping(pair, "-q"),
        "ucmatose": rdmacm.ucmatose,
        "ucmatose-migrate": lambda pair: rdmacm.ucmatose(pair, "-m", "-c", "4"),
        "rdma_client": rdmacm.rdma_client,
    }
    for program in perftest.PROGRAMS:
        checks[program] = partial(run_perftest, [program, "-R"])
        checks[f"{program}-direct"] = partial(run_perftest, [program])
    for program in ("ib_send_bw", "ib_write_bw", "ib_read_bw"):
        # The server posts without waiting for ESTABLISHED, once another connection has told it to.
        checks[f"{program}-both-ways"] = partial(run_perftest, [program, "-R", "-b"])
    for verb in ("write", "read"):
        checks[f"fio-{verb}"] = partial(fio.transfer, verb=verb)
    for name, check in checks.items():
        yield from on_both_carriers([Case(name, partial(on_loopback, check))])
    yield Case(
        "fi_pingpong", on_two_hosts(lambda it: libfabric.pingpong(replace(it, options=STRICT)))
    )
    yield Case("fio-send-is-caught", fio_send)
    yield Case("qemu", partial(qemu.migrate, qemu.Kind(), STRICT))


def run_perftest(argv: list[str], pair: Pair) -> None:
    """It overruns the queues of 128."""
    perftest.run(pair, *argv, iterations=1000)


def on_loopback(check: Callable[[Pair], None]) -> None:
    check(Pair(options=STRICT))


def fio_send() -> None:
    """fio sends without knowing of any receive, which no iWARP adapter forgives."""
    pair = Pair(options=STRICT, memlock=fio.MEMLOCK)
    server_argv, client_argv = fio.command_lines(pair, "send", fio.MAY_HANG)
    with pair.serve([*server_argv, "--thinktime=100ms"]) as server, pair.connect(client_argv):
        server.wait_for_output("strict: a message has found no receive")
