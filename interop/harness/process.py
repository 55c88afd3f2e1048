"""Child processes that have a deadline and do not outlive their case."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self, TypeVar

from .case import Failure, expect
from .records import record

T = TypeVar("T")

DEFAULT_TIMEOUT = 60.0


def wait_until(probe: Callable[[], T | None], what: str, timeout: float = DEFAULT_TIMEOUT) -> T:
    """Returns the first true value of `probe`."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        expect(time.monotonic() < deadline, f"waited {timeout:.0f} s for {what}")
        time.sleep(0.02)
    return value


class Process:
    """A running command. Use it in `with`: leaving kills it, and adds its output to any error."""

    def __init__(self, argv: Sequence[str], timeout: float, name: str | None = None) -> None:
        self.name = name or shlex.join(argv)
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        # Files, unlike pipes, never fill up and stall the child.
        self._stdout = tempfile.TemporaryFile()
        self._stderr = tempfile.TemporaryFile()
        self._child = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=self._stdout,
            stderr=self._stderr,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error:
            tail = [line[:200] for line in self.output.splitlines()[-15:]]
            error.add_note("\n  ".join([f"$ {self.name}", *tail]))
        ending = "killed at the end" if self.running else f"exit status {self._child.returncode}"
        try:
            self.send_signal(signal.SIGKILL)
        finally:
            self._kill_group()
            self._child.wait()
            record(self.name, ending, self.output)

    @property
    def stdout(self) -> str:
        return _contents(self._stdout.fileno())

    @property
    def stderr(self) -> str:
        return _contents(self._stderr.fileno())

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def pid(self) -> int:
        return self._child.pid

    def owns(self, pid: int) -> bool:
        """Whether that is this process, or one that it has started."""
        with suppress(ProcessLookupError):
            return os.getsid(pid) == self.pid
        return False

    def send_signal(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def stop(self) -> None:
        """Stops a local process, and waits until all its threads have stopped."""
        self.send_signal(signal.SIGSTOP)
        expect(self.running, f"exited before it was stopped: {self.name}")
        os.waitid(os.P_PID, self._child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def finish(self, status: int | None = 0) -> int:
        """Waits for the exit, which must have `status` unless that is None."""
        try:
            actual = self._child.wait(self._remaining())
        except subprocess.TimeoutExpired:
            raise Failure(f"still running after {self._timeout:.0f} s: {self.name}") from None
        expect(status in (None, actual), f"exit status {actual}, not {status}: {self.name}")
        return actual

    def wait_for(self, probe: Callable[[], T | None], what: str) -> T:
        """Like `wait_until`, but gives up as soon as the process has exited."""

        def probe_while_alive() -> T | None:
            was_running = self.running
            value = probe()
            expect(value or was_running, f"exited before {what}: {self.name}")
            return value

        return wait_until(probe_while_alive, what, self._remaining())

    def wait_for_output(self, pattern: str) -> re.Match[str]:
        return self.wait_for(lambda: re.search(pattern, self.output), f"the output {pattern!r}")

    def lines(self, pattern: str) -> list[str]:
        """The lines of output so far in which `pattern` occurs."""
        return [line for line in self.output.splitlines() if re.search(pattern, line)]

    def expect_output(self, *patterns: str) -> None:
        for pattern in patterns:
            expect(self.lines(pattern), f"no line matches {pattern!r}: {self.name}")

    def _remaining(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)


def _contents(descriptor: int) -> str:
    # pread leaves alone the offset that the child writes at.
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")
