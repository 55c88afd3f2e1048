"""QEMU's live migration over rdma:, of a guest whose memory changes while it is being sent."""

import json
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from harness import (
    Case,
    Failure,
    Host,
    Process,
    expect,
    finish_cleanly,
    linked_hosts,
    one_host_twice,
    rdma_program,
)
from harness.process import DEFAULT_TIMEOUT

GUEST = Path(__file__).resolve().parent.parent / "qemu"
PORT = 4444
RAM_MIB = 32
# What the guest rewrites.
SWEPT = 16 << 20
# Slower than QEMU, so that the socket fills and pages change while they wait in it.
LINK = "tbf rate 500mbit burst 128kb latency 20ms"
# Small frames are copied on their way to the socket, which would hide those changes.
MTU = "65520"
LIBVIRT_SANDBOX = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"


@dataclass(frozen=True)
class Kind:
    capabilities: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    is_on_one_host: bool = False

    @property
    def is_postcopy(self) -> bool:
        return "postcopy-ram" in self.capabilities


KINDS = {
    "dynamic": Kind(),
    "pin-all": Kind(capabilities=("rdma-pin-all",)),
    "postcopy": Kind(capabilities=("postcopy-ram",)),
    "seccomp": Kind(flags=("-sandbox", LIBVIRT_SANDBOX)),
}


def cases() -> Iterator[Case]:
    for name, kind in KINDS.items():
        yield Case(name, partial(migrate, kind))
        yield Case(f"one-host/{name}", partial(migrate, replace(kind, is_on_one_host=True)))


class Machine:
    """A running QEMU, and its monitor."""

    def __init__(self, name: str, host: Host, process: Process, monitor: socket.socket) -> None:
        self.name, self.host, self.process = name, host, process
        self._monitor, self._answers = monitor, monitor.makefile()

    def ask(self, command: str, arguments: dict[str, object] | None = None) -> Any:
        answer = self.tell(command, arguments)
        expect("error" not in answer, f"the {self.name} answers {command} with {answer}")
        return answer["return"]

    def tell(self, command: str, arguments: dict[str, object] | None = None) -> Any:
        """Returns the whole answer, which may be an error."""
        request = {"execute": command, "arguments": arguments or {}}
        try:
            self._monitor.sendall(json.dumps(request).encode())
            # The greeting and events come in between.
            for answer in map(json.loads, self._answers):
                if "return" in answer or "error" in answer:
                    return answer
        except OSError as error:
            raise Failure(f"the {self.name} does not answer {command}: {error}") from None
        raise Failure(f"the {self.name} exited before it answered {command}")

    def status(self) -> str | None:
        status: str | None = self.ask("query-migrate").get("status")
        return status

    def migration(self) -> dict[str, Any]:
        report: dict[str, Any] = self.ask("query-migrate")
        expect(report.get("status") != "failed", f"the {self.name}'s migration failed: {report}")
        # After an error in postcopy, QEMU waits to be told what to do.
        errors = self.process.lines("^qemu-system-x86_64: ")
        expect(not errors, f"the {self.name} reports {errors[:1]}")
        return report

    def wait_for_status(self, status: str) -> None:
        self.process.wait_for(lambda: self.migration().get("status") == status, f"'{status}'")

    def sweeps(self) -> int:
        console = Path(f"{self.name}.console").read_text()
        expect("!" not in console, f"the guest found {console.count('!')} wrong words")
        return len(console)

    def wait_for_sweeps(self) -> None:
        """Of three that end, the last has checked all that the second wrote."""
        self.process.wait_for(lambda: self.sweeps() >= 3, f"the guest to run on the {self.name}")

    def ram(self) -> bytes:
        path = Path(f"{self.name}.ram")
        self.ask("pmemsave", {"val": 0, "size": RAM_MIB << 20, "filename": str(path)})
        return path.read_bytes()


