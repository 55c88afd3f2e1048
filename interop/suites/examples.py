"""The examples of the crate `iwarp`, run as their comments say."""

import json
import random
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import Case, Host, Process, expect, listening_address, on_both_carriers

CHECKOUT = Path(__file__).resolve().parents[2]
ANY_PORT = "127.0.0.1:0"
MAX_ECHO_LINES = 25


def cases() -> Iterator[Case]:
    return on_both_carriers(runs())


def runs() -> Iterator[Case]:
    yield Case("blocking-server-tokio-client", partial(echo, "echo_server", "tokio_echo_client"))
    yield Case("tokio-server-blocking-client", partial(echo, "tokio_echo_server", "echo_client"))
    yield Case("file-transfer", file_transfer)
    yield Case("cache", cache)
    yield Case("cache-soak", cache_soak)


def example(name: str) -> str:
    built = CHECKOUT / "target/debug/examples" / name
    expect(built.is_file(), f"cannot run: no {built}; try 'cargo test --workspace --no-run'")
    return str(Path(shutil.copy(built, name)).resolve())


@contextmanager
def serving(*argv: str) -> Iterator[tuple[Process, str]]:
    with Host().spawn(*argv, nobody=True) as server:
        yield server, listening_address(server)


def echo(server: str, client: str) -> None:
    for name in (server, client):
        source = (CHECKOUT / f"verbs-shim/examples/{name}.rs").read_text()
        expect(source.count("\n") <= MAX_ECHO_LINES and "unsafe" not in source, f"{name} has grown")
    words = [f"word{number}" for number in range(40)]
    with serving(example(server), ANY_PORT) as (_, address):
        answers = Host().run(example(client), address, *words, nobody=True).stdout.split()
    expect(answers == words, f"the answers are {answers}")


def file_transfer() -> None:
    program = example("file_transfer")
    for size in (0, 9_000_001):
        original, copy = Path(f"original-{size}"), Path(f"copy-{size}")
        original.write_bytes(random.Random(size).randbytes(size))
        with serving(program, "serve", ANY_PORT, str(original)) as (_, address):
            fetch = [program, "fetch", address, str(copy)]
            Host().run(*fetch, nobody=True).expect_output("verified")
            Host().run(*fetch, nobody=True, status=1).expect_output("File exists")
        expect(copy.read_bytes() == original.read_bytes(), "the copy differs")


def cache() -> None:
    program = example("cache")

    def call(verb: str, *arguments: str, status: int = 0) -> Process:
        return Host().run(program, verb, address, *arguments, nobody=True, status=status)

    # It has room for two short values.
    with serving(program, "serve", ANY_PORT, "1200") as (server, address):
        for key, value in (("a", "1"), ("b", "2"), ("a", "three")):
            call("put", key, value)
        values = call("get", "a", "b", "a").stdout.split()
        expect(values == ["three", "2", "three"], f"the values are {values}")
        call("put", "c", "4")
        call("get", "b", status=1).expect_output("b: not found")
        Host().run(example("echo_client"), address, "hello", status=1).expect_output("Rejected")
        server.send_signal(signal.SIGTERM)
        server.finish()


def cache_soak() -> None:
    """It fails at a wrong value. Only a long run can tell whether memory stays flat."""
    figures = json.loads(Host().run(example("cache_load"), "soak", "4", "1", nobody=True).stdout)
    expect(min(figures[it] for it in ("checked", "kills", "stalls")) > 0, f"it did only {figures}")
