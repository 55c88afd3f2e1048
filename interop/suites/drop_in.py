"""Software that was written for InfiniBand and RoCE, between two hosts and on one.

Each could fall back to TCP, so between two our own recording must hold as much as it has to move.
"""

import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path

from harness import (
    Case,
    Host,
    Process,
    expect,
    finish_cleanly,
    linked_hosts,
    one_host_twice,
    rdma_program,
)

SOURCES = Path(__file__).resolve().parent.parent / "drop-in"
INSTALLED = Path("/var/cache/iwarp-drop-in")
ROCE = ["--mimic=roce"]
RECORDING = Path("job.pcap")
MIB = 1 << 20
RANKS = 4

Hosts = tuple[Host, Host]
Job = Callable[[Hosts], None]


def cases() -> Iterator[Case]:
    # Each job, with the payload that it cannot do without.
    jobs: dict[str, tuple[Job, int]] = {"gloo": (gloo, 9 * MIB), "mooncake": (mooncake, 16 * MIB)}
    for origin in ("debian", "conda"):
        jobs[f"ucx/{origin}"] = partial(ucx, origin, False), 13 * MIB
        jobs[f"ucx/{origin}-rdmacm"] = partial(ucx, origin, True), 13 * MIB
    for netmod in ("ofi", "ucx"):
        jobs[f"mpich/{netmod}"] = partial(mpich, netmod), 18 * MIB
    for name, (job, least) in jobs.items():
        yield Case(name, partial(recorded, job, least))
        yield Case(f"one-host/{name}", partial(in_shared_memory, job))


def recorded(job: Job, least: int) -> str:
    with linked_hosts() as hosts:
        job(hosts)
    size = RECORDING.stat().st_size
    expect(size >= least, f"only {size} bytes went through iwarp, not {least}")
    return f"{size} bytes recorded"


def in_shared_memory(job: Job) -> None:
    with one_host_twice() as hosts:
        job(hosts)


def start(
    hosts: Hosts, index: int, *argv: str, options: Sequence[str] = ()
) -> AbstractContextManager[Process]:
    """A recording would keep the ends on one host on TCP."""
    recording = [] if hosts[0] is hosts[1] else [f"--pcap={RECORDING.absolute()}"]
    return rdma_program(hosts[index], *argv, options=[*options, *recording])


def installed(path: str) -> str:
    expect((INSTALLED / path).exists(), f"cannot run: no {INSTALLED / path}; run {SOURCES}/setup")
    return str(INSTALLED / path)


def script(name: str) -> str:
    """A copy, since the user nobody may be unable to read the checkout."""
    return str(Path(shutil.copy(SOURCES / name, ".")).absolute())


def build(compiler: str, name: str, *libraries: str) -> str:
    program = Path(name).with_suffix("").absolute()
    Host().run(compiler, "-Wall", "-Werror", str(SOURCES / name), "-o", str(program), *libraries)
    program.chmod(0o755)
    return str(program)


def expect_checked(process: Process) -> None:
    finish_cleanly(process)
    process.expect_output("^all checked")


def gloo(hosts: Hosts) -> None:
    program = build("c++", "collectives.cc", "-lgloo", "-libverbs", "-pthread")
    with ExitStack() as running:
        ranks = [
            running.enter_context(start(hosts, rank % 2, program, str(rank), str(RANKS), "."))
            for rank in range(RANKS)
        ]
        for rank in ranks:
            expect_checked(rank)


def mooncake(hosts: Hosts) -> None:
    program = [installed("venv/bin/python"), script("transfer.py")]
    with start(hosts, 0, *program, hosts[0].address) as target:
        where = target.wait_for_output(r"target (\S+) (\d+)\n").groups()
        with start(hosts, 1, *program, hosts[1].address, *where) as initiator:
            expect_checked(initiator)


def ucx(origin: str, uses_rdmacm: bool, hosts: Hosts) -> None:
    command = ["env", "UCX_TLS=rc_v", "UCX_SOCKADDR_TLS_PRIORITY=rdmacm"]
    if origin == "conda":
        # Our libraries are preloaded, and so still come before conda's rdma-core.
        command.append(f"LD_LIBRARY_PATH={installed('conda/lib')}")
    command.append(build("cc", "ucp.c", "-lucp", "-lucs"))
    address = [hosts[0].address] if uses_rdmacm else []
    with (
        start(hosts, 0, *command, "server", *address, options=ROCE) as server,
        start(hosts, 1, *command, "client", *address, options=ROCE) as client,
    ):
        for end in (client, server):
            expect_checked(end)
            end.expect_output(r"UCX 1\.22" if origin == "conda" else r"UCX 1\.13")


def mpich(netmod: str, hosts: Hosts) -> None:
    """In place of ssh, mpiexec prints the command for each host."""
    only_verbs = {
        "MPIR_CVAR_NOLOCAL": "1",
        "MPIR_CVAR_CH4_NETMOD": netmod,
        "FI_PROVIDER": "verbs;ofi_rxm",
        "UCX_TLS": "rc_v,self",
    }
    mpiexec = [installed("conda/bin/mpiexec"), "-launcher", "manual", "-n", str(RANKS)]
    mpiexec += ["-localhost", hosts[0].address, "-hosts", ",".join(it.address for it in hosts)]
    mpiexec += [word for setting in only_verbs.items() for word in ("-genv", *setting)]
    ranks = [installed("conda/bin/python"), "-m", "mpi4py", script("ranks.py")]
    with start(hosts, 0, *mpiexec, *ranks, options=ROCE) as job, ExitStack() as running:
        job.wait_for_output("HYDRA_LAUNCH_END")
        for index, line in enumerate(re.findall("HYDRA_LAUNCH: (.*)", job.stdout)):
            running.enter_context(start(hosts, index, *shlex.split(line), options=ROCE))
        # When two ranks dial each other at once, rxm rejects one of the connections.
        finish_cleanly(job, ["no connection was made: the peer rejected the connection"])
        job.expect_output("^all checked")