@contextmanager
def machine(
    host: Host, name: str, kind: Kind, options: Sequence[str], *flags: str
) -> Iterator[Machine]:
    argv = f"""qemu-system-x86_64 -accel tcg -m {RAM_MIB} -nodefaults -display none -kernel guest
        -debugcon file:{name}.console -qmp unix:{name}.qmp,server=on,wait=off""".split()
    with (
        # Postcopy's userfaultfd needs root.
        rdma_program(
            host, *argv, *kind.flags, *flags, options=options, root=kind.is_postcopy
        ) as process,
        socket.socket(socket.AF_UNIX) as monitor,
    ):
        process.wait_for(lambda: monitor.connect_ex(f"{name}.qmp") == 0, "its monitor")
        monitor.settimeout(DEFAULT_TIMEOUT)
        qemu = Machine(name, host, process, monitor)
        qemu.ask("qmp_capabilities")
        wanted = [{"capability": capability, "state": True} for capability in kind.capabilities]
        qemu.ask("migrate-set-capabilities", {"capabilities": wanted})
        yield qemu


@contextmanager
def machines(
    kind: Kind, options: Sequence[str] = (), at_source: Sequence[str] = ()
) -> Iterator[tuple[Machine, Machine]]:
    """A source and a target, under `iwarp run OPTIONS`."""
    build_guest()
    with (
        one_host_twice() if kind.is_on_one_host else linked_hosts() as (here, there),
        machine(here, "source", kind, [*options, *at_source]) as source,
        machine(there, "target", kind, options, "-S", "-incoming", "defer") as target,
    ):
        yield source, target


def await_migration(target: Machine) -> dict[str, object]:
    """Returns the arguments for the source's `migrate`."""
    uri: dict[str, object] = {"uri": f"rdma:{target.host.address}:{PORT}"}
    target.ask("migrate-incoming", uri)
    return uri


def migrate(kind: Kind, options: Sequence[str] = ()) -> str:
    with machines(kind, options) as (source, target):
        for host in (source.host, target.host):
            host.run("ip", "link", "set", "eth0", "mtu", MTU)
        source.host.run(*f"tc qdisc add dev eth0 root {LINK}".split())
        uri = await_migration(target)
        source.wait_for_sweeps()

        # With so short a downtime allowed, QEMU goes on sending the running guest's memory.
        # Shared memory does not pass the slow link, and would outrun the guest.
        rate = 64 << 20 if kind.is_on_one_host else 1 << 40
        source.ask("migrate-set-parameters", {"downtime-limit": 1, "max-bandwidth": rate})
        source.ask("migrate", uri)
        source.process.wait_for(lambda: sent(source) > 4 * SWEPT, "four passes over the memory")
        if kind.is_postcopy:
            source.ask("migrate-start-postcopy")
        else:
            source.ask("migrate-set-parameters", {"downtime-limit": 60_000})
        source.wait_for_status("completed")
        target.wait_for_status("completed")

        expect_same(source.ram(), target.ram())
        target.ask("cont")
        target.wait_for_sweeps()
        remark = f"{sent(source) >> 20} MiB sent, {source.sweeps()} sweeps"
        for qemu in (target, source):
            qemu.ask("quit")
            finish_cleanly(qemu.process)
        return remark


def sent(source: Machine) -> int:
    return int(source.migration().get("ram", {}).get("transferred", 0))


def expect_same(source: bytes, target: bytes) -> None:
    expect(len(source) == len(target) == RAM_MIB << 20, "QEMU did not save all RAM")
    pages = range(0, len(source), 4096)
    wrong = [hex(at) for at in pages if source[at : at + 4096] != target[at : at + 4096]]
    expect(not wrong, f"{len(wrong)} pages differ, first {wrong[:5]}")


def build_guest() -> None:
    flags = "-m32 -O1 -Wall -Wextra -Werror -ffreestanding -fno-pic -nostdlib -static"
    link = ["-Wl,--build-id=none", "-T", str(GUEST / "guest.ld")]
    Host().run("cc", *flags.split(), *link, str(GUEST / "guest.c"), "-o", "guest")
    Path("guest").chmod(0o644)
