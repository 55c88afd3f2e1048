"""perftest's programs, checked by the tables that they print."""

import math
import re

from .case import expect
from .pair import Pair
from .process import Process

PROGRAMS = [f"ib_{verb}_{kind}" for verb in ("send", "write", "read") for kind in ("lat", "bw")]
ALL_SIZES = [2**power for power in range(1, 24)]
# A row starts with the message size, the iterations and two measurements.
ROW = re.compile(r"^ *(\d+)\s+(\d+)\s+(?:[\d.]+|inf)\s+([\d.]+|inf)\s", re.MULTILINE)
# On a busy machine perftest can fail to time the CPU's clock. Its figures are then 0 or infinite.
UNCALIBRATED = "Correlation coefficient"


def command_lines(pair: Pair, program: str, *flags: str) -> tuple[list[str], list[str]]:
    """Those of the server and the client."""
    # -F: go on although the CPU's frequency varies.
    server = [program, "-F", "-p", str(pair.port), *flags]
    return server, [*server, pair.server.address]


def run(pair: Pair, program: str, *flags: str, iterations: int = 20) -> None:
    """Runs both ends with `flags`, and expects a result for each size that those ask for."""
    sizes = ALL_SIZES if "-a" in flags else [_value(flags, "-s", _default_size(program))]
    total = iterations * _value(flags, "-q", 1)
    commands = command_lines(pair, program, "-n", str(iterations), *flags)
    with pair.run(*commands) as (server, client):
        _expect_rows(client, sizes, total)
        # The server of a one-sided test may have nothing to report.
        if "_send_" in program or program == "ib_write_lat":
            _expect_rows(server, sizes, total)


def _default_size(program: str) -> int:
    if "_atomic_" in program:
        return 8
    return 2 if "_lat" in program else 65536


def _value(flags: tuple[str, ...], name: str, default: int) -> int:
    return int(flags[flags.index(name) + 1]) if name in flags else default


def _expect_rows(process: Process, sizes: list[int], iterations: int) -> None:
    rows = ROW.findall(process.stdout)
    found = [(int(size), int(count)) for size, count, _ in rows]
    wanted = [(size, iterations) for size in sizes]
    expect(found == wanted, f"results for (size, iterations) {found}, not {wanted}")
    # Bandwidth at small sizes can round to 0.00.
    is_measured = 0 < float(rows[-1][2]) < math.inf
    expect(is_measured or UNCALIBRATED in process.output, f"no measurement: {process.name}")
