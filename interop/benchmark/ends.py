"""Runs a server and its client on a CPU each, and watches how much CPU time they use."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from harness import Guest, Pair, Process, expect

TIMEOUT = 30.0
INTERVAL = 0.04
# More than setting up a trial sends in an interval, and less than the slowest trial does.
BUSY_BYTES = 50_000


@dataclass(frozen=True)
class Reading:
    seconds: float
    cpu_seconds: float
    traffic: int


@dataclass(frozen=True)
class Outcome:
    stdout: str
    """The client's."""
    busy: list[tuple[Reading, Reading]]
    """The intervals that were full of traffic, which leaves out start-up and calibration."""

    def cpus(self) -> float | None:
        """How many CPUs both ends kept busy, in the time with traffic."""
        seconds = sum(after.seconds - before.seconds for before, after in self.busy)
        used = sum(after.cpu_seconds - before.cpu_seconds for before, after in self.busy)
        return used / seconds if self.busy else None


def run(
    pair: Pair,
    server_argv: Sequence[str],
    client_argv: Sequence[str],
    on_one_core: bool = False,
    server_ends: bool = True,
) -> Outcome:
    in_guest = isinstance(pair.client, Guest)
    cpus = [0, 1] if in_guest else sorted(os.sched_getaffinity(0))
    with pair.server.spawn(*_pinned(cpus[not on_one_core], server_argv), timeout=TIMEOUT) as server:
        pair.server.wait_for_listener(server, pair.port)
        with pair.client.spawn(*_pinned(cpus[0], client_argv), timeout=TIMEOUT) as client:
            readings = [] if in_guest else _watch(client, server)
            client.finish()
            if server_ends:
                server.finish()
            busy = [(a, b) for a, b in pairwise(readings) if b.traffic - a.traffic > BUSY_BYTES]
            return Outcome(client.stdout, busy[1:-1])


def _pinned(cpu: int, argv: Sequence[str]) -> list[str]:
    return ["sh", "-c", 'echo "pid $$" >&2; exec "$@"', "sh", "taskset", "-c", str(cpu), *argv]


def _watch(client: Process, server: Process) -> list[Reading]:
    pids = [int(end.wait_for_output(r"pid (\d+)\n")[1]) for end in (client, server)]
    readings = []
    deadline = time.monotonic() + TIMEOUT
    # An end may exit between two readings.
    with suppress(OSError):
        while client.running:
            expect(time.monotonic() < deadline, f"still running after {TIMEOUT:.0f} s")
            cpu_seconds = sum(map(_cpu_seconds, pids))
            readings.append(Reading(time.monotonic(), cpu_seconds, _traffic(pids[0])))
            time.sleep(INTERVAL)
    return readings


def _cpu_seconds(pid: int) -> float:
    # The clock that clock_getcpuclockid(3) returns, which counts all threads.
    return time.clock_gettime(~pid << 3 | 2)


def _traffic(pid: int) -> int:
    """The bytes received and sent in a process's network namespace."""
    lines = Path(f"/proc/{pid}/net/dev").read_text().splitlines()[2:]
    rows = (line.partition(":")[2].split() for line in lines)
    return sum(int(row[0]) + int(row[8]) for row in rows)
