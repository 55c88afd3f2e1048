"""`iwarp stat` and `iwarp fault`: who may ask, and whom they find."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from harness import Case, Host, Pair, Process, expect, iwarp, linked_hosts, rdma_program, rdmacm
from harness.host import as_nobody

STRANGER = ["setpriv", "--reuid=12345", "--regid=12345", "--clear-groups"]


def cases() -> Iterator[Case]:
    yield Case("rping", rping)
    yield Case("stranger", stranger)
    yield Case("other-namespace", other_namespace)
    yield Case("container", container)
    yield Case("off", off)
    yield Case("carriers", carriers)


def stat(process: Process, *launcher: str, status: int = 0) -> dict[str, Any]:
    asked = Host().run(*launcher, *iwarp("stat", str(process.pid), "--json"), status=status)
    (report,) = json.loads(asked.stdout)["processes"]
    return dict(report)


@contextmanager
def server(pair: Pair) -> Iterator[Process]:
    with pair.serve(rdmacm.rping_command(pair.server.address, pair.port, 64, "-s")) as process:
        yield process


def rping() -> None:
    """A client hangs on a stopped server, and is then reset by hand."""
    pair = Pair()
    command = rdmacm.rping_command(pair.server.address, pair.port, 64, "-c")
    with server(pair) as far, pair.connect(command) as near:
        near.wait_for(lambda: rdmacm.rounds(near) > 0, "a round")
        far.stop()
        error = stat(far, *as_nobody(), status=1)["error"]
        expect("not answering" in error, f"a stopped process is {error!r}")
        (connection,) = stat(near, *as_nobody())["connections"]
        expect(connection["peer"] == f"127.0.0.1:{pair.port}", f"wrong peer in {connection}")
        expect(connection["sent"]["messages"] > 0, f"no traffic in {connection}")
        expect(connection["waiting"], f"no wait in {connection}")
        Host().run(*iwarp("fault", str(far.pid), "reset"), nobody=True, status=1)
        far.send_signal(signal.SIGCONT)
        expect(not stat(far)["faults"], "a fault that was given up has been added")
        Host().run(*iwarp("fault", str(near.pid), "reset"), nobody=True)
        near.wait_for_output("fault reset fires")
        near.finish(None)


def carriers() -> None:
    """Only a program of the same user gets shared memory. Not even root does."""
    for is_root, expected in ((False, "shared-memory"), (True, "tcp")):
        pair = Pair()
        command = rdmacm.rping_command(pair.server.address, pair.port, 64, "-c")
        with server(pair) as far, rdma_program(pair.client, *command, root=is_root) as near:
            near.wait_for(lambda: rdmacm.rounds(near) > 0, "a round")
            found = [stat(end)["connections"][0]["carrier"] for end in (near, far)]
            expect(found == [expected] * 2, f"the carriers are {found}, not {expected}")


def stranger() -> None:
    with server(Pair()) as process:
        listed = Host().run(*STRANGER, *iwarp("stat", "--json")).stdout
        expect(json.loads(listed) == {"processes": []}, f"a stranger sees {listed}")
        report = stat(process, *STRANGER, status=1)
        expect("only its own user" in report["error"] and not report["listeners"], f"{report}")
        Host().run(*STRANGER, *iwarp("fault", str(process.pid), "device-fatal"), status=1)
        report = stat(process)
        expect(len(report["listeners"]) == 1 and not report["faults"], f"root sees {report}")


def other_namespace() -> None:
    with linked_hosts() as (host, _), server(Pair(host)) as process:
        (listener,) = stat(process)["listeners"]
        expect(listener["address"].startswith(host.address), f"root sees {listener}")
        error = stat(process, *as_nobody(), status=1)["error"]
        expect("another network namespace" in error, f"its user is told {error!r}")


def container() -> None:
    """Two processes that both take themselves for number 1."""
    pairs = Pair(), Pair()
    first, second = (
        ["unshare", "--pid", "--fork", *rdmacm.rping_command("127.0.0.1", pair.port, 64, "-s")]
        for pair in pairs
    )
    with (
        rdma_program(Host(), *first, root=True) as one,
        rdma_program(Host(), *second, root=True) as other,
    ):
        for process, pair in zip((one, other), pairs, strict=True):
            Host().wait_for_listener(process, pair.port)
        reports = json.loads(Host().run(*iwarp("stat", "--json")).stdout)["processes"]
        for process, pair in zip((one, other), pairs, strict=True):
            own = [report for report in reports if process.owns(report["pid"])]
            found = [listener["address"] for report in own for listener in report["listeners"]]
            expect(found == [f"127.0.0.1:{pair.port}"], f"its listeners are {found}")


def off() -> None:
    with server(Pair(options=["--control", "off"])) as process:
        Host().run(*iwarp("stat", str(process.pid)), status=1).expect_output("--control off")
