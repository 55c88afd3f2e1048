"""The QEMU guest that runs Linux's siw driver."""

import itertools
from pathlib import Path

from .remote import Remote

SIW_LAB = str(Path(__file__).resolve().parent.parent / "siw-lab")

# The two ends of the link that siw-lab makes.
HOST_IP = "198.18.0.1"
GUEST_IP = "198.18.0.2"

_ports = itertools.count(7200)


class Guest(Remote):
    """The guest of a case that has `siw` set. It sees the host's files, read-only."""

    def __init__(self) -> None:
        super().__init__(GUEST_IP, [SIW_LAB, "guest"])

    @staticmethod
    def unused_port() -> int:
        """A port that no earlier case has had on this guest."""
        return next(_ports)
