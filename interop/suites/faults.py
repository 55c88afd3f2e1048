"""Killed and stopped peers, partitions, loss and restarts, between two namespaces.

Both ends are `traffic`, which exits with 1 on wrong data, and on a request that completes twice,
out of order or never. It prints "ended" only once an ended connection has passed those checks.
"""

import os
import re
import signal
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from harness import (
    Case,
    Failure,
    Host,
    Process,
    expect,
    linked_hosts,
    listening_address,
    test_program,
    wait_until,
)

PORT = 7174
DEAD_PEER_SECONDS = 5
# TCP probes at most once a second. This leaves so many that chance does not lose them all.
LOSSY_DEAD_PEER_SECONDS = 10
IDLE_CONNECTIONS = 100
TCP_RTO_MAX_MS = 44
# Longer than any case may take, so that no timer can stand in for noticing the fault.
TIMERS = ("HANDSHAKE_TIMEOUT", "FRAME_TIMEOUT", "RECEIVE_TIMEOUT", "LINGER", "DEAD_PEER_TIMEOUT")
PATIENT = [f"IWARP_{timer}=10min" for timer in TIMERS]

# What a client is told to do: the number of requests, and the ending.
SHORT = ("20", "agreed")
IDLE = ("20", "never")
BUSY = (str(2**63), "never")
LEAVING = ("20", "early")

# The first payload bytes, after a TCP header with timestamps.
MPA_KEY = f"@th,256,32 {{}} 0x{b'MPA '.hex()}"


@dataclass(frozen=True)
class Stage:
    """Where a victim is held: at a packet that it does not get, or at a line that both print."""

    name: str
    plan: tuple[str, str]
    withheld: str = ""
    line: str = ""


STAGES = [
    Stage("TCP's handshake", BUSY, withheld="tcp flags syn"),
    Stage("the Request or Reply", BUSY, withheld=f"tcp flags psh {MPA_KEY.format('==')}"),
    Stage("the first FPDU", BUSY, withheld=f"tcp flags psh {MPA_KEY.format('!=')}"),
    Stage("rest", IDLE, line="idle"),
    Stage("full flow", BUSY, line="busy"),
    Stage("the middle of a message", BUSY, withheld="ip length > 1400 numgen inc mod 9999 > 0"),
    Stage("an orderly close", SHORT, withheld="tcp flags fin"),
    Stage("a close in full flow", LEAVING, withheld="tcp flags fin"),
]


def cases() -> Iterator[Case]:
    yield Case("killed-client", killed_client)
    yield Case("killed-server", killed_server)
    yield Case("partition/idle", partial(partition, IDLE, "idle"))
    yield Case("partition/busy", partial(partition, BUSY, "busy"))
    yield Case("loss", loss)
    yield Case("idle-loss", idle_loss)
    yield Case("outage/idle", partial(outage, IDLE, "idle", IDLE_CONNECTIONS))
    yield Case("outage/busy", partial(outage, BUSY, "busy", 1))
    yield Case("stopped/resumes", stopped_receiver_resumes)
    yield Case("stopped/vanishes", stopped_receiver_vanishes)
    yield Case("restart/idle", partial(restart, IDLE, "idle"))
    yield Case("restart/busy", partial(restart, BUSY, "busy"))


def killed_client() -> str:
    """One server outlives them all."""
    with linked_hosts() as (here, there), serve(here) as server:
        for stage in STAGES:
            start = len(server.stdout)
            with hold(there, stage), connect(there, here, stage.plan) as client:
                kill(client, there, stage)
            # A client that never got its SYN-ACK is unknown to the server.
            if stage is not STAGES[0]:
                server.wait_for(
                    lambda: "ended" in server.stdout[start:], f"the end at {stage.name}"
                )
        expect_service(there, here, server)
        requests = len(server.lines("^request"))
        expect(requests == len(STAGES), f"the server saw {requests} requests")
    return f"{len(STAGES)} stages"


def killed_server() -> str:
    with linked_hosts() as (here, there):
        for stage in STAGES:
            with ExitStack() as stack:
                server = stack.enter_context(serve(there))
                with hold(there, stage):
                    client = stack.enter_context(connect(here, there, stage.plan))
                    kill(server, there, stage)
                client.finish()
                client.expect_output("^ended, cut short" if stage.plan == BUSY else "^ended")
    return f"{len(STAGES)} stages"


def partition(plan: tuple[str, str], state: str) -> str:
    seconds = DEAD_PEER_SECONDS
    setting = f"IWARP_DEAD_PEER_TIMEOUT={seconds}"
    with (
        linked_hosts() as (here, there),
        serve(here, setting) as server,
        connect(there, here, plan, setting) as client,
    ):
        reach(state, {here: server, there: client})
        expect(not server.lines("^ended") and client.running, "it ended before the partition")
        with dropping(here, ""), dropping(there, ""):
            start = time.monotonic()
            for end in (server, client):
                end.wait_for_output("ended, .*timed out")
            took = time.monotonic() - start
        client.finish()
        expect(took <= seconds, f"reported after {took:.1f} s, not within {seconds} s")
        expect_service(there, here, server)
    return f"reported after {took:.1f} s of {seconds} s"


