"""A host that is reached through a shell command, and the switches of its iWARP driver."""

import shlex
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from .case import Failure
from .host import Host
from .process import Process, wait_until


class Remote(Host):
    """`shell`, such as `ssh HOST`, runs its further argument as a line of shell on that host."""

    def __init__(self, address: str, shell: Sequence[str]) -> None:
        super().__init__(address)
        self._shell = shell

    @contextmanager
    def module_parameters(self, module: str, values: Mapping[str, str]) -> Iterator[None]:
        """Changes a kernel module's parameters for the time of the block."""
        if not values:
            yield
            return
        paths = [f"/sys/module/{module}/parameters/{name}" for name in values]
        before = self.run("cat", *paths).stdout.split()

        def write(words: Sequence[str]) -> None:
            lines = (
                f"echo {shlex.quote(word)} >{path}" for word, path in zip(words, paths, strict=True)
            )
            self.run("sh", "-ec", "; ".join(lines), timeout=20)

        try:
            write(list(values.values()))
            yield
        finally:
            write(before)

    def _start(self, argv: Sequence[str], timeout: float) -> Process:
        return _RemoteProcess(self._shell, argv, timeout)


class _RemoteProcess(Process):
    """Both of its streams arrive as `stdout`, after a line with its process ID."""

    def __init__(self, shell: Sequence[str], argv: Sequence[str], timeout: float) -> None:
        self._shell = shell
        command = shlex.join(argv)
        super().__init__([*shell, f"echo $$; exec {command} 2>&1"], timeout, f"(remote) {command}")

    @property
    def stdout(self) -> str:
        return super().stdout.partition("\n")[2]

    def send_signal(self, number: signal.Signals) -> None:
        if not self.running:
            return
        with suppress(Failure):
            wait_until(lambda: "\n" in super(_RemoteProcess, self).stdout, "a process ID", 10)
        pid = super().stdout.partition("\n")[0]
        if pid.isdigit() and self.running:
            Host().run(*self._shell, f"kill -{number.value} {pid}", status=None, timeout=20)
