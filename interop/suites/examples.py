"""The examples of the crate `iwarp`, run as their comments say."""

import random
import shutil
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
    yield Case("key-value", key_value)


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


def key_value() -> None:
    program = example("key_value")
    with serving(program, "serve", ANY_PORT) as (server, address):
        for key, value in (("a", "1"), ("b", "2"), ("a", "three")):
            Host().run(program, "put", address, key, value, nobody=True)
        values = Host().run(program, "get", address, "a", "b", nobody=True).stdout.split()
        expect(values == ["three", "2"], f"the values are {values}")
        Host().run(program, "get", address, "c", nobody=True, status=1).expect_output(
            "c: not found"
        )
        heard = server.stderr.splitlines()[1:]
    expect(heard == ["put a", "put b", "put a"], f"the server's application saw {heard}")
