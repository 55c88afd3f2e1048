"""Stock programs under gVisor, whose kernel lacks calls and socket options that Linux has.

As a program, this runs one check where it is, which is how both ends get into one sandbox.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness import Case, Host, Pair, expect, rdmacm
from harness.records import transcript
from suites.pingpong import pingpong

CHECKS: dict[str, Callable[[Pair], None]] = {
    "rping": rdmacm.rping,
    "ucmatose": rdmacm.ucmatose,
    "ibv_rc_pingpong": lambda pair: pingpong(pair, "ibv_rc_pingpong", "-c", "-e"),
}
# Longer than the check inside waits, so that its report is not cut off.
TIMEOUT = 150


def cases() -> Iterator[Case]:
    for name in CHECKS:
        yield Case(name, partial(sandboxed, name))


def sandboxed(name: str) -> None:
    # Without a network, the sandbox still has gVisor's own TCP on loopback.
    runsc = ["runsc", f"--root={Path('state').absolute()}", "--network=none", "--ignore-cgroups"]
    check = [sys.executable, "-m", "suites.gvisor", name]
    Host().run(*runsc, "do", *check, timeout=TIMEOUT).expect_output(f"^{name} passed$")


if __name__ == "__main__":
    expect("gVisor" in Host().run("dmesg").stdout, "this kernel is not gVisor")
    with transcript() as outputs:
        try:
            CHECKS[sys.argv[1]](Pair())
        finally:
            # Files do not leave the sandbox.
            print(*outputs, sep="\n")
    print(sys.argv[1], "passed")
