"""Wireshark's dissectors as an independent reader of what we send, and of what `--pcap` records."""

import signal
import socket
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from harness import Case, Host, Pair, Process, expect, iwarp, listening_address, rdmacm
from harness.capture import capture_loopback

ROUNDS = 8
TAGGED_HEADER = 14
# An initiator that hears nothing for a while repeats an empty Write, in case siw overlooked it.
MAX_NUDGES = 4


class Opcode(IntEnum):
    """RFC 5040 section 4.1."""

    WRITE = 0
    READ_REQUEST = 1
    READ_RESPONSE = 2
    SEND = 3
    TERMINATE = 7


ONE_ROUND = [Opcode.READ_REQUEST, Opcode.READ_RESPONSE, Opcode.WRITE, *[Opcode.SEND] * 4]


@dataclass(frozen=True)
class Wire:
    """Options for both ends, and the ready-to-receive messages that they must lead to."""

    size: int = 64
    crc: bool = True
    markers: bool = False
    revision: int = 2
    rtr: str = "send,write,read"
    opening: tuple[Opcode, ...] = (Opcode.WRITE,)

    def options(self) -> list[str]:
        switch = {True: "on", False: "off"}
        return [
            f"--size={self.size}",
            f"--crc={switch[self.crc]}",
            f"--markers={switch[self.markers]}",
            f"--mpa-rev={self.revision}",
            f"--rtr={self.rtr}",
        ]


WIRES = {
    "default": Wire(),
    "padded": Wire(size=1001),
    "large": Wire(size=65000),
    "no-crc": Wire(crc=False),
    "markers": Wire(markers=True, size=1500),
    "revision-1": Wire(revision=1),
    "rtr-none": Wire(rtr="none", opening=()),
    "rtr-send": Wire(rtr="send", opening=(Opcode.SEND,)),
    "rtr-read": Wire(rtr="read", opening=(Opcode.READ_REQUEST, Opcode.READ_RESPONSE)),
}

# Large enough to be lent to the socket, and for FPDUs that fill an IP packet.
RECORDED_WIRES = {
    "large-no-crc": Wire(size=65000, crc=False),
    "many-segments": Wire(size=150_000),
}
RECORDING = Path("recorded.pcap")
RECORD = f"--pcap={RECORDING}"


def cases() -> Iterator[Case]:
    for name, wire in WIRES.items():
        yield Case(name, partial(check_captured, wire))
    for name, wire in (WIRES | RECORDED_WIRES).items():
        yield Case(f"pcap/{name}", partial(check_recorded, wire))
    for check in (ipv6, killed, under_run, terminate, bad_files, log):
        yield Case(f"pcap/{check.__name__.replace('_', '-')}", check)


class Dissection:
    """What tshark makes of a capture."""

    def __init__(self, capture: Path, made_up: bool = False) -> None:
        # The ports are random, and may belong to another protocol; so might the payloads seem to.
        options = ["-o", "tcp.try_heuristic_first:TRUE", "-o", "tcp.reassemble_out_of_order:TRUE"]
        options += ["-o", "ip.check_checksum:TRUE", "-o", "tcp.check_checksum:TRUE"] * made_up
        for protocol in ("rpcordma", "smb_direct"):
            options += ["--disable-protocol", protocol]
        tshark = Host().run("tshark", "-n", "-r", str(capture), *options, "-Y", "tcp", "-T", "pdml")
        self._root = ElementTree.fromstring(tshark.stdout)

    def fields(self, name: str) -> list[ElementTree.Element]:
        return self._root.findall(f".//*[@name='{name}']")

    def numbers(self, name: str) -> list[int]:
        return [int(field.attrib["show"], 0) for field in self.fields(name)]

    def labels(self, name: str) -> list[str]:
        return [field.attrib["showname"] for field in self.fields(name)]


def check_captured(wire: Wire) -> str:
    capture = Path("ping.pcap")
    with capture_loopback(capture):
        Host().run(*iwarp("ping", f"--count={ROUNDS}", *wire.options()))
    return expect_ping(Dissection(capture), wire)


def check_recorded(wire: Wire) -> str:
    Host().run(*iwarp("ping", f"--count={ROUNDS}", RECORD, *wire.options()), nobody=True)
    return expect_ping(recorded(connections=1), wire)


def recorded(connections: int, closed: bool = True) -> Dissection:
    """Reads the recording, whose TCP must be flawless."""
    seen = Dissection(RECORDING, made_up=True)
    expect(set(seen.numbers("tcp.checksum.status")) == {1}, "a TCP checksum is wrong")
    expect(set(seen.numbers("ip.checksum.status")) <= {1}, "an IP checksum is wrong")
    expect(not seen.fields("tcp.analysis.flags"), f"odd TCP: {seen.labels('_ws.expert.message')}")
    syns, fins = (sum(seen.numbers(f"tcp.flags.{flag}")) for flag in ("syn", "fin"))
    expect(syns == 2 * connections, f"{syns} SYNs for {connections} connections")
    expect(not closed or fins == syns, f"{fins} FINs for {connections} connections")
    return seen


def ipv6() -> str:
    """Two processes share the file."""
    with Host().spawn(*iwarp("ping", "--listen=[::1]:0", RECORD), nobody=True) as server:
        client = iwarp("ping", listening_address(server), f"--count={ROUNDS}", RECORD)
        Host().run(*client, nobody=True)
    seen = recorded(connections=1, closed=False)
    expect(bool(seen.fields("ipv6")) and not seen.fields("ip"), "the packets are not IPv6")
    return expect_ping(seen, Wire())


