"""The C interface, tested by the programs in interop/programs under `iwarp run`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import Case, Failure, Host, Process, expect, iwarp, on_both_carriers

PROGRAMS = Path(__file__).resolve().parent.parent / "programs"
COMPILE = ["cc", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"]
LIBRARIES = ["-lrdmacm", "-libverbs"]
TEST_TIMEOUT = 30
# The tests of this program only wait, and for up to half a minute.
PAUSES = "pauses"
PAUSE_TIMEOUT = 90
# What every test of a program must log.
LOGS = {"unsupported": "iwarp does not support"}
# The ephemeral ports of a program's network namespace.
PORT_RANGES = {"ports": "40000 40099", "offset": "40000 40099"}
# The options of `iwarp run` for a program.
OPTIONS = {"datagrams": ["--mimic=roce"], "roce": ["--mimic=roce"], "workers": ["--workers=3"]}
# These connect nothing in the case's own network namespace.
WITHOUT_CARRIER = {"addresses", "requests", "unsupported"}
# Its tests make network namespaces.
AS_ROOT = "addresses"
# What starts `iwarp run` for a test.
LAUNCHERS = {
    "a_default_sigpipe_is_inherited": ["env", "--default-signal=PIPE"],
    "an_ignored_sigpipe_is_inherited": ["env", "--ignore-signal=PIPE"],
}


def cases() -> Iterator[Case]:
    for source in sorted(PROGRAMS.glob("*.c")):
        run = run_side_by_side if source.stem == PAUSES else run_program
        case = Case(source.stem, partial(run, source.stem))
        yield from [case] if case.name in WITHOUT_CARRIER else on_both_carriers([case])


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
    if name in PORT_RANGES:
        Path("/proc/sys/net/ipv4/ip_local_port_range").write_text(PORT_RANGES[name])
    failures = []
    for test in tests:
        try:
            with start(program, test, TEST_TIMEOUT) as process:
                judge(process, LOGS.get(name, ""))
        except Failure as failure:
            failures += [f"{test}: {failure}", *getattr(failure, "__notes__", [])]
    expect(not failures, "\n".join(failures))
    return f"{len(tests)} tests"


def run_side_by_side(name: str) -> str:
    program, tests = build(name)
    failures = []
    with ExitStack() as running:
        processes = [running.enter_context(start(program, test, PAUSE_TIMEOUT)) for test in tests]
        for test, process in zip(tests, processes, strict=True):
            try:
                judge(process, "")
            except Failure as failure:
                failures += [f"{test}: {failure}", *process.output.splitlines()[-15:]]
    expect(not failures, "\n".join(failures))
    return f"{len(tests)} tests"


def start(program: str, test: str, timeout: float) -> Process:
    name = Path(program).name
    command = [*LAUNCHERS.get(test, []), *iwarp("run", *OPTIONS.get(name, []), program, test)]
    return Host().spawn(*command, nobody=name != AS_ROOT, timeout=timeout)


def judge(process: Process, log: str) -> None:
    process.finish()
    expect(log in process.stderr, f"the log lacks {log!r}")
    expect("panicked" not in process.stderr, "the library panicked")
