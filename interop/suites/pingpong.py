"""rdma-core's pingpongs, which connect their queue pairs with `ibv_modify_qp`."""

from collections.abc import Iterator

from harness import Case, Pair, expect, on_both_carriers, on_one_host, on_two_hosts

ROUNDS = 600  # More than the 500 receives that the programs post at first.
SIZE = 16384  # -c checks the first byte of each page.
RC_VARIANTS = {"plain": [], "checked": ["-c"], "events": ["-e"], "new-send": ["-N"]}
RUNS = {f"rc/{variant}": ["ibv_rc_pingpong", *flags] for variant, flags in RC_VARIANTS.items()}
RUNS["srq"] = ["ibv_srq_pingpong", "-c"]


def cases() -> Iterator[Case]:
    return on_both_carriers(runs())


def runs() -> Iterator[Case]:
    # Only with -g do the programs exchange GIDs.
    for name, argv in RUNS.items():
        yield Case(f"one-host/{name}", on_one_host(pingpong, *argv))
        yield Case(f"two-hosts/{name}", on_two_hosts(pingpong, *argv, "-g", "0"))
    yield Case("one-host/rc/gid", on_one_host(pingpong, "ibv_rc_pingpong", "-g", "0"))


def pingpong(pair: Pair, *argv: str) -> None:
    command = [*argv, "-p", str(pair.port), "-n", str(ROUNDS), "-s", str(SIZE)]
    with pair.run(command, [*command, pair.server.address]) as (server, client):
        for end, peer in ((server, pair.client), (client, pair.server)):
            gid = f"::ffff:{peer.address}" if "-g" in argv else "::"
            end.expect_output(
                rf"remote address: .* GID {gid}$",
                rf"^{2 * ROUNDS * SIZE} bytes in ",
                rf"^{ROUNDS} iters in ",
            )
            expect(not end.lines("invalid data"), f"wrong data: {end.name}")
