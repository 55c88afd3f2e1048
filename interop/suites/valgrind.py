"""The C interface under memcheck. Starting it is slow, so a program's tests share one process."""

import os
import shutil
from collections.abc import Iterator
from functools import partial

from harness import Case, Host, expect, iwarp
from suites.abi import PROGRAMS, build

SUPPRESSIONS = "valgrind.supp"
MEMCHECK = [
    *("valgrind", "--quiet", "--vgdb=no", "--read-inline-info=no"),
    *("--error-exitcode=99", f"--suppressions={SUPPRESSIONS}"),
    # Otherwise a thread that polls can starve the library's own.
    "--fair-sched=yes",
]
LEAKS = ["--leak-check=full", "--show-leak-kinds=definite", "--errors-for-leak-kinds=definite"]
# These count a process's events or ports, or shorten its timeouts.
NEED_OWN_PROCESS = {
    "a_queue_pair_may_be_its_own_peer",
    "a_request_does_not_wait_for_ever_for_the_peer",
    "rdma_cm_listens_on_no_extra_port",
    "shared_receive_queue",
    "thousands_connect",
}


def cases() -> Iterator[Case]:
    for name in ("lifetimes", "recent"):
        yield Case(name, partial(memcheck, name, LEAKS))
    # These leave their objects for the exit to clean up.
    for name in ("direct", "extended", "extensions", "identifiers", "queues", "work"):
        yield Case(name, partial(memcheck, name, ["--leak-check=no"]))


def memcheck(name: str, options: list[str]) -> str:
    program, tests = build(name)
    tests = [test for test in tests if test not in NEED_OWN_PROCESS]
    expect(tests, f"no test of {name}.c can share a process")
    os.chmod(shutil.copyfile(PROGRAMS / SUPPRESSIONS, SUPPRESSIONS), 0o644)
    with Host().spawn(
        *iwarp("run", "--", *MEMCHECK, *options, program, *tests), nobody=True
    ) as run:
        status = run.finish(None)
        expect(status == 0, "\n".join([f"exit status {status}", *run.lines(r"^==\d+==")[:40]]))
        expect("panicked" not in run.stderr, "the library panicked")
    return f"{len(tests)} tests"
