"""Pings between every pair of implementations, in each MPA mode, with CRC on and off.

"ours" is the software RNIC on this host. "api" is `iwarp ping` on the other host's device, and
"rping" is the stock program there. Without --shell, the other host is the siw guest.
"""

import argparse
import itertools
import os
import shlex
import socket
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path

from . import rdmacm, wire
from .case import Failure, expect
from .guest import GUEST_IP, SIW_LAB
from .host import Host
from .process import Process
from .product import RELEASE_BINARY, listening_address
from .records import keep, transcript
from .relay import relay
from .remote import Remote

ENDS = ("ours", "api", "rping")
PAIRS = list(itertools.product(ENDS, ENDS))
ROUNDS, SIZE = 3, 64
TIMEOUT = 40
# siw overlooks a first FPDU that follows its Reply closely, until more data arrives. The relay
# delays that FPDU for the initiators that send no more: rping, and ours with --rtr=none.
HOLD = 0.3


@dataclass(frozen=True)
class Mode:
    """What both ends are told to negotiate."""

    revision: int
    peer_to_peer: bool
    crc: bool

    def __str__(self) -> str:
        name = "peer-to-peer" if self.peer_to_peer else f"revision {self.revision}"
        return f"{name}, CRC {'on' if self.crc else 'off'}"

    @property
    def is_client_server(self) -> bool:
        return self.revision == 2 and not self.peer_to_peer

    def options(self, initiates: bool) -> list[str]:
        """For the software RNIC. As responder it follows the initiator's choice of RTR."""
        rtr = ["--rtr=none"] if initiates and self.is_client_server else []
        return [f"--mpa-rev={self.revision}", f"--crc={'on' if self.crc else 'off'}", *rtr]


MODES = [Mode(*mpa, crc) for mpa in ((1, False), (2, False), (2, True)) for crc in (True, False)]
# Each driver's parameters for the revision, peer-to-peer mode and CRC.
DRIVERS = {
    "siw": ("mpa_version", "peer_to_peer", "mpa_crc_required"),
    "iw_cxgb4": ("mpa_rev", "peer2peer", "crc_enabled"),
}


@dataclass(frozen=True)
class Lab:
    """The two hosts, and what runs on them."""

    local: Host
    remote: Remote
    device: str
    binary: str
    remote_binary: str

    def host(self, end: str) -> Host:
        return self.local if end == "ours" else self.remote

    def start(self, end: str, mode: Mode, ip: str, port: int, initiates: bool) -> Process:
        if end == "rping":
            # At revision 1 siw reports read depths of 0, and only with -q does rping ignore them.
            role = ["-c"] if initiates else ["-s", "-q"] if mode.revision == 1 else ["-s"]
            argv = rdmacm.rping_command(ip, port, SIZE, *role, "-C", str(ROUNDS))
        else:
            if end == "ours":
                argv = [self.binary, "ping", "--device=iwarp0", *mode.options(initiates)]
            else:
                argv = [self.remote_binary, "ping", f"--device={self.device}"]
            if initiates:
                argv += [f"{ip}:{port}", f"--count={ROUNDS}", f"--size={SIZE}"]
            else:
                argv += [f"--listen={ip}:{port}", "--connections=1"]
        return self.host(end).spawn(*argv, timeout=TIMEOUT)


def ping(lab: Lab, mode: Mode, initiator: str, responder: str, port: int) -> None:
    ip = lab.host(responder).address
    with ExitStack() as stack:
        server = stack.enter_context(lab.start(responder, mode, ip, port, initiates=False))
        if responder == "rping":
            lab.remote.wait_for_listener(server, port)
        else:
            listening_address(server)
        with wire.record(port) as streams:
            target = ip, port
            if responder != "ours" and (initiator != "ours" or mode.is_client_server):
                hold = 0 if initiator == "api" else HOLD
                local = lab.local.address
                target = local, stack.enter_context(relay(local, target, hold))
            client = stack.enter_context(lab.start(initiator, mode, *target, initiates=True))
            for end, process in ((initiator, client), (responder, server)):
                process.finish()
                if end == "rping":
                    rdmacm.expect_rounds(process, ROUNDS)
        verify(mode, *streams)


