"""The known faults of siw and of the emulator. Only these earn a case a second try.

No signature may match what a fault of ours can cause. So there is none for a CRC error, a timeout,
a refused connection or a failed completion, nor for the crashes that a peer can provoke in siw.
"""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Signature:
    name: str
    why: str
    """Why the fault is not ours."""
    cases: str = "*"
    """A glob."""
    failure: str = ""
    console: str = ""
    """Regular expressions, for the failure's report and for the guest's console."""


SIGNATURES = [
    Signature(
        "emulator-int3",
        why="an emulated CPU ran into a breakpoint that the kernel sets while it patches itself",
        console=r"\bint3: 0000 \[#1\]",
    ),
    Signature(
        "siw-omits-terminate",
        why="now and then siw closes without the Terminate that it sends for the same bytes",
        cases="check/siw-*/terminate/*",
        failure=r"\A.*without a Terminate",
    ),
    Signature(
        "siw-omits-terminate",
        why="the capture has our frame, and no Terminate in siw's answer",
        cases="extensions_siw/*",
        failure=r"\Asiw closed without a Terminate",
    ),
    Signature(
        "qemu-ready-race",
        why="QEMU's target has two receives on one buffer, and has byte-swapped it twice",
        cases="qemu/*postcopy",
        failure=r"expecting a READY \(2\) control message, but got: \S+ CONTROL \S+ \(33554432\)",
    ),
]


def recognise(case: str, failure: str, console: str) -> Signature | None:
    for signature in SIGNATURES:
        if (
            fnmatchcase(case, signature.cases)
            and re.search(signature.failure, failure)
            and re.search(signature.console, console)
        ):
            return signature
    return None
