"""The binary under test."""

import os

from .process import Process

BINARY_VARIABLE = "IWARP_INTEROP_BINARY"


def iwarp(*arguments: str) -> list[str]:
    """A command line for the run's own copy of `iwarp`, which any user and the guest can read."""
    return [os.environ[BINARY_VARIABLE], *arguments]


def listening_address(server: Process) -> str:
    """Waits for an `iwarp … --listen` to be ready, and returns its ADDR:PORT."""
    return server.wait_for_output(r"listening on (\S+:\d+)\s")[1]
