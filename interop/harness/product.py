"""The binaries under test."""

import os
from pathlib import Path

from .case import expect
from .process import Process

BINARY_VARIABLE = "IWARP_INTEROP_BINARY"
CHECKOUT = Path(__file__).resolve().parents[2]
RELEASE_BINARY = CHECKOUT / "target/release/iwarp"


def iwarp(*arguments: str) -> list[str]:
    """A command line for the run's own copy of `iwarp`, which any user and the guest can read."""
    return [os.environ[BINARY_VARIABLE], *arguments]


def test_program(name: str) -> str:
    """The path of a program of the crate `iwarp-tests`."""
    path = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target"), "debug", name)
    expect(path.is_file(), f"cannot run: no {path}; try 'cargo test --workspace --no-run'")
    return str(path)


def listening_address(server: Process) -> str:
    """Waits for an `iwarp … --listen` to be ready, and returns its ADDR:PORT."""
    return server.wait_for_output(r"listening on (\S+:\d+)\s")[1]
