"""What each group measures. As a program, it measures one group in the present namespace."""

import itertools
import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import Failure, Guest, Host, Pair, linked_hosts

from . import programs
from .programs import Figures, Load

Round = dict[str, Figures]
"""By program: figures taken one right after the other. A program that failed is absent."""
Results = dict[str, list[Round]]
"""By GROUP/CASE."""
Cases = Iterator[tuple[str, Callable[[], Round]]]
Peer = Callable[[Pair, Load], Figures]

GROUPS = ("latency", "bandwidth", "veth", "siw", "scale")
OPERATIONS = ("write", "read", "send")
KIB, MIB = 1 << 10, 1 << 20
# An emulated trial takes seconds to start.
MOST_GUEST_ROUNDS = 3

# `iwarp perf` takes two ports.
_ports = itertools.count(7200, 2)


def attempt(trial: Callable[[], Round]) -> Round:
    try:
        return trial()
    except Failure as failure:
        print(f"FAIL {failure}", *getattr(failure, "__notes__", []), sep="\n", file=sys.stderr)
        return {}


def compare(hosts: tuple[Host, Host], load: Load, **peers: Peer) -> Round:
    def pair() -> Pair:
        return Pair(*hosts, next(_ports))

    figures = attempt(lambda: dict(zip(("tcp", "api"), programs.tcp_and_api(pair(), load))))
    for name, program in {"perftest": programs.perftest, **peers}.items():
        figures |= attempt(lambda: {name: program(pair(), load)})
    return figures


def latency() -> Cases:
    for operation in OPERATIONS:
        peers = {"ucx": programs.ucx, "libfabric": programs.libfabric} if operation == "send" else {}
        load = Load(operation, "latency", 64, 20_000)
        yield operation, partial(compare, (Host(), Host()), load, **peers)


def bandwidth(hosts: tuple[Host, Host]) -> Cases:
    for crc, operation in itertools.product((False, True), OPERATIONS):
        peers = {"ucx": programs.ucx} if crc and operation == "read" else {}
        load = Load(operation, "bandwidth", MIB, 1000, crc)
        yield f"{operation}-crc-{'on' if crc else 'off'}", partial(compare, hosts, load, **peers)
    load = Load("write", "bandwidth", 64 * KIB, 15_000)
    yield "write-64k", partial(compare, hosts, load, ucx=programs.ucx)


def rate() -> Cases:
    yield "rate", partial(compare, (Host(), Host()), Load("write", "bandwidth", 64, 600_000))


def in_guest(load: Load) -> Round:
    def trial(name: str) -> Round:
        pair = Pair(Guest(), Guest(), next(_ports))
        return {name: programs.perftest(pair, load, on_siw=name == "siw")}

    # Only a second try helps a client that has outrun its server's second listen.
    siw, ours = (partial(trial, name) for name in ("siw", "perftest"))
    return (attempt(siw) or attempt(siw)) | (attempt(ours) or attempt(ours))


def siw() -> Cases:
    for operation in OPERATIONS:
        for measure, size, iterations in (("latency", 64, 1000), ("bandwidth", MIB, 100)):
            load = Load(operation, measure, size, iterations, crc=False)
            yield f"{operation}-{measure}", partial(in_guest, load)


def scale(example: str) -> Cases:
    def run(measure: str, **connections: int) -> Round:
        figures: Round = {}
        for name, count in connections.items():
            figures |= attempt(lambda: {name: programs.scale(example, [measure, str(count)])})
        return figures

    yield "bandwidth", partial(run, "bandwidth", one=1, api=1000)
    yield "latency", partial(run, "latency", one=1, api=10_001)
    yield "idle", partial(run, "idle", api=1000)


def measure(group: str, rounds: int, example: str) -> Results:
    Host().run("ip", "link", "set", "lo", "up")
    with ExitStack() as stack:
        if group == "latency":
            cases = [*latency()]
        elif group == "bandwidth":
            cases = [*bandwidth((Host(), Host())), *rate()]
        elif group == "veth":
            cases = [*bandwidth(stack.enter_context(linked_hosts()))]
        elif group == "siw":
            cases, rounds = [*siw()], min(rounds, MOST_GUEST_ROUNDS)
        else:
            cases = [*scale(example)]
        results: Results = {}
        for number in range(1, rounds + 1):
            print(f"{group}: round {number} of {rounds}", file=sys.stderr)
            for name, run in cases:
                results.setdefault(f"{group}/{name}", []).append(run())
        return results


if __name__ == "__main__":
    # Unwind on termination, so that the trial's processes are ended too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    Path(sys.argv[4]).write_text(json.dumps(measure(sys.argv[1], int(sys.argv[2]), sys.argv[3])))
