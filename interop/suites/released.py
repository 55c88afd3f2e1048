"""Today's build talks to the released commit's, as client and as server."""

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from harness import (
    Case,
    Host,
    Pair,
    Process,
    expect,
    finish_cleanly,
    iwarp,
    linked_hosts,
    listening_address,
    perftest,
    rdmacm,
    test_program,
)
from harness.process import DEFAULT_TIMEOUT
from harness.product import CHECKOUT

BUILD_TIMEOUT = 600
ROUNDS = 5
TOO_OLD = "too old to acknowledge requests"
# What both ends of `iwarp ping` are given, and what they must then agree on.
DEFAULT_WIRE = {"mpa_rev": 2, "crc": True, "markers": False, "rtr": "write"}
WIRES: dict[str, dict[str, object]] = {
    "": {},
    "--mpa-rev=1": {"mpa_rev": 1, "rtr": None},
    "--markers=on": {"markers": True},
    "--crc=off --large-frames=on": {"crc": False},
    "--rtr=read": {"rtr": "read"},
    "--rtr=send": {"rtr": "send"},
    "--rtr=none --established=first-frame": {"rtr": None},
}


def cases() -> Iterator[Case]:
    checks: dict[str, Callable[[Pair], None]] = {
        "connection": connection,
        "ping": ping,
        "perf": perf,
        "rping": partial(rdmacm.rping, size=65000),
        "ucmatose": lambda pair: rdmacm.ucmatose(pair, "-c", "4"),
        # 200 requests overrun its queues of 128.
        "ib_send_bw": lambda pair: perftest.run(pair, "ib_send_bw", "-R", iterations=200),
        # These connect their QPs by hand. The end with the lower address, the server, dials.
        "ib_write_lat": lambda pair: perftest.run(replace(pair, earned=[TOO_OLD]), "ib_write_lat"),
        "ibv_rc_pingpong": rc_pingpong,
    }
    for role in ("server", "client"):
        for name, check in checks.items():
            yield Case(f"old-{role}/{name}", partial(with_released, role, check))


class ReleasedHost(Host):
    """A host on which the released commit's programs run in place of today's."""

    def __init__(self, host: Host) -> None:
        super().__init__(host.address)
        self._host = host
        # A case has no network.
        build = ["env", "CARGO_NET_OFFLINE=true", str(CHECKOUT / "interop/released/build")]
        built = Path(Host().run(*build, timeout=BUILD_TIMEOUT).stdout.strip())
        self._substitutes = {
            # The user nobody may be unable to read the checkout.
            iwarp()[0]: str(shutil.copy(built / "iwarp", Path("released-iwarp").resolve())),
            test_program("exchange"): str(built / "examples/exchange"),
        }
        self.has_substituted = False

    def spawn(self, *argv: str, nobody: bool = False, timeout: float = DEFAULT_TIMEOUT) -> Process:
        self.has_substituted |= any(word in self._substitutes for word in argv)
        command = [self._substitutes.get(word, word) for word in argv]
        return self._host.spawn(*command, nobody=nobody, timeout=timeout)


def with_released(role: str, check: Callable[[Pair], None]) -> None:
    """Calls `check` with two hosts, of which the one in `role` has the released build."""
    with linked_hosts() as (server, client):
        old = ReleasedHost(server if role == "server" else client)
        check(Pair(old, client) if role == "server" else Pair(server, old))
    expect(old.has_substituted, "no program of the released commit ran")


def converse(pair: Pair, listen: list[str], connect: list[str]) -> tuple[Process, Process]:
    """Runs a server and its client to a clean end. Each command gets the address appended."""
    with pair.server.spawn(*listen, f"{pair.server.address}:0") as server:
        with pair.client.spawn(*connect, listening_address(server)) as client:
            finish_cleanly(client)
            finish_cleanly(server)
    return server, client


def rc_pingpong(pair: Pair) -> None:
    """It works as the release did, and today's end says what that lacks."""
    command = ["ibv_rc_pingpong", "-c", "-g", "0", "-p", str(pair.port), "-n", "600"]
    with replace(pair, earned=[TOO_OLD]).run(command, [*command, pair.server.address]) as ends:
        for end in ends:
            end.expect_output("^600 iters in ")
            expect(not end.lines("invalid data"), f"wrong data: {end.name}")
        expect(sum(TOO_OLD in end.stderr for end in ends) == 1, "today's end does not warn")


def connection(pair: Pair) -> None:
    """`Connection`'s terms and credits, and `RemoteRegion`'s bytes."""
    exchange = test_program("exchange")
    for end in converse(pair, [exchange, "listen"], [exchange, "connect"]):
        end.expect_output("^all checked$")


def ping(pair: Pair) -> None:
    for options, changes in WIRES.items():
        command = iwarp("ping", "--json", *options.split())
        listen = [*command, "--connections=1", "--listen"]
        ends = converse(pair, listen, [*command, f"--count={ROUNDS}", "--size=100K"])
        served, report = (json.loads(end.stdout) for end in ends)
        found = (served["count"], report["count"], report["wire"])
        wanted = (ROUNDS, ROUNDS, DEFAULT_WIRE | changes)
        expect(found == wanted, f"with {options!r}, the rounds and wire are {found}, not {wanted}")


def perf(pair: Pair) -> None:
    listen = iwarp("perf", "--connections=1", "--listen")
    _, client = converse(pair, listen, iwarp("perf", "--json", "-s64", "--rounds=1", "--time=5ms"))
    rows = json.loads(client.stdout)["results"]
    measured = {(row["operation"], row["measure"]) for row in rows if row["ratio"] > 0}
    wanted = set(product(("send", "write", "read"), ("latency", "bandwidth")))
    expect(measured >= wanted, f"no figure for {wanted - measured}")