def loss() -> str:
    with linked_hosts() as hosts, ExitStack() as stack:
        for host in hosts:
            # Lose single segments, not batches of them, and spend little time on each timeout.
            host.run("ip", "link", "set", "eth0", "gso_max_segs", "1")
            host.run("ip", "route", "add", "198.18.1.0/25", "dev", "eth0", "rto_min", "5ms")
            stack.enter_context(dropping(host, "numgen random mod 100 < 5"))
        server = stack.enter_context(serve(hosts[0]))
        expect_service(hosts[1], hosts[0], server, ("500", "agreed"))
        lost = [dropped(host) for host in hosts]
        expect(min(lost) >= 20, f"only {lost} packets were lost")
    return f"{sum(lost)} packets lost"


def idle_loss() -> str:
    seconds = LOSSY_DEAD_PEER_SECONDS
    with (
        connections(IDLE, "idle", IDLE_CONNECTIONS, seconds) as (hosts, ends),
        ExitStack() as stack,
    ):
        for host in hosts:
            stack.enter_context(dropping(host, "numgen random mod 100 < 5"))
        expect_to_last(ends, 1.2 * seconds)
        lost = sum(map(dropped, hosts))
        expect(lost >= 5, f"only {lost} packets were lost")
    return f"{IDLE_CONNECTIONS} connections, {lost} packets lost"


def outage(plan: tuple[str, str], state: str, count: int) -> None:
    seconds = LOSSY_DEAD_PEER_SECONDS
    with connections(plan, state, count, seconds) as (hosts, ends):
        with dropping(hosts[0], ""), dropping(hosts[1], ""):
            expect_to_last(ends, seconds / 2)
            expect(sum(map(dropped, hosts)), "the outage hit no packet")
        # Until a timeout that began with the outage would be over.
        expect_to_last(ends, seconds / 2 + 1)
        if plan == BUSY:
            expect_flow(hosts[1], ends)


def stopped_receiver_resumes() -> None:
    with connections(BUSY, "busy", 1, DEAD_PEER_SECONDS) as (hosts, ends):
        stop_with_full_window(hosts, ends[1])
        # Long enough for the gaps between window probes, which TCP doubles, to pass the timeout.
        expect_to_last(ends, 2.5 * DEAD_PEER_SECONDS)
        expect(probes_window(hosts[0]), "the window has not stayed full")
        ends[1].send_signal(signal.SIGCONT)
        expect_flow(hosts[1], ends)


def stopped_receiver_vanishes() -> str:
    seconds = DEAD_PEER_SECONDS
    with socket.socket() as probe:
        try:
            probe.getsockopt(socket.IPPROTO_TCP, TCP_RTO_MAX_MS)
        except OSError:
            raise Failure("cannot run: this needs TCP_RTO_MAX_MS, of Linux 6.15") from None
    with connections(BUSY, "busy", 1, seconds) as (hosts, ends):
        stop_with_full_window(hosts, ends[1])
        expect_to_last(ends, 1.5 * seconds)
        expect(probes_window(hosts[0]), "the window has not stayed full")
        with dropping(hosts[0], ""), dropping(hosts[1], ""):
            start = time.monotonic()
            ends[0].wait_for_output("ended, .*timed out")
            took = time.monotonic() - start
        expect(took <= seconds, f"reported after {took:.1f} s, not within {seconds} s")
    return f"reported after {took:.1f} s of {seconds} s"


def restart(plan: tuple[str, str], state: str) -> None:
    """The client's interface moves to another namespace, whose TCP knows nothing of the past."""
    with linked_hosts() as (here, there), serve(here) as server:
        reborn = Host(there.address)
        for host in (there, reborn):
            host.run("sh", "-c", "echo 40000 40000 >/proc/sys/net/ipv4/ip_local_port_range")
        with connect(there, here, plan) as client:
            reach(state, {here: server, there: client})
            there.run("ip", "link", "set", "eth0", "netns", str(os.getpid()))
        # Until it dials, it must not answer the old connection's packets with a reset.
        with ExitStack() as stack:
            with dropping(reborn, ""):
                reborn.run("ip", "address", "add", f"{reborn.address}/24", "dev", "eth0")
                reborn.run("ip", "link", "set", "eth0", "up")
                client = stack.enter_context(connect(reborn, here, SHORT))
                client.wait_for(
                    lambda: reborn.run("ss", "-Ht", "state", "syn-sent").stdout, "a SYN"
                )
                expect(not server.lines("^ended"), "the server has heard of the old client's end")
            client.finish()
            client.expect_output("^ended, complete: the connection was closed")
        server.wait_for(lambda: len(server.lines("^ended")) == 2, "the end of both connections")
        server.expect_output("^ended, .*reset", "^ended, complete: the connection was closed")
        requests = server.lines("^request")
        expect(requests == [f"request from {there.address}:40000"] * 2, f"it saw {requests}")


