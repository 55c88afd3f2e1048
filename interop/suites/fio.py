"""fio's rdma engine."""

from collections.abc import Iterator
from dataclasses import replace

from harness import PLACES, Case, Pair, on_both_carriers

MEBIBYTES = 4
# fio itself insists on an allowance for its buffers.
MEMLOCK = 64 * 1024
# A job in a process of its own leaves our session, and would outlive a case in which it hangs.
MAY_HANG = "--thread"


def cases() -> Iterator[Case]:
    return on_both_carriers(runs())


def runs() -> Iterator[Case]:
    for place, on_hosts in PLACES.items():
        for verb in ("write", "read", "send"):
            yield Case(f"{place}/{verb}", on_hosts(transfer, verb))


def command_lines(pair: Pair, verb: str, *flags: str) -> tuple[list[str], list[str]]:
    """Those of the server and the client."""
    job = f"fio --name={verb} --ioengine=rdma --port={pair.port} --size={MEBIBYTES}m --bs=8k"
    common = [*job.split(), "--iodepth=4", *flags]
    sender = [*common, "--rw=write", f"--hostname={pair.server.address}", f"--verb={verb}"]
    return [*common, "--rw=read"], sender


def transfer(pair: Pair, verb: str) -> None:
    moved = rf"io={MEBIBYTES * 1024}KiB"
    with replace(pair, memlock=MEMLOCK).run(*command_lines(pair, verb)) as (server, client):
        client.expect_output(r"err= 0:", rf"WRITE: .*{moved}")
        # The server sees nothing of Writes and Reads.
        if verb == "send":
            server.expect_output(r"err= 0:", rf"READ: .*{moved}")
