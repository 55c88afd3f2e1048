"""`interop/matrix`, with the guest named as a user would name any other host."""

from collections.abc import Iterator
from pathlib import Path

from harness import Case, Host, Siw, expect, iwarp
from harness.matrix import guest_options

MATRIX = str(Path(__file__).resolve().parent.parent / "matrix")


def cases() -> Iterator[Case]:
    yield Case("siw", matrix, Siw.DEFAULT)


def matrix() -> str:
    run = Host().run(MATRIX, "--binary", *iwarp(), *guest_options(), timeout=600, status=None)
    expect(run.finish(None) == 0, run.output)
    return f"\n{run.stdout}"
