"""Running a case on each carrier, with proof from the kernel of which one it was on."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from .case import Case, expect
from .host import Host, linked_hosts

VARIABLE = "IWARP_SHARED_MEMORY"
# These only count. Every connection in shared memory rings at least one doorbell: a TCP segment
# that has the byte 0xDB and no second one.
COUNTERS = """
    counter replies {}
    counter doorbells {}
    chain input {
        type filter hook input priority 0
        meta l4proto tcp @ih,0,80 0x4d504120494420526570 counter name replies
        meta l4proto tcp @ih,0,16 >= 0 accept
        meta l4proto tcp @ih,0,8 0xdb counter name doorbells
    }
"""


def on_both_carriers(cases: Iterable[Case]) -> Iterator[Case]:
    """Each case whose ends share its network namespace, as it is and as NAME-tcp."""
    for case in cases:
        if case.siw or "two-hosts" in case.name:
            yield case
        else:
            yield replace(case, run=partial(_run, case, shares_memory=True))
            yield Case(f"{case.name}-tcp", partial(_run, case, shares_memory=False))


def _run(case: Case, shares_memory: bool) -> str | None:
    # A case has its process to itself.
    os.environ[VARIABLE] = "on" if shares_memory else "off"
    with expect_carrier(Host(), shares_memory):
        return case.run()


@contextmanager
def expect_carrier(host: Host, shares_memory: bool) -> Iterator[None]:
    """Expects connections on `host` within the block: some in shared memory, or none."""
    with host.firewall("inet carriers", COUNTERS):
        yield
        listed = json.loads(host.run("nft", "--json", "list", "counters").stdout)["nftables"]
    packets = {it["counter"]["name"]: it["counter"]["packets"] for it in listed if "counter" in it}
    expect(packets["replies"], "no connection was made")
    expect(bool(packets["doorbells"]) == shares_memory, f"the wrong carrier: {packets}")


@contextmanager
def one_host_twice() -> Iterator[tuple[Host, Host]]:
    """In place of `linked_hosts`, for programs that need an `eth0` and are to share memory."""
    with linked_hosts() as (host, _), expect_carrier(host, shares_memory=True):
        yield host, host
