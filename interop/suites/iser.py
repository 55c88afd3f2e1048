"""iSER: qemu-img, through libiscsi, writes a disk that tgtd serves, and reads it back."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from harness import (
    PLACES,
    Case,
    Host,
    Pair,
    Process,
    expect,
    finish_cleanly,
    on_both_carriers,
    rdma_program,
)

SETUP = Path(__file__).resolve().parent.parent / "iser/setup"
UNPACKED = Path("/var/cache/iwarp-tgt/usr/sbin")
PORT, OFFSET = 3260, 10000
TARGET, INITIATOR = "iqn.2020-01.example:disk", "iqn.2020-01.example:initiator"
SIZE = 24 << 20
# libiscsi cannot move more than 512 KiB in one iSER command, and does not tell QEMU.
LONGEST_TRANSFER = 256 << 10


def cases() -> Iterator[Case]:
    return on_both_carriers(runs())


def runs() -> Iterator[Case]:
    for place, on_hosts in PLACES.items():
        yield Case(place, on_hosts(write_and_read))


def write_and_read(pair: Pair) -> None:
    """Its plain iSCSI has the same port as its iSER."""
    pair = replace(pair, options=[f"--port-offset={OFFSET}"])
    data = random.Random(0).randbytes(SIZE)
    original, disk, copy = Path("original"), Path("disk"), Path("copy")
    original.write_bytes(data)
    original.chmod(0o644)
    disk.write_bytes(bytes(SIZE))
    remote = image_options(pair.server)
    with tgtd(pair, disk) as server:
        # -W lets several writes be in flight.
        convert(pair, "-n", "-W", "-f", "raw", str(original), "--target-image-opts", remote)
        expect(disk.read_bytes() == data, "the disk differs from what was written")
        convert(pair, "--image-opts", remote, "-O", "raw", str(copy))
        expect(copy.read_bytes() == data, "what was read differs from the disk")
        expect(server.running and not server.lines("panicked"), "tgtd has not survived")


def frees_sessions(pair: Pair) -> None:
    """tgtd frees one only on TIMEWAIT_EXIT."""
    pair = replace(pair, options=[*pair.options, f"--port-offset={OFFSET}"])
    disk = Path("disk")
    disk.write_bytes(random.Random(0).randbytes(1 << 20))
    with tgtd(pair, disk) as server:
        for _ in range(3):
            convert(pair, "--image-opts", image_options(pair.server), "-O", "raw", "copy")
            expect(Path("copy").read_bytes() == disk.read_bytes(), "the copy differs")
        target = [*admin(), "--lld", "iser", "--mode", "target", "--op"]
        server.wait_for(
            lambda: "I_T nexus:" not in pair.server.run(*target, "show").stdout, "the sessions' end"
        )
        pair.server.run(*target, "delete", "--tid", "1")


def convert(pair: Pair, *arguments: str) -> None:
    # As tgtd's user, with whom it can share memory.
    argv = ["qemu-img", "convert", *arguments]
    with rdma_program(pair.client, *argv, options=pair.options, root=True) as client:
        finish_cleanly(client)


def image_options(server: Host) -> str:
    lun = {
        "driver": "iscsi",
        "transport": "iser",
        "portal": f"{server.address}:{PORT}",
        "target": TARGET,
        "lun": 1,
        "initiator-name": INITIATOR,
    }
    limit = f"driver=raw,file.driver=blkdebug,file.max-transfer={LONGEST_TRANSFER}"
    return ",".join([limit, *(f"file.image.{name}={value}" for name, value in lun.items())])


def with_control(program: str) -> list[str]:
    expect((UNPACKED / program).exists(), f"cannot run: no {program} in {UNPACKED}; run {SETUP}")
    return ["env", f"TGT_IPC_SOCKET={Path('control').absolute()}", str(UNPACKED / program)]


def admin() -> list[str]:
    return with_control("tgtadm")


@contextmanager
def tgtd(pair: Pair, disk: Path) -> Iterator[Process]:
    host = pair.server
    daemon = [
        *with_control("tgtd"),
        "--foreground",
        "--nr_iothreads",
        "2",
        "--iser",
        "pool_sz_mb=64",
    ]
    with rdma_program(host, *daemon, options=pair.options, root=True) as server:
        host.wait_for_listener(server, PORT + OFFSET)
        show = [*admin(), "--mode", "system", "--op", "show"]
        server.wait_for(
            lambda: host.run(*show, status=None).finish(None) == 0, "its control socket"
        )
        for request in (
            f"--mode target --op new --targetname {TARGET}",
            f"--mode logicalunit --op new --lun 1 --backing-store {disk.absolute()}",
            # Its iSER admits only an initiator that is on both lists.
            "--mode target --op bind --initiator-address ALL",
            f"--mode target --op bind --initiator-name {INITIATOR}",
        ):
            host.run(*admin(), "--lld", "iser", "--tid", "1", *request.split())
        yield server
