"""`iwarp check` against rdma-core's programs: under `iwarp run`, and on Linux's siw."""

import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from harness import GUEST_IP, Case, Guest, Host, Process, Siw, expect, iwarp, listening_address

PORT = 7174
# Room for a guest on a loaded machine. Only a case that gets no answer waits this long.
PATIENCE = ("--timeout", "20")
# The cases in which siw's Terminate has the right cause, however it is encoded.
SIW_TERMINATES = {
    "terminate/crc": "2/0/2",
    "terminate/queue": "1/2/1",
    "terminate/opcode": "0/2/6",
    "terminate/write-stag": "1/1/0",
    "terminate/read-stag": "0/1/0",
}


def cases() -> Iterator[Case]:
    yield Case("rping-server", rping_server)
    yield Case("rping-client", rping_client)
    yield Case("ucmatose", ucmatose)
    yield Case("siw-default/rping-server", siw_rping_server, Siw.DEFAULT)
    for name, cause in SIW_TERMINATES.items():
        yield Case(f"siw-default/{name}", partial(siw_terminate, name, cause), Siw.DEFAULT)
    yield Case("siw-default/ucmatose", siw_ucmatose, Siw.DEFAULT)


class Report:
    """The JSON report of a finished `iwarp check`."""

    def __init__(self, check: Process) -> None:
        report = json.loads(check.stdout)
        self.negotiated: dict[str, Any] = report["negotiated"]
        self.cases: dict[str, dict[str, str]] = {case["name"]: case for case in report["cases"]}

    def expect(self, name: str, verdict: str, observed: str = "") -> None:
        case = self.cases[name]
        expect(case["verdict"] == verdict and observed in case["observed"], f"unexpected: {case}")

    def expect_all_to_pass(self, but: Sequence[str] = ()) -> None:
        for name in self.cases:
            if name not in but:
                self.expect(name, "pass")


def check(*arguments: str) -> Report:
    return Report(Host().run(*iwarp("check", *arguments, *PATIENCE, "--json"), status=None))


def restarting(command: Sequence[str], times: int = 200) -> list[str]:
    return ["sh", "-c", f"for _ in $(seq {times}); do {shlex.join(command)}; done"]


def rping_server() -> None:
    """Without -P, so that it has to be restarted for each case."""
    server = iwarp("run", "--crc", "0", "--", "rping", "-s", "-a", "127.0.0.1", "-p", str(PORT))
    with Host().spawn(*restarting(server)):
        check(f"127.0.0.1:{PORT}", "--violations").expect_all_to_pass()


def rping_client() -> None:
    listen = iwarp("check", "--listen", "127.0.0.1:0", "--violations", *PATIENCE, "--json")
    with Host().spawn(*listen) as checker:
        ip, port = listening_address(checker).split(":")
        offer = ["--crc", "0", "--rtr", "write,read,send"]
        client = iwarp("run", *offer, "--", "rping", "-c", "-V", "-a", ip, "-p", port)
        with Host().spawn(*restarting(client)):
            checker.finish(None)
            Report(checker).expect_all_to_pass()


def ucmatose() -> None:
    with Host().spawn(*restarting(iwarp("run", "--", "ucmatose", "-p", str(PORT)))):
        check(f"127.0.0.1:{PORT}", "--gate", "--hold", "0.3").expect_all_to_pass()


@contextmanager
def rping_on_siw() -> Iterator[str]:
    """Yields the address of a server that takes any number of connections."""
    guest = Guest()
    port = guest.unused_port()
    with guest.spawn("rping", "-s", "-P", "-a", GUEST_IP, "-p", str(port)) as server:
        guest.wait_for_listener(server, port)
        yield f"{GUEST_IP}:{port}"


def siw_rping_server() -> None:
    with rping_on_siw() as address:
        report = check(address, "--case=setup/rtr", "--case=setup/markers", "--case=segments")
        report.expect("setup/markers", "fail", "no markers")
        report.expect("setup/rtr-send", "unsupported")
        report.expect_all_to_pass(but=("setup/markers", "setup/rtr-send"))
        expect(report.negotiated["sends_markers"] is False, f"unexpected: {report.negotiated}")


def siw_terminate(name: str, cause: str) -> None:
    with rping_on_siw() as address:
        report = check(address, "--violations", "--case", name)
        report.expect(name, "fail", "mis-encoded Terminate")
        report.expect(name, "fail", f"({cause})")


def siw_ucmatose() -> None:
    """siw holds its sends for an RTR, and for nothing else."""
    guest = Guest()
    for name, hold, verdict, observed in [
        ("gate/client-server", "20", "fail", "it sent first"),
        ("gate/rtr-write", "1", "pass", "then it sent"),
    ]:
        port = guest.unused_port()
        with guest.spawn("ucmatose", "-p", str(port)) as server:
            report = check(f"{GUEST_IP}:{port}", "--gate", "--case", name, "--hold", hold)
            report.expect(name, verdict, observed)
            server.finish()
