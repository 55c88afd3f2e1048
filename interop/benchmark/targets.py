"""The targets, and how the results compare with them."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from .groups import OPERATIONS, Results

OURS = {"api": "Rust API", "perftest": "perftest"}
PEERS = {
    "tcp": "bare TCP",
    "ucx": "UCX",
    "libfabric": "libfabric",
    "siw": "siw",
    "rxe": "Soft-RoCE",
    "rdma_cm": "with rdma_cm",
    "one": "one alone",
}
RELATIONS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge}
BANDWIDTH = "bytes_per_second"


@dataclass(frozen=True)
class Target:
    title: str
    case: str
    metric: str
    peer: str | None
    """Without one, the limit is on the figure itself, in the worst round."""
    relation: str = ""
    limit: float | None = None
    """Without one, the ratio is only reported."""
    programs: tuple[str, ...] = tuple(OURS)


@dataclass(frozen=True)
class Row:
    """A target, as one of our programs met it."""

    target: Target
    program: str
    results: Results

    def figures(self, program: str | None, metric: str | None = None) -> list[float]:
        metric = metric or self.target.metric
        found = (it.get(program or "", {}).get(metric) for it in self.results[self.target.case])
        return [figure for figure in found if figure is not None]

    @property
    def values(self) -> list[float]:
        """Each round's ratio, or its figure if the target names no peer."""
        ours, peer, metric = self.program, self.target.peer, self.target.metric
        if not peer:
            return self.figures(ours)
        rounds = (it for it in self.results[self.target.case] if ours in it and peer in it)
        return [
            it[ours].get(f"{metric}/{peer}", it[ours][metric] / it[peer][metric]) for it in rounds
        ]

    @property
    def failures(self) -> int:
        return len(self.results[self.target.case]) - len(self.values)

    @property
    def value(self) -> float:
        return median(self.values) if self.target.peer else max(self.values)

    @property
    def verdict(self) -> str:
        if not self.values:
            return "failed"
        if self.target.limit is None:
            return "reported"
        return "met" if RELATIONS[self.target.relation](self.value, self.target.limit) else "missed"


def rows(results: Results) -> list[Row]:
    measured = (target for target in targets() if target.case in results)
    return [Row(target, program, results) for target in measured for program in target.programs]


def targets() -> Iterator[Target]:
    yield from _latency()
    yield from _bandwidth("bandwidth", "")
    yield Target("64 B Write rate", "bandwidth/rate", BANDWIDTH, "tcp", "≥", 8)
    yield from _direct()
    yield from _bandwidth("veth", "veth: ")
    yield from _guest("siw", "<", 1)
    yield from _guest("rxe")
    yield from _scale()


def _latency() -> Iterator[Target]:
    title, case = "64 B Send latency", "latency/send"
    yield Target(title, case, "median_us", "tcp", "≤", 1.15)
    yield Target(title, case, "median_us", "ucx", "<", 1)
    yield Target(title, case, "median_us", "libfabric", "<", 1)
    yield Target(f"{title}, p99", case, "p99_us", "tcp", "≤", 2)
    for operation in ("write", "read"):
        title, case = f"64 B {operation.title()} latency", f"latency/{operation}"
        yield Target(title, case, "median_us", "tcp", "≤", 2.5)
        yield Target(f"{title}, p99.9", case, "p999_us", None, "<", 1000, ("perftest",))
        yield Target(f"{title}, longest", case, "max_us", None, programs=("perftest",))


def _direct() -> Iterator[Target]:
    for operation in ("send", "write"):
        for what, case, metric, relation, limit in (
            ("64 B {} latency", "latency", "median_us", "≤", 1.3),
            ("1 MiB {}", "bandwidth", BANDWIDTH, "≥", 0.9),
            ("64 B {} rate", "rate", BANDWIDTH, "≥", 0.9),
        ):
            title, case = f"direct: {what.format(operation.title())}", f"direct/{operation}-{case}"
            yield Target(title, case, metric, "rdma_cm", relation, limit, ("perftest",))


def _bandwidth(group: str, prefix: str) -> Iterator[Target]:
    for crc, limit in (("off", 0.9), ("on", 0.75)):
        for operation in OPERATIONS:
            title = f"{prefix}1 MiB {operation.title()}, CRC {crc}"
            yield Target(title, f"{group}/{operation}-crc-{crc}", BANDWIDTH, "tcp", "≥", limit)
    yield Target(f"{prefix}64 KiB Write", f"{group}/write-64k", BANDWIDTH, "ucx", "≥", 3)
    yield Target(f"{prefix}1 MiB Read, CRC on", f"{group}/read-crc-on", BANDWIDTH, "ucx", "≥", 4)


def _guest(driver: str, relation: str = "", limit: float | None = None) -> Iterator[Target]:
    for operation in OPERATIONS:
        title, case = f"guest: 64 B {operation.title()} latency", f"{driver}/{operation}-latency"
        yield Target(title, case, "median_us", driver, relation, limit, programs=("perftest",))
    for operation in OPERATIONS:
        title, case = f"guest: 1 MiB {operation.title()}", f"{driver}/{operation}-bandwidth"
        yield Target(title, case, BANDWIDTH, driver, programs=("perftest",))


def _scale() -> Iterator[Target]:
    api = ("api",)
    yield Target("1,000 busy connections", "scale/bandwidth", BANDWIDTH, "one", "≥", 0.7, api)
    yield Target("Latency among 10,000 idle", "scale/latency", "median_us", "one", "≤", 1.2, api)
    yield Target("Idle: wake-ups in a second", "scale/idle", "wake_ups", None, "≤", 0, api)
    yield Target("Idle: heap per connection", "scale/idle", "heap_bytes", None, "≤", 8192, api)
    yield Target("Seconds for stat of 10,000", "scale/stat", "seconds", None, "≤", 1, api)