def verify(mode: Mode, initiator: wire.Stream, responder: wire.Stream) -> None:
    wanted = wire.Startup(mode.revision, mode.crc, mode.peer_to_peer)
    for name, stream in (("Request", initiator), ("Reply", responder)):
        expect(stream.startup() == wanted, f"the {name} is {stream.startup()}, not {wanted}")
        if mode.crc:
            expect(all(fpdu.has_good_crc for fpdu in stream.fpdus()), f"a bad CRC after the {name}")
    writes = sum(fpdu.opcode == wire.WRITE and bool(fpdu.payload) for fpdu in responder.fpdus())
    expect(writes == ROUNDS, f"the capture has {writes} of the responder's Writes, not {ROUNDS}")
    if mode.peer_to_peer:
        first = next(initiator.fpdus())
        is_empty_read = first.opcode == wire.READ_REQUEST and first.payload[12:16] == bytes(4)
        expect(is_empty_read or not first.payload, f"the first FPDU is no RTR: {first}")


def passes(name: str, check: Callable[[], None]) -> bool:
    try:
        check()
    except Failure as failure:
        notes = getattr(failure, "__notes__", [])
        print("\n".join([f"FAIL {name}: {failure}", *notes]), file=sys.stderr, flush=True)
        return False
    return True


def results(lab: Lab, driver: str, ports: Iterator[int]) -> Iterator[tuple[Mode, list[bool]]]:
    for mode in MODES:
        values = (str(int(value)) for value in (mode.revision, mode.peer_to_peer, mode.crc))
        names = [f"{initiator} to {responder}, {mode}" for initiator, responder in PAIRS]
        checks = [partial(ping, lab, mode, *pair, next(ports)) for pair in PAIRS]
        with (
            lab.remote.module_parameters(driver, dict(zip(DRIVERS[driver], values, strict=True))),
            transcript() as outputs,
            ThreadPoolExecutor(2) as pool,
        ):
            row = list(pool.map(passes, names, checks))
        if not all(row):
            print("whole output:", keep("matrix", "\n".join(outputs)), file=sys.stderr, flush=True)
        yield mode, row


def print_row(title: object, cells: list[str]) -> None:
    print(f"{title!s:23}", *(f"{cell:5}" for cell in cells), flush=True)


def address_towards(ip: str) -> str:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        # This only looks up the route.
        probe.connect((ip, 9))
        return str(probe.getsockname()[0])


def guest_options() -> list[str]:
    return ["--shell", shlex.join([SIW_LAB, "guest"]), "--address", GUEST_IP, "--device", "siw0"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--shell", metavar="COMMAND", help="runs a line as root on the other host: 'ssh root@HOST'")
    add("--address", type=IPv4Address, help="the IPv4 address that its device serves")
    add("--device", help="its device, as `iwarp devices` names it")
    add("--driver", choices=DRIVERS, default="siw", help="the device's module (default: siw)")
    add("--binary", type=Path, default=RELEASE_BINARY, help="iwarp (default: the release build)")
    add("--remote-binary", metavar="PATH", help="iwarp on the other host (default: the same path)")
    add("--port", type=int, default=7100, help="the first of 54 free TCP ports (default: 7100)")
    arguments = parser.parse_args()
    named = [arguments.shell, arguments.address, arguments.device]
    if any(named) and not all(named):
        parser.error("--shell, --address and --device go together")
    if not arguments.binary.is_file():
        parser.error(f"no {arguments.binary}; try 'cargo build --release'")
    if os.geteuid() != 0:
        parser.error("capturing packets needs root")
    if not arguments.shell:
        os.execv(SIW_LAB, [SIW_LAB, "run", "--", sys.executable, *sys.argv, *guest_options()])

    remote = Remote(str(arguments.address), shlex.split(arguments.shell))
    binary = str(arguments.binary.resolve())
    local = Host(address_towards(remote.address))
    lab = Lab(local, remote, arguments.device, binary, arguments.remote_binary or binary)
    print_row("initiator", [initiator for initiator, _ in PAIRS])
    print_row("responder", [responder for _, responder in PAIRS])
    failures = 0
    try:
        for mode, row in results(lab, arguments.driver, itertools.count(arguments.port)):
            print_row(mode, ["ok" if passed else "FAIL" for passed in row])
            failures += row.count(False)
    except Failure as failure:
        sys.exit("\n".join([f"cannot run: {failure}", *getattr(failure, "__notes__", [])]))
    return 1 if failures else 0
