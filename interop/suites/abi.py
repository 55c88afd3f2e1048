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
        yield Case(source.stem, partial(run_program, source.stem))


def build(name: str) -> tuple[str, list[str]]:
    """Builds a program against rdma-core itself, and returns its path and its tests."""
    program = f"./{name}"
    Host().run(*COMPILE, str(PROGRAMS / f"{name}.c"), "-o", program, *LIBRARIES)
    os.chmod(program, 0o755)
    tests = Host().run(program).stdout.split()
    expect(tests, f"{name}.c has no tests")
    return program, tests


def run_program(name: str) -> str:
    """Runs each test in a process of its own."""
    program, tests = build(name)
    failures = []
    for test in tests:
        try:
            run_test(program, test, LOGS.get(name, ""))
        except Failure as failure:
            failures += [f"{test}: {failure}", *getattr(failure, "__notes__", [])]
    expect(not failures, "\n".join(failures))
    return f"{len(tests)} tests"


def run_test(program: str, test: str, log: str) -> None:
    with Host().spawn(*iwarp("run", program, test), nobody=True, timeout=TEST_TIMEOUT) as process:
        process.finish()
        expect(log in process.stderr, f"the log lacks {log!r}")
        expect("panicked" not in process.stderr, "the library panicked")
