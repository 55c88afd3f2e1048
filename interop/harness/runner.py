"""The command line: groups cases by the place they need, and starts a worker in each."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .case import Case
from .catalog import all_cases, select
from .guest import CONSOLE_VARIABLE, SIW_LAB
from .product import BINARY_VARIABLE, RELEASE_BINARY
from .records import keep
from .worker import Verdict

INTEROP = Path(__file__).resolve().parent.parent


def batches(cases: dict[str, Case], scratch: Path) -> Iterator[tuple[list[str], list[str]]]:
    """Pairs of a command that enters a namespace and the cases to run there."""
    # The longest batches start first, and the short ones fill the time that is left.
    if names := [name for name, case in cases.items() if case.siw]:
        console = tempfile.mkdtemp(dir=scratch)
        inside = ["env", f"TMPDIR={tempfile.gettempdir()}", f"{CONSOLE_VARIABLE}={console}"]
        yield ["env", f"TMPDIR={console}", SIW_LAB, "run", "--", *inside], names
    # These take turns at one build directory, so side by side one would only wait.
    installs = [name for name in cases if name.startswith("install/")]
    if installs:
        yield ["unshare", "--net"], installs
    for name, case in cases.items():
        if not case.siw and name not in installs:
            yield ["unshare", "--net"], [name]


def run_batch(
    enter: list[str], names: list[str], binary: Path, stopping: threading.Event
) -> Iterator[Verdict]:
    """Yields a verdict for each name. If a case crashes the guest, the rest get a new one."""
    environment = os.environ | {BINARY_VARIABLE: str(binary), "PYTHONPATH": str(INTEROP)}
    pending = list(names)
    while pending and not stopping.is_set():
        before = len(pending)
        argv = [*enter, sys.executable, "-m", "harness.worker", *pending]
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            with subprocess.Popen(
                argv, stdout=subprocess.PIPE, stderr=stderr, cwd=binary.parent, env=environment
            ) as worker:
                for line in worker.stdout or ():
                    verdict = Verdict(**json.loads(line))
                    pending.remove(verdict.name)
                    yield verdict
            stderr.seek(0)
            complaints = stderr.read()
        print(complaints, end="", file=sys.stderr)
        # Starting again would give a second try to the case that the worker died in.
        if pending and (worker.returncode or len(pending) == before) and not stopping.is_set():
            reason = f"could not run: the worker exited with status {worker.returncode}"
            log = str(keep(pending[0], f"{reason}\n{complaints}"))
            yield from (Verdict(name, False, 0, reason, log) for name in pending)
            return


def run_batches(cases: dict[str, Case], binary: Path, jobs: int) -> dict[str, Verdict]:
    """Runs `jobs` batches at a time, prints each verdict, and returns the failures by name."""
    failed: dict[str, Verdict] = {}
    stopping = threading.Event()

    def report(enter: list[str], names: list[str]) -> None:
        for verdict in run_batch(enter, names, binary, stopping):
            if stopping.is_set():
                return
            print(f"{verdict}\n", end="", flush=True)
            if not verdict.passed:
                failed[verdict.name] = verdict

    pool = ThreadPoolExecutor(jobs)
    try:
        for batch in [pool.submit(report, *batch) for batch in batches(cases, binary.parent)]:
            batch.result()
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
    return failed


def run_all(cases: dict[str, Case], original: Path, jobs: int) -> int:
    start = time.monotonic()
    # The guest hides /run and /var/tmp, and a private TMPDIR would shut out the user nobody.
    with tempfile.TemporaryDirectory(prefix="iwarp-interop-", dir="/tmp") as directory:
        binary = Path(shutil.copyfile(original, Path(directory, "iwarp")))
        binary.chmod(0o755)
        binary.parent.chmod(0o755)
        first = run_batches(cases, binary, jobs)
        again = {name: cases[name] for name in first if first[name].known_fault}
        failed = {name: first[name] for name in first if name not in again}
        if again:
            print("\nThese met a known fault, and get a second try:", *again, flush=True)
            failed |= run_batches(again, binary, 1)
    seconds = time.monotonic() - start
    print(f"\n{len(cases) - len(failed)} passed, {len(failed)} failed in {seconds:.0f} s")
    for name in sorted(again):
        print(f"RETRIED {name} after {first[name].known_fault}: {first[name].log}")
    for name in sorted(failed):
        print(f"FAIL {name}: {failed[name].log}")
    return 1 if failed else 0


def set_variables(wanted: list[str]) -> None:
    """The caller's IWARP_CRC and the like would change what the cases test, unless asked for."""
    for name in [name for name in os.environ if name.startswith("IWARP_") and name != "IWARP_LOG"]:
        del os.environ[name]
    for name, _, value in (pair.partition("=") for pair in wanted):
        os.environ[name] = value


def main() -> int:
    parser = argparse.ArgumentParser(description="Tests iwarp against other implementations.")
    parser.add_argument(
        "patterns",
        nargs="*",
        metavar="NAME",
        help="a suite, a case or a glob, such as ping or 'ping/siw-*/client' (default: all)",
    )
    parser.add_argument("--list", action="store_true", help="print the cases' names and exit")
    parser.add_argument(
        "--binary",
        type=Path,
        default=RELEASE_BINARY,
        help="the iwarp to test (default: the release build)",
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=2,
        help="how many cases run at a time, at most one of them in the guest (default: 2)",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a variable for every case, such as IWARP_STRICT=on",
    )
    arguments = parser.parse_args()
    set_variables(arguments.set)
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    try:
        cases = select(all_cases(), arguments.patterns)
    except LookupError as error:
        parser.error(str(error))
    if arguments.list:
        print(*cases, sep="\n")
        return 0
    if os.geteuid() != 0:
        sys.exit("interop/run: cannot run: making network namespaces needs root")
    if not arguments.binary.is_file():
        sys.exit(f"interop/run: cannot run: no {arguments.binary}; try 'cargo build --release'")
    # Unwind on termination, so that the temporary files are removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("interop/run: terminated"))
    return run_all(cases, arguments.binary, arguments.jobs)
