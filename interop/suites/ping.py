"""`iwarp ping` against itself, and against rdma-core's rping on Linux's siw."""

import shlex
from collections.abc import Iterator
from functools import partial

from harness import (
    GUEST_IP,
    HOST_IP,
    Case,
    Guest,
    Host,
    Siw,
    iwarp,
    linked_hosts,
    listening_address,
)
from harness.rdmacm import ROUNDS, expect_rounds, rounds, rping_command

# One FPDU, and many. rping takes at most 65535 bytes.
SMALL, LARGE = 64, 65000
# siw overlooks about one quick first FPDU in 30, so a run this long meets that race.
IN_A_ROW = 200
IN_A_ROW_TIMEOUT = 400


def cases() -> Iterator[Case]:
    yield Case("loopback-as-nobody", loopback_as_nobody)
    yield Case("two-hosts-as-nobody", two_hosts_as_nobody)
    for siw in Siw:
        yield Case(f"siw-{siw.label}/client", partial(client, siw), siw)
        yield Case(f"siw-{siw.label}/server", server, siw)
    yield Case(f"siw-default/client-{IN_A_ROW}-times", client_many_times, Siw.DEFAULT)
    yield Case(f"siw-default/server-{IN_A_ROW}-times", server_many_times, Siw.DEFAULT)


def loopback_as_nobody() -> None:
    Host().run(*iwarp("ping"), nobody=True)


def two_hosts_as_nobody() -> None:
    with linked_hosts() as (near, far):
        with far.spawn(*ping_server(far.address, connections=1), nobody=True) as listener:
            near.run(*ping_client(listening_address(listener), ROUNDS, LARGE), nobody=True)
            listener.finish()


def client(siw: Siw) -> None:
    guest = Guest()
    # At revision 1 siw reports read depths of 0, and only with -q does rping ignore them.
    flags = ["-s", "-q"] if siw is Siw.REVISION_1 else ["-s"]
    port = guest.unused_port()
    with guest.spawn(*rping_command(GUEST_IP, port, LARGE, *flags)) as peer:
        guest.wait_for_listener(peer, port)
        Host().run(*ping_client(f"{GUEST_IP}:{port}", ROUNDS, LARGE))
        peer.finish()
        expect_rounds(peer, ROUNDS)


def server() -> None:
    with Host().spawn(*ping_server(HOST_IP, connections=1)) as listener:
        with Guest().spawn(*rping_client(listening_address(listener), ROUNDS, LARGE)) as peer:
            peer.finish()
            expect_rounds(peer, ROUNDS)
        listener.finish()


def client_many_times() -> None:
    guest = Guest()
    port = guest.unused_port()
    address = f"{GUEST_IP}:{port}"
    persistent = ["stdbuf", "-oL", *rping_command(GUEST_IP, port, SMALL, "-s", "-P")]
    with guest.spawn(*persistent, timeout=IN_A_ROW_TIMEOUT) as peer:
        guest.wait_for_listener(peer, port)
        for _ in range(IN_A_ROW):
            Host().run(*ping_client(address, 1, SMALL))
        peer.wait_for(lambda: rounds(peer) == IN_A_ROW, f"rping to report {IN_A_ROW} rounds")


def server_many_times() -> None:
    with Host().spawn(*ping_server(HOST_IP, IN_A_ROW), timeout=IN_A_ROW_TIMEOUT) as listener:
        once = shlex.join(rping_client(listening_address(listener), 1, SMALL))
        loop = f"for _ in $(seq {IN_A_ROW}); do {once} || exit; done"
        with Guest().spawn("sh", "-c", loop, timeout=IN_A_ROW_TIMEOUT) as peer:
            peer.finish()
            expect_rounds(peer, IN_A_ROW)
        listener.finish()


def ping_client(address: str, count: int, size: int) -> list[str]:
    return iwarp("ping", address, "--count", str(count), "--size", str(size))


def ping_server(ip: str, connections: int) -> list[str]:
    return iwarp("ping", "--listen", f"{ip}:0", "--connections", str(connections))


def rping_client(address: str, count: int, size: int) -> list[str]:
    ip, port = address.split(":")
    return rping_command(ip, port, size, "-c", "-C", str(count))
