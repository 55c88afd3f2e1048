"""perftest without rdma_cm, and its atomics and shared receive queue. `programs` has -R."""

from collections.abc import Iterator
from functools import partial

from harness import PLACES, Case, on_both_carriers, perftest

RUNS = {
    **{program: [program] for program in perftest.PROGRAMS},
    "ib_send_lat-events": ["ib_send_lat", "-e"],
    "ib_send_bw-srq": ["ib_send_bw", "--use-srq"],
    "ib_atomic_lat": ["ib_atomic_lat"],
    "ib_atomic_bw": ["ib_atomic_bw"],
    "ib_atomic_bw-swap": ["ib_atomic_bw", "-A", "CMP_AND_SWAP"],
}


def cases() -> Iterator[Case]:
    return on_both_carriers(runs())


def runs() -> Iterator[Case]:
    for place, on_hosts in PLACES.items():
        for name, argv in RUNS.items():
            # The bandwidth tests overrun their queues of 128.
            run = partial(perftest.run, iterations=200 if "_bw" in name else 20)
            yield Case(f"{place}/{name}", on_hosts(run, *argv))
