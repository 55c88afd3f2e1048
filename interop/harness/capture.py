"""Packet capture on the loopback interface of the case's namespace."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .host import Host

END_MARK = b"end of the iwarp interop capture"


@contextmanager
def capture_loopback(path: Path) -> Iterator[None]:
    """Records in `path` all that is sent within the block, and then one UDP datagram."""
    options = "-i lo -Z root -B 65536 --immediate-mode --packet-buffered".split()
    with Host().spawn("tcpdump", *options, "-w", str(path), "tcp or udp") as tcpdump:
        tcpdump.wait_for_output("listening on")
        yield
        # Once this datagram is in the file, so is everything before it.
        with socket.socket(type=socket.SOCK_DGRAM) as mark:
            mark.bind(("127.0.0.1", 0))
            mark.sendto(END_MARK, mark.getsockname())
            tcpdump.wait_for(lambda: END_MARK in path.read_bytes(), "the end of the capture")
