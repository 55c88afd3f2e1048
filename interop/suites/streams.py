"""Byte streams: librdmacm's programs on our rsockets, and ours against the real ones on siw.

A case with siw is named after our role.
"""

import random
import select
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness import (
    Case,
    Guest,
    Host,
    Pair,
    Siw,
    expect,
    finish_cleanly,
    listening_address,
    on_both_carriers,
)
from harness.rsockets import Transfers, mean_microseconds
from suites.examples import example

Check = Callable[[Pair], None]

# Each is more than the credits, or than the ring.
LOADS = (Transfers(64, 500, 2), Transfers(300_001, 5, 2))
RSTREAM_MODES = {
    "nonblocking": ["-T", "n"],
    "blocking": ["-T", "b"],
    "async": ["-T", "a"],
    "resolve": ["-T", "r"],
    "small-buffers": ["-T", "b", "-B", "4096"],
}
RIOSTREAM_MODES = ("nonblocking", "blocking", "async")
NO_DATAGRAMS = "does not support datagram rsockets"


def cases() -> Iterator[Case]:
    checks: dict[str, Check] = {
        **{f"rstream/{name}": partial(stock, "rstream", it) for name, it in RSTREAM_MODES.items()},
        **{
            f"riostream/{it}": partial(stock, "riostream", RSTREAM_MODES[it])
            for it in RIOSTREAM_MODES
        },
        "rstream/preloaded": partial(preloaded, "s"),
        "rcopy": rcopy,
    }
    alone: dict[str, Check] = {
        **checks,
        "rstream/preloaded-fork": partial(preloaded, "f"),
        "rstream/every-size": every_size,
        "rust/client": partial(rust, "client"),
        "rust/server": partial(rust, "server"),
        "http": http,
    }
    yield from on_both_carriers(Case(name, partial(run, Pair, it)) for name, it in alone.items())
    for role, pair in (("client", Pair.with_siw_server), ("server", Pair.with_siw_client)):
        with_siw: dict[str, Check] = {
            **checks,
            "rust": partial(rust, role),
            "rstream/keepalive": keepalive,
        }
        if role == "server":
            with_siw["rstream/async"] = async_client_leaves_first
        for name, check in with_siw.items():
            yield Case(f"siw/{name}/{role}", partial(run, pair, check), Siw.DEFAULT)


def run(pair: Callable[[], Pair], check: Check) -> None:
    check(pair())


def converse(pair: Pair, server: Sequence[str], client: Sequence[str]) -> None:
    with pair.run(server, client) as ends:
        for end in ends:
            mean_microseconds(end.stdout)


def with_new_ports(pair: Pair) -> Iterator[tuple[Pair, Transfers]]:
    return ((replace(pair, port=Guest.unused_port()), load) for load in LOADS)


def stock(program: str, flags: Sequence[str], pair: Pair) -> None:
    for each, load in with_new_ports(pair):
        converse(each, *load.stock(each, program, "-T", "v", *flags))


def async_client_leaves_first(pair: Pair) -> None:
    """librdmacm reports POLLHUP ahead of unread bytes, at which rstream gives up.

    So our server waits for one more iteration. It ends at our POLLHUP, which is its exit status.
    """
    for each, load in with_new_ports(pair):
        longer, flags = replace(load, iterations=load.iterations + 1), ("-T", "v", "-T", "a")
        with each.serve(longer.stock(each, "rstream", *flags)[0]) as server:
            with each.connect(load.stock(each, "rstream", *flags)[1]) as client:
                finish_cleanly(client)
                mean_microseconds(client.stdout)
            server.finish(select.POLLHUP)


def keepalive(pair: Pair) -> None:
    """librdmacm's is an empty Write with no key, which it sends at once."""
    converse(pair, *LOADS[0].stock(pair, "rstream", "-T", "v", "-T", "b", "-k", "1"))


def every_size(pair: Pair) -> None:
    common = ["rstream", "-T", "v", "-T", "b", "-p", str(pair.port)]
    with pair.run(common, [*common, "-s", pair.server.address]) as ends:
        expect([len(end.lines(r"^\w+_(lat|bw) ")) for end in ends] == [8, 8], "a size has failed")


def under_preload(*variables: str) -> list[str]:
    """Begins a command whose sockets librspreload turns into rsockets."""
    [library] = Path("/usr/lib").glob("*/rsocket/librspreload.so")
    return ["env", *variables, "sh", "-c", f'LD_PRELOAD="$LD_PRELOAD {library}" exec "$@"', "sh"]


def preloaded(mode: str, pair: Pair) -> None:
    """In these modes rstream uses plain sockets."""
    forks = mode == "f"
    launcher = under_preload(*(["RDMAV_FORK_SAFE=1"] if forks else []))
    # After a fork librspreload listens for the rsocket on the number that TCP has.
    pair = replace(pair, options=["--port-offset=1000"] if forks else [], earned=[NO_DATAGRAMS])
    commands = LOADS[1].stock(pair, "rstream", "-T", "v", "-T", "b", "-T", mode)
    converse(pair, *([*launcher, *argv] for argv in commands))


def rust(role: str, pair: Pair) -> None:
    """The Rust stream has this role, and rstream the other."""
    program = example("stream_load")
    for each, load in with_new_ports(pair):
        ours, theirs = load.rust(each, program, "verify"), load.stock(each, "rstream", "-T", "v")
        converse(each, *((ours[0], theirs[1]) if role == "server" else (theirs[0], ours[1])))


def rcopy(pair: Pair) -> None:
    original, copy = Path("original").resolve(), f"/var/tmp/iwarp-rcopy-{random.getrandbits(64)}"
    original.write_bytes(random.Random(1).randbytes(3_000_001))
    common = ["rcopy", "-p", str(pair.port)]
    try:
        with (
            pair.serve(common),
            pair.connect(
                ["rcopy", str(original), f"{pair.server.address}:{copy}", *common[1:]]
            ) as client,
        ):
            finish_cleanly(client)
            client.expect_output("^3000001 bytes in ")
        pair.server.run("cmp", str(original), copy)
    finally:
        pair.server.run("rm", "-f", copy)


def http(pair: Pair) -> None:
    """hyper serves its own client, and Python's under librspreload."""
    program = example("http")
    with Host().spawn(program, "serve", "127.0.0.1:0", nobody=True) as server:
        address = listening_address(server)
        Host().run(program, "get", address, "/hyper", nobody=True).expect_output(
            "^/hyper over RDMA$"
        )
        fetch = "import http.client as it, sys; server = it.HTTPConnection(sys.argv[1]);"
        fetch += "server.request('GET', '/python'); print(server.getresponse().read().decode())"
        with pair.connect([*under_preload(), "/usr/bin/python3", "-c", fetch, address]) as client:
            finish_cleanly(client, [NO_DATAGRAMS])
            client.expect_output("^/python over RDMA$")
