"""What a suite needs. A suite is a file in suites/ whose `cases()` yields `Case`s."""

from .case import Case, Failure, Siw, expect
from .guest import GUEST_IP, HOST_IP, Guest
from .host import Host, linked_hosts
from .process import Process, wait_until
from .product import iwarp, listening_address

__all__ = [
    "GUEST_IP",
    "HOST_IP",
    "Case",
    "Failure",
    "Guest",
    "Host",
    "Process",
    "Siw",
    "expect",
    "iwarp",
    "linked_hosts",
    "listening_address",
    "wait_until",
]
