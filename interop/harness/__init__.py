"""What a suite needs. A suite is a file in suites/ whose `cases()` yields `Case`s."""

from . import perftest, rdmacm, rsockets
from .carriers import on_both_carriers, one_host_twice
from .case import Case, Failure, Siw, expect
from .guest import GUEST_IP, HOST_IP, Guest
from .host import Host, linked_hosts
from .pair import (
    PLACES,
    Pair,
    finish_cleanly,
    on_one_host,
    on_two_hosts,
    rdma_program,
)
from .process import Process, wait_until
from .product import iwarp, listening_address, test_program

__all__ = [
    "GUEST_IP",
    "HOST_IP",
    "PLACES",
    "Case",
    "Failure",
    "Guest",
    "Host",
    "Pair",
    "Process",
    "Siw",
    "expect",
    "finish_cleanly",
    "iwarp",
    "linked_hosts",
    "listening_address",
    "on_both_carriers",
    "on_one_host",
    "on_two_hosts",
    "one_host_twice",
    "perftest",
    "rdma_program",
    "rdmacm",
    "rsockets",
    "test_program",
    "wait_until",
]
