"""The C interface, tested by the programs in interop/programs under `iwarp run`."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Case, Failure, Host, expect, iwarp

PROGRAMS = Path(__file__).resolve().parent.parent / "programs"
COMPILE = ["cc", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"]
LIBRARIES = ["-lrdmacm", "-libverbs"]
TEST_TIMEOUT = 30
# What every test of a program must log.
LOGS = {"unsupported": "iwarp does not support"}


def cases() -> Iterator[Case]:
    for source in sorted(PROGRAMS.glob("*.c")):
        yield Case(source.stem, partial(run_program, source))


def run_program(source: Path) -> str:
    """Builds against rdma-core itself, and runs each test in a process of its own."""
    program = f"./{source.stem}"
    Host().run(*COMPILE, str(source), "-o", program, *LIBRARIES)
    os.chmod(program, 0o755)
    tests = Host().run(program).stdout.split()
    expect(tests, f"{source.name} has no tests")
    failures = []
    for test in tests:
        try:
            run_test(program, test, LOGS.get(source.stem, ""))
        except Failure as failure:
            failures += [f"{test}: {failure}", *getattr(failure, "__notes__", [])]
    expect(not failures, "\n".join(failures))
    return f"{len(tests)} tests"


def run_test(program: str, test: str, log: str) -> None:
    with Host().spawn(*iwarp("run", program, test), nobody=True, timeout=TEST_TIMEOUT) as process:
        process.finish()
        expect(log in process.stderr, f"the log lacks {log!r}")
        expect("panicked" not in process.stderr, "the library panicked")
