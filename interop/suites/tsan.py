"""ThreadSanitizer reports nothing of our libraries, and still finds a program's own races."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Case, Host, expect, rdma_program

SOURCE = Path(__file__).resolve().parent.parent / "tsan/threads.c"
COMPILE = "cc -g -O1 -Wall -Wextra -Werror -pthread -fsanitize=thread -fno-builtin"
REPORT = "^SUMMARY: ThreadSanitizer"
STATUS_AFTER_A_REPORT = 66


def cases() -> Iterator[Case]:
    yield Case("no-race", run)
    # The compiler instruments a store, but a call of memcpy is seen only by an interceptor.
    for access in ("store", "memcpy"):
        yield Case(f"own-race/{access}", partial(run, access))


def run(*race: str) -> None:
    Host().run(*COMPILE.split(), str(SOURCE), "-o", "threads", "-lrdmacm", "-libverbs")
    Path("threads").chmod(0o755)
    # GCC 12's runtime cannot start where the kernel randomises more than 28 bits of an address.
    with rdma_program(Host(), "setarch", "--addr-no-randomize", "./threads", *race) as process:
        # A flood of false reports would slow it down to its timeout.
        process.wait_for(
            lambda: len(process.lines(REPORT)) > len(race) or not process.running, "the end"
        )
        reports = process.lines(REPORT)
        expect(len(reports) == len(race), "\n".join([f"{len(reports)} reports", *reports[:10]]))
        process.finish(STATUS_AFTER_A_REPORT if race else 0)
        process.expect_output("^all data is right$")
        if race:
            process.expect_output("Location is global 'contested'", r"#\d touch ")
