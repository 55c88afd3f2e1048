"""The whole output of a failure, which is too long for the terminal."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_transcripts: list[list[str]] = []


@contextmanager
def transcript() -> Iterator[list[str]]:
    """Collects what each process that ends within the block has printed, in any thread."""
    _transcripts.append([])
    try:
        yield _transcripts[-1]
    finally:
        _transcripts.pop()


def record(command: str, ending: str, output: str) -> None:
    entry = f"--- $ {command}\n--- {ending}\n{output}"
    for entries in _transcripts:
        # A wait runs the same probe over and over.
        if entries[-1:] != [entry]:
            entries.append(entry)


def keep(name: str, text: str) -> Path:
    """Writes a new file that outlasts the run."""
    prefix = f"iwarp-failure-{name.replace('/', '-')}-"
    with tempfile.NamedTemporaryFile("w", prefix=prefix, suffix=".log", delete=False) as file:
        file.write(text)
    return Path(file.name)
