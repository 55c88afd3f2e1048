"""The QEMU guest that runs Linux's siw driver."""

import itertools
import shlex
import signal
from collections.abc import Sequence
from pathlib import Path

from .host import Host
from .process import Process

SIW_LAB = str(Path(__file__).resolve().parent.parent / "siw-lab")

# The two ends of the link that siw-lab makes.
HOST_IP = "198.18.0.1"
GUEST_IP = "198.18.0.2"

_ports = itertools.count(7200)
_process_numbers = itertools.count()


class Guest(Host):
    """The guest of a case that has `siw` set. It sees the host's files, read-only."""

    def __init__(self) -> None:
        super().__init__(GUEST_IP)

    @staticmethod
    def unused_port() -> int:
        """A port that no earlier case has had on this guest."""
        return next(_ports)

    def _start(self, argv: Sequence[str], timeout: float) -> Process:
        return _GuestProcess(argv, timeout)


class _GuestProcess(Process):
    """A command in the guest. Both of its streams arrive as `stdout`."""

    def __init__(self, argv: Sequence[str], timeout: float) -> None:
        self._pid_file = f"/run/interop-{next(_process_numbers)}.pid"
        command = shlex.join(argv)
        line = f"echo $$ >{self._pid_file}; exec {command}"
        super().__init__([SIW_LAB, "guest", line], timeout, name=f"(guest) {command}")

    def send_signal(self, number: signal.Signals) -> None:
        if self.running:
            line = f"kill -{number.value} $(<{self._pid_file})"
            Host().run(SIW_LAB, "guest", line, status=None, timeout=20)
