"""All of qperf's RC tests, with rdma_cm and without."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from harness import Case, Pair, expect, finish_cleanly, on_both_carriers, on_one_host, on_two_hosts

# Each test, and the figure that it reports.
TESTS = {
    "rc_bw": "bw",
    "rc_bi_bw": "bw",
    "rc_lat": "latency",
    "rc_rdma_read_bw": "bw",
    "rc_rdma_read_lat": "latency",
    "rc_rdma_write_bw": "bw",
    "rc_rdma_write_lat": "latency",
    "rc_rdma_write_poll_lat": "latency",
    "rc_compare_swap_mr": "msg_rate",
    "rc_fetch_add_mr": "msg_rate",
    "ver_rc_compare_swap": "msg_rate",
    "ver_rc_fetch_add": "msg_rate",
}
# No test is shorter than a second, so they overlap.
AT_ONCE = 4
# In qperf's own words, and not in the name of the module that wrote one of our log lines.
FAILURE = "(?<!::)fail|mismatch"
# The servers of these stop receiving by their own timers, and then wait for a disconnect that may
# be behind the client's Sends or immediates.
OVERSENDING = ("rc_bw", "rc_bi_bw", "rc_rdma_write_bw")
SENDS_NEVER_TAKEN = [
    "timed out waiting for the peer to finish disconnecting",
    "closed before the peer had taken all that was sent",
]


def cases() -> Iterator[Case]:
    return on_both_carriers(runs())


def runs() -> Iterator[Case]:
    # Without rdma_cm, qperf exchanges no GID.
    yield Case("one-host/plain", on_one_host(all_tests))
    yield Case("one-host/cm", on_one_host(all_tests, "-cm1"))
    yield Case("two-hosts/cm", on_two_hosts(all_tests, "-cm1"))


def all_tests(hosts: Pair, *flags: str) -> None:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        runs = [pool.submit(one_test, Pair(hosts.server, hosts.client), t, *flags) for t in TESTS]
    for run in runs:
        run.result()


def one_test(pair: Pair, test: str, *flags: str) -> None:
    command = ["qperf", "--listen_port", str(pair.port)]
    arguments = [pair.server.address, "--time", "1", "--timeout", "30", *flags]
    if test.endswith("_bw"):
        # These post 1,024 messages before they count any, and that must fit in the second.
        arguments += ["--msg_size", "1024"]
    with pair.serve(command) as server, pair.connect([*command, *arguments, test]) as client:
        may_oversend = test in OVERSENDING and "-cm1" in flags
        finish_cleanly(client, SENDS_NEVER_TAKEN if may_oversend else [])
        client.expect_output(rf"^{test}:$", rf"^\s+{TESTS[test]}\s+=\s+[\d.,]*[1-9]")
        failures = client.lines(FAILURE) + server.lines(FAILURE)
        expect(not failures, f"qperf reports {failures[:3]}")