def killed() -> None:
    """A recording can be added to after a kill, even one that cut its last packet short."""
    with Host().spawn(*iwarp("ping", "--listen=127.0.0.1:0", RECORD), nobody=True) as server:
        Host().run(*iwarp("ping", listening_address(server), f"--count={ROUNDS}"))
        server.send_signal(signal.SIGKILL)
        server.finish(None)
    sends = recorded(connections=1, closed=False).numbers("iwarp_rdma.opcode").count(Opcode.SEND)
    # The kill may have come between the last Send and its record.
    expect(sends >= 4 * ROUNDS - 1, f"only {sends} Sends survived")
    RECORDING.write_bytes(RECORDING.read_bytes()[:-5])
    Host().run(*iwarp("ping", "--count=1", RECORD), nobody=True)
    recorded(connections=2, closed=False)


def under_run() -> None:
    """A relative path means one file, wherever the programs go."""
    pair = Pair(options=[RECORD])
    rping = rdmacm.rping_command(pair.server.address, pair.port, 4000, "-C", str(ROUNDS))
    with pair.run([*rping, "-s"], ["env", "--chdir=/", *rping, "-c"]):
        seen = recorded(connections=1, closed=False)
    expect_ping(seen, Wire())


def terminate() -> None:
    """The last words of a connection that a peer's fault ends."""
    request = b"MPA ID Req Frame\x00\x01\x00\x00"
    write_to_nowhere = bytes.fromhex("0012 c140 00000000 0000000000000000 01020304 00000000")
    argv = iwarp("ping", "--listen=127.0.0.1:0", "--crc=off", RECORD)
    with Host().spawn(*argv, nobody=True) as server:
        host, port = listening_address(server).split(":")
        with socket.create_connection((host, int(port)), timeout=30) as peer:
            peer.sendall(request)
            peer.recv(1024)
            peer.sendall(write_to_nowhere)
            while peer.recv(1024):
                pass
            opcodes = recorded(connections=1, closed=False).numbers("iwarp_rdma.opcode")
    expect(opcodes == [Opcode.WRITE, Opcode.TERMINATE], f"decoded the opcodes {opcodes}")


def bad_files() -> None:
    notes, text = Path("notes.txt"), "These notes are longer than the header of a capture.\n"
    notes.write_text(text)
    notes.chmod(0o666)
    for path in (notes, "missing/file.pcap", "."):
        for command, *rest in (
            ["ping"],
            ["ping", "--listen=127.0.0.1:0"],
            ["perf"],
            ["run", "true"],
        ):
            failed = Host().run(*iwarp(command, f"--pcap={path}", *rest), nobody=True, status=1)
            failed.expect_output("cannot record to /")
    expect(notes.read_text() == text, "a file that is no capture was changed")


def log() -> None:
    """IWARP_LOG tells in words what the recording holds."""

    def ping(level: str) -> Process:
        return Host().run(
            "env", f"IWARP_LOG={level}", *iwarp("ping", "--count=1", f"--pcap={level}")
        )

    debug, trace = ping("debug"), ping("trace")
    frames = len(Dissection(Path("trace")).numbers("iwarp_rdma.opcode"))
    for verb in ("sending", "received"):
        for kind in ("Request", "Reply"):
            debug.expect_output(
                f"{verb} the MPA {kind}: revision 2, CRC on, markers off, peer-to-peer"
            )
        trace.expect_output(
            f"{verb} Send, 16 bytes, queue 0, MSN 1", f"{verb} Write, 64 bytes, STag"
        )
        logged = [len(run.lines(rf"{verb} \w+, \d+ bytes")) for run in (debug, trace)]
        expect(logged == [0, frames], f"debug and trace log {verb} {logged} of {frames} frames")


def expect_ping(seen: Dissection, wire: Wire) -> str:
    expect(not seen.fields("_ws.malformed"), f"malformed: {seen.labels('_ws.expert.message')}")
    expect(not seen.fields("iwarp_mpa.bad_length"), "an FPDU has a bad length")
    startup = {"rev": wire.revision, "crc_flag": wire.crc, "marker_flag": wire.markers}
    for field, value in startup.items():
        values = seen.numbers(f"iwarp_mpa.{field}")
        expect(values == [value, value], f"Request and Reply have {field} {values}, not {value}")

    segments = list(
        zip(seen.numbers("iwarp_rdma.opcode"), seen.numbers("iwarp_ddp.last_flag"), strict=True)
    )
    messages = Counter(Opcode(opcode) for opcode, last in segments if last)
    shapes = list(
        zip(seen.numbers("iwarp_rdma.opcode"), seen.numbers("iwarp_mpa.ulpdulength"), strict=True)
    )
    nudges = shapes[1:].count((Opcode.WRITE, TAGGED_HEADER))
    expect(nudges <= (MAX_NUDGES if wire.opening else 0), f"{nudges} more empty Writes")
    expected = Counter([*wire.opening, *[Opcode.WRITE] * nudges, *ONE_ROUND * ROUNDS])
    expect(messages == expected, f"decoded {dict(messages)}, not {dict(expected)}")

    good = sum("Good CRC32" in label for label in seen.labels("iwarp_mpa.crc_check"))
    expect(good == (len(segments) if wire.crc else 0), f"{good} good CRCs in {len(segments)} FPDUs")
    markers = len(seen.fields("iwarp_mpa.marker_fpduptr"))
    expect(bool(markers) == wire.markers, f"decoded {markers} markers")
    return f"{len(segments)} FPDUs, {good} good CRCs, {markers} markers"