@contextmanager
def serve(host: Host, *settings: str) -> Iterator[Process]:
    with traffic(host, settings, "listen", f"{host.address}:{PORT}") as server:
        listening_address(server)
        yield server


@contextmanager
def connections(
    plan: tuple[str, str], state: str, count: int, dead_peer_seconds: int
) -> Iterator[tuple[tuple[Host, Host], list[Process]]]:
    """Yields the server's host and the clients', and the server followed by its clients."""
    setting = f"IWARP_DEAD_PEER_TIMEOUT={dead_peer_seconds}"
    with linked_hosts() as (here, there), serve(here, setting) as server, ExitStack() as stack:
        # A window that the requests in flight can fill.
        there.run("sh", "-c", "echo 4096 16384 16384 >/proc/sys/net/ipv4/tcp_rmem")
        clients = [stack.enter_context(connect(there, here, plan, setting)) for _ in range(count)]
        for client in clients:
            client.wait_for_output(state)
        server.wait_for(lambda: len(server.lines(f"^{state}")) == count, f"{count} times {state}")
        yield (here, there), [server, *clients]


def expect_alive(ends: Sequence[Process]) -> None:
    for end in ends:
        ended = end.lines("^ended")
        expect(end.running and not ended, f"a connection to a live host has ended: {ended[:1]}")


def expect_to_last(ends: Sequence[Process], seconds: float) -> None:
    until = time.monotonic() + seconds

    def has_lasted() -> bool:
        is_over = time.monotonic() >= until
        expect_alive(ends)
        return is_over

    wait_until(has_lasted, "the time to pass")


def expect_flow(host: Host, ends: Sequence[Process]) -> None:
    """The host must receive more than the sender's queues can have held."""

    def received() -> int:
        expect_alive(ends)
        return sum(map(int, re.findall(r"bytes_received:(\d+)", established(host))))

    goal = received() + (8 << 20)
    ends[0].wait_for(lambda: received() >= goal, "traffic to go on")


def stop_with_full_window(hosts: tuple[Host, Host], client: Process) -> None:
    """The traffic is random, so the server may be waiting for an answer with nothing to send."""

    def stop() -> bool:
        client.stop()
        client.wait_for(lambda: probes_window(hosts[0]) or is_acknowledged(hosts[0]), "a lull")
        if probes_window(hosts[0]):
            return True
        client.send_signal(signal.SIGCONT)
        return False

    client.wait_for(stop, "a full window")


def probes_window(host: Host) -> bool:
    table = established(host)
    # ss leaves out a window of 0.
    return "timer:(persist" in table and "snd_wnd:" not in table


def established(host: Host) -> str:
    return host.run("ss", "-Htio", "state", "established").stdout


def connect(host: Host, server: Host, plan: tuple[str, str], *settings: str) -> Process:
    return traffic(host, settings, "connect", f"{server.address}:{PORT}", *plan)


def traffic(host: Host, settings: tuple[str, ...], *arguments: str) -> Process:
    return host.spawn("env", *PATIENT, *settings, test_program("traffic"), *arguments)


def expect_service(here: Host, there: Host, server: Process, plan: tuple[str, str] = SHORT) -> None:
    """A new client's connection must lose nothing, on either side."""
    complete, start = "ended, complete: the connection was closed", len(server.stdout)
    with connect(here, there, plan) as client:
        client.finish()
        client.expect_output(complete)
    server.wait_for(lambda: complete in server.stdout[start:], "a complete connection")


def reach(state: str, ends: dict[Host, Process]) -> None:
    for end in ends.values():
        end.wait_for_output(state)
    if state == "idle":
        for host, end in ends.items():
            end.wait_for(partial(is_acknowledged, host), "TCP to fall silent")


def is_acknowledged(host: Host) -> bool:
    _, unacknowledged, *_ = host.run("ss", "-Ht", "state", "established").stdout.split()
    return unacknowledged == "0"


@contextmanager
def hold(host: Host, stage: Stage) -> Iterator[None]:
    with ExitStack() as stack:
        if stage.withheld:
            stack.enter_context(dropping(host, stage.withheld))
        yield


def kill(victim: Process, host: Host, stage: Stage) -> None:
    if stage.withheld:
        victim.wait_for(lambda: dropped(host), stage.name)
    else:
        victim.wait_for_output(stage.line)
    victim.send_signal(signal.SIGKILL)
    victim.finish(-signal.SIGKILL)


@contextmanager
def dropping(host: Host, packets: str) -> Iterator[None]:
    """Drops TCP packets as they arrive, so that their sender cannot tell."""
    chain = f"type filter hook input priority 0; ip protocol tcp {packets} counter drop;"
    with host.firewall("ip faults", f"chain input {{ {chain} }};"):
        yield


def dropped(host: Host) -> int:
    table = host.run("nft", "list table ip faults").stdout
    return sum(map(int, re.findall(r"packets (\d+)", table)))
