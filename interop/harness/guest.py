"""The QEMU guest that runs Linux's siw driver."""

import itertools
import os
from pathlib import Path

from .remote import Remote

SIW_LAB = str(Path(__file__).resolve().parent.parent / "siw-lab")
# Names a folder that holds only siw-lab's temporary file, which is the guest's console.
CONSOLE_VARIABLE = "IWARP_INTEROP_CONSOLE"

# The two ends of the link that siw-lab makes.
HOST_IP = "198.18.0.1"
GUEST_IP = "198.18.0.2"

_ports = itertools.count(7200)


class Guest(Remote):
    """The guest of a case that has `siw` set. It sees the host's files, read-only."""

    def __init__(self) -> None:
        super().__init__(GUEST_IP, [SIW_LAB, "guest"])

    @staticmethod
    def console() -> str:
        """All that the guest's kernel and the emulator have printed since the boot."""
        files = Path(os.environ[CONSOLE_VARIABLE]).iterdir()
        return "".join(file.read_text(errors="replace") for file in files)

    @staticmethod
    def unused_port() -> int:
        """A port that no earlier case has had on this guest."""
        return next(_ports)
