"""The binary under test."""

import os
from pathlib import Path

from .process import Process

BINARY_VARIABLE = "IWARP_INTEROP_BINARY"
RELEASE_BINARY = Path(__file__).resolve().parents[2] / "target/release/iwarp"


def iwarp(*arguments: str) -> list[str]:
    """A command line for the run's own copy of `iwarp`, which any user and the guest can read."""
    return [os.environ[BINARY_VARIABLE], *arguments]


def listening_address(server: Process) -> str:
    """Waits for an `iwarp … --listen` to be ready, and returns its ADDR:PORT."""
    return server.wait_for_output(r"listening on (\S+:\d+)\s")[1]
