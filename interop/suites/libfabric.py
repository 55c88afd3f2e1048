"""libfabric's verbs provider, alone and under Open MPI.

The provider ignores loopback interfaces, so even one host is one of `linked_hosts`.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from glob import glob
from pathlib import Path

from harness import (
    Case,
    Host,
    Pair,
    Process,
    expect,
    finish_cleanly,
    linked_hosts,
    on_two_hosts,
    rdma_program,
)

MPI = Path(__file__).resolve().parent.parent / "mpi"
# Where libopenmpi-dev puts them, or else mpi/setup.
HEADERS = [f"{root}usr/lib/*/openmpi/include" for root in ("/", "/var/cache/iwarp-mpi/")]
RECORDING = Path("job.pcap")
RANKS = 4
LARGEST = 2**20
# Leaves Open MPI no other way between ranks.
ONLY_VERBS = {
    "pml": "cm",
    "mtl": "ofi",
    "btl": "self",
    "coll": "basic,libnbc,tuned",
    "mtl_ofi_provider_include": "verbs;ofi_rxm",
}
ROUNDS = 10


def cases() -> Iterator[Case]:
    yield Case("one-host/fi_pingpong", on_two_hosts(lambda p: pingpong(Pair(p.server, p.server))))
    yield Case("two-hosts/fi_pingpong", on_two_hosts(pingpong))
    yield Case("one-host/mpi", one_host_job)
    yield Case("two-hosts/mpi", two_host_job)


def pingpong(pair: Pair, provider: str = "-p verbs -e msg") -> None:
    command = f"fi_pingpong {provider} -c -I {ROUNDS}".split()
    port = str(pair.port)
    with pair.run([*command, "-B", port], [*command, "-P", port, pair.server.address]) as ends:
        for end in ends:
            end.expect_output(*(rf"^{size} +{ROUNDS} +={ROUNDS} " for size in ("64", "4k", "1m")))


def one_host_job() -> str:
    with linked_hosts() as (host, _), mpirun(host) as job:
        return expect_sums(job)


def two_host_job() -> str:
    """In place of ssh, mpirun gets a script that leaves the second host's command in a file."""
    agent, request = Path("agent").absolute(), Path("request")
    agent.write_text(f'#!/bin/sh\nshift\necho "$@" >draft && mv draft {request}\n')
    agent.chmod(0o755)
    with linked_hosts() as (first, second):
        slots = ",".join(f"{host.address}:{RANKS // 2}" for host in (first, second))
        launch = ["--mca", "plm_rsh_agent", str(agent), "--leave-session-attached"]
        with mpirun(first, "--host", slots, *launch) as job:
            job.wait_for(request.exists, "the command for the second host")
            with recorded_program(second, "sh", str(request)):
                return expect_sums(job)


def recorded_program(host: Host, *argv: str) -> AbstractContextManager[Process]:
    # The hosts have one name, and would share Open MPI's session directory.
    private = Path(host.address).absolute()
    private.mkdir()
    private.chmod(0o777)
    options = ["--pcap", str(RECORDING.absolute())]
    return rdma_program(host, "env", f"TMPDIR={private}", *argv, options=options)


def mpirun(host: Host, *placement: str) -> AbstractContextManager[Process]:
    choices = [word for choice in ONLY_VERBS.items() for word in ("--mca", *choice)]
    command = f"mpirun -n {RANKS} --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
    return recorded_program(host, *command.split(), *placement, *choices, build("allreduce"))


def expect_sums(job: Process) -> str:
    """Our own recording must also hold as much as the ranks have to exchange."""
    # When two ranks dial each other at once, rxm rejects one of the connections.
    finish_cleanly(job, ["no connection was made: the peer rejected the connection"])
    sums = f"sums of up to {LARGEST} bytes are right"
    job.expect_output(*(f"^rank {rank} of {RANKS}: {sums}$" for rank in range(RANKS)))
    # No algorithm sends less than this.
    least, recorded = 2 * (RANKS - 1) * LARGEST, RECORDING.stat().st_size
    expect(recorded >= least, f"only {recorded} bytes went through iwarp, not {least}")
    return f"{recorded} bytes recorded"


def build(name: str) -> str:
    found = [directory for pattern in HEADERS for directory in glob(pattern)]
    expect(found, f"no mpi.h; run {MPI}/setup")
    program = Path(name).absolute()
    flags = ["-Wall", "-Wextra", "-Werror", "-isystem", found[0], "-l:libmpi.so.40"]
    Host().run("cc", str(MPI / f"{name}.c"), "-o", str(program), *flags)
    program.chmod(0o755)
    return str(program)
