"""The command lines of rstream and riostream, and of the Rust stream in place of rstream."""

import re
from dataclasses import dataclass

from .case import Failure
from .pair import Pair


@dataclass(frozen=True)
class Transfers:
    """In each iteration the client sends `count` of them, and then the server does."""

    size: int
    count: int
    iterations: int

    def stock(self, pair: Pair, program: str, *flags: str) -> tuple[list[str], list[str]]:
        """Those of the server and the client."""
        shape = f"-S {self.size} -C {self.count} -I {self.iterations} -p {pair.port}".split()
        common = [program, *shape, *flags]
        return [*common, "-b", pair.server.address], [*common, "-s", pair.server.address]

    def rust(self, pair: Pair, example: str, *flags: str) -> tuple[list[str], list[str]]:
        """Likewise, for cli/examples/stream_load.rs."""
        shape = map(str, (self.size, self.count, self.iterations))
        rest = [f"{pair.server.address}:{pair.port}", *shape, *flags]
        return [example, "listen", *rest], [example, "connect", *rest]


def mean_microseconds(output: str) -> float:
    """Of one transfer. Each program prints that only if all have succeeded."""
    if found := re.search(r'^custom .* ([\d.]+)$|"mean_us":([\d.]+)', output, re.MULTILINE):
        return float(found[1] or found[2])
    raise Failure(f"the transfers have not finished:\n{output}")
