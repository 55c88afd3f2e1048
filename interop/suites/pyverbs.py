"""rdma-core's own tests, from Debian's package, under `iwarp run`."""

import gzip
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Case, Host, expect, iwarp

SOURCE = Path("/usr/share/doc/rdma-core/tests")
FOR_OTHER_HARDWARE = ("test_mlx5", "test_efa", "test_cuda")
CM = "test_rdmacm"
TIMEOUT = 120

FAILURES = {"test_imported_rc_ex_rdma_write": "there is no kernel context to share"}
FAILURES_ON_ROCE = {"test_create_ah_roce": "an address without a GID means this host"}
FAILURES_ON_IWARP = {
    "test_rdmacm_async_traffic_external_qp": "it has no CONNECT_RESPONSE event",
    "test_rdmacm_async_udp_traffic": "it has no UD",
}
# It takes a Write's completion for its placement, which iWARP under rdma_cm does not promise.
# So it passes or fails by chance, and never counts as passed.
RACES = {"test_rdmacm_async_write"}


def cases() -> Iterator[Case]:
    for name, is_cm, is_roce, expected in (
        ("verbs", False, False, Counter(passed=53, skipped=106, failed=1)),
        ("cm", True, False, Counter(passed=4, skipped=3, failed=2, racy=1)),
        ("roce-verbs", False, True, Counter(passed=77, skipped=81, failed=2)),
        ("roce-cm", True, True, Counter(passed=6, skipped=3, failed=0, racy=1)),
    ):
        yield Case(name, partial(run, is_cm, is_roce, expected))


def run(is_cm: bool, is_roce: bool, expected: Counter[str]) -> str:
    modules = [f"tests.{name}" for name in unpack() if (name == CM) == is_cm]
    launcher = iwarp("run", f"--mimic={'roce' if is_roce else 'off'}")
    tests = [*launcher, "/usr/bin/python3", "tests/run_tests.py", "-v", *modules]
    log = Host().run(*tests, nobody=True, timeout=TIMEOUT, status=None).stderr
    expect("panicked" not in log, "the library panicked")
    summary = re.search(r"^Ran (\d+) tests.*\n\n.*skipped=(\d+)", log, re.MULTILINE)
    expect(summary, f"the tests did not finish:\n{log[-2000:]}")
    assert summary
    total, skipped = map(int, summary.groups())
    started = set(re.findall(r"^(test_\w+) \(", log, re.MULTILINE))
    failed = set(re.findall(r"^(?:ERROR|FAIL): (\w+)", log, re.MULTILINE))
    racy = started & RACES
    failed -= racy
    surprises = failed ^ (
        started & (FAILURES | (FAILURES_ON_ROCE if is_roce else FAILURES_ON_IWARP)).keys()
    )
    expect(not surprises, f"unexpected outcomes: {sorted(surprises)}\n{log[-4000:]}")
    counts = Counter(skipped=skipped, failed=len(failed), racy=len(racy))
    counts["passed"] = total - counts.total()
    expect(counts == expected, f"{dict(counts)}, not {dict(expected)}")
    return ", ".join(f"{count} {outcome}" for outcome, count in expected.items())


def unpack() -> list[str]:
    """Copies the tests here, and returns the modules that apply. Debian compresses most."""
    expect((SOURCE / "run_tests.py").exists(), f"{SOURCE} is missing; install rdma-core")
    folder = Path("tests")
    folder.mkdir()
    for file in SOURCE.glob("*.py*"):
        if not file.name.startswith(FOR_OTHER_HARDWARE):
            text = file.read_bytes()
            text = gzip.decompress(text) if file.suffix == ".gz" else text
            (folder / file.name.removesuffix(".gz")).write_bytes(text)
    return sorted(file.stem for file in folder.glob("test_*.py"))
