"""Finds the cases of all suites, and selects among them."""

import importlib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from .case import Case

SUITES = Path(__file__).resolve().parent.parent / "suites"


def all_cases() -> dict[str, Case]:
    """Every case, by its full name SUITE/CASE."""
    cases: dict[str, Case] = {}
    for path in sorted(SUITES.glob("[!_]*.py")):
        for case in importlib.import_module(f"suites.{path.stem}").cases():
            name = f"{path.stem}/{case.name}"
            if name in cases:
                raise ValueError(f"two cases are named {name}")
            cases[name] = case
    return cases


def select(cases: dict[str, Case], patterns: Sequence[str]) -> dict[str, Case]:
    """The cases that match a pattern or lie under one. Each pattern must match something."""
    chosen: set[str] = set()
    for pattern in patterns or ["*"]:
        matches = {name for name in cases if fnmatchcase(f"{name}/", f"{pattern.rstrip('/')}/*")}
        if not matches:
            raise LookupError(f"no case matches {pattern!r}; --list shows them")
        chosen |= matches
    return {name: case for name, case in cases.items() if name in chosen}
