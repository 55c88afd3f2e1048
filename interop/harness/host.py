"""Places to run commands: the case's own network namespace, and further ones."""

import os
import pwd
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from .process import DEFAULT_TIMEOUT, Process

TCP_LISTEN = "0A"


class Host:
    """A network namespace; `Host()` is the case's own."""

    def __init__(self, address: str = "127.0.0.1", namespace: str | None = None) -> None:
        self.address = address
        self._enter = ["ip", "netns", "exec", namespace] if namespace else []

    def spawn(self, *argv: str, nobody: bool = False, timeout: float = DEFAULT_TIMEOUT) -> Process:
        """Starts a command, as root or as nobody. To set variables, start it with `env`."""
        return self._start([*as_nobody(), *argv] if nobody else argv, timeout)

    def run(
        self,
        *argv: str,
        nobody: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        status: int | None = 0,
    ) -> Process:
        """Runs a command to its end, which must have `status` unless that is None."""
        with self.spawn(*argv, nobody=nobody, timeout=timeout) as process:
            process.finish(status)
        return process

    @contextmanager
    def firewall(self, table: str, contents: str) -> Iterator[None]:
        """Adds an nftables table, named with its family, for a `with` block."""
        self.run("nft", f"table {table} {{ {contents} }}")
        try:
            yield
        finally:
            self.run("nft", f"delete table {table}")

    def wait_for_listener(self, server: Process, port: int) -> None:
        """Waits until `port` listens. It does not connect: many servers accept only once."""
        server.wait_for(lambda: port in self._listening_ports(), f"a listener on port {port}")

    def _start(self, argv: Sequence[str], timeout: float) -> Process:
        return Process([*self._enter, *argv], timeout)

    def _listening_ports(self) -> set[int]:
        table = self.run("cat", "/proc/net/tcp", "/proc/net/tcp6", status=None).stdout
        rows = (line.split() for line in table.splitlines())
        return {int(row[1].split(":")[1], 16) for row in rows if row[3:4] == [TCP_LISTEN]}


@contextmanager
def linked_hosts() -> Iterator[tuple[Host, Host]]:
    """Two new namespaces, joined by a veth pair that is `eth0` in both."""
    names = [f"iwarp-{os.getpid()}-{side}" for side in "ab"]
    hosts = Host("198.18.1.1", names[0]), Host("198.18.1.2", names[1])
    with ExitStack() as cleanup:
        for name in names:
            Host().run("ip", "netns", "add", name)
            cleanup.callback(Host().run, "ip", "netns", "delete", name)
        hosts[0].run(*f"ip link add eth0 type veth peer name eth0 netns {names[1]}".split())
        for host in hosts:
            host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                host.run("ip", "link", "set", link, "up")
        yield hosts


def as_nobody() -> list[str]:
    user = pwd.getpwnam("nobody")
    return ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
