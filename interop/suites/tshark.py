"""Wireshark's dissectors as an independent reader of what `iwarp ping` sends."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from harness import Case, Host, expect, iwarp
from harness.capture import capture_loopback

ROUNDS = 8


class Opcode(IntEnum):
    """RFC 5040 section 4.1."""

    WRITE = 0
    READ_REQUEST = 1
    READ_RESPONSE = 2
    SEND = 3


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


def cases() -> Iterator[Case]:
    for name, wire in WIRES.items():
        yield Case(name, partial(check, wire))


class Dissection:
    """What tshark makes of a capture."""

    def __init__(self, capture: Path) -> None:
        # The ports are random, and may belong to another protocol; so might the payloads seem to.
        options = ["-o", "tcp.try_heuristic_first:TRUE", "-o", "tcp.reassemble_out_of_order:TRUE"]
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


def check(wire: Wire) -> str:
    capture = Path("ping.pcap")
    with capture_loopback(capture):
        Host().run(*iwarp("ping", f"--count={ROUNDS}", *wire.options()))
    seen = Dissection(capture)

    expect(not seen.fields("_ws.malformed"), f"malformed: {seen.labels('_ws.expert.message')}")
    expect(not seen.fields("iwarp_mpa.bad_length"), "an FPDU has a bad length")
    startup = {"rev": wire.revision, "crc_flag": wire.crc, "marker_flag": wire.markers}
    for field, value in startup.items():
        values = seen.numbers(f"iwarp_mpa.{field}")
        expect(values == [value, value], f"Request and Reply have {field} {values}, not {value}")

    segments = list(zip(seen.numbers("iwarp_rdma.opcode"), seen.numbers("iwarp_ddp.last_flag")))
    messages = Counter(Opcode(opcode) for opcode, last in segments if last)
    expected = Counter([*wire.opening, *ONE_ROUND * ROUNDS])
    expect(messages == expected, f"decoded {dict(messages)}, not {dict(expected)}")

    good = sum("Good CRC32" in label for label in seen.labels("iwarp_mpa.crc_check"))
    expect(good == (len(segments) if wire.crc else 0), f"{good} good CRCs in {len(segments)} FPDUs")
    markers = len(seen.fields("iwarp_mpa.marker_fpduptr"))
    expect(bool(markers) == wire.markers, f"decoded {markers} markers")
    return f"{len(segments)} FPDUs, {good} good CRCs, {markers} markers"
