"""A test case, and how it fails."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum


class Failure(Exception):
    """A case did not see what it expected."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


class Siw(Enum):
    """A configuration of siw, as its module parameters."""

    DEFAULT = ""
    PEER_TO_PEER = "peer_to_peer=1"
    REVISION_1 = "mpa_version=1"
    CRC_REQUIRED = "mpa_crc_required=1"

    @property
    def parameters(self) -> dict[str, str]:
        name, _, value = self.value.partition("=")
        return {name: value} if name else {}

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True)
class Case:
    """One check, run as root in a private network namespace and an empty, writable directory.

    A case with `siw` shares its namespace and guest with all others that have one.
    `run` raises to fail, and may return a remark to print beside the verdict.
    """

    name: str
    run: Callable[[], str | None]
    siw: Siw | None = None
