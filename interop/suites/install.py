"""Users can install the command, which then needs no sources, and can depend on the library."""

import fcntl
import os
import shutil
import tarfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import Case, Host, expect

CHECKOUT = Path(__file__).resolve().parents[2]
# All cases build here, so that they compile the crates of others once.
TARGET = CHECKOUT / "target" / "install"
BUILD_TIMEOUT = 600
PORT = 7174
ROUNDS = 3


def cases() -> Iterator[Case]:
    yield Case("git-url", git_url)
    yield Case("packaged-crates", packaged_crates)
    yield Case("library", library)


@contextmanager
def taking_turns() -> Iterator[None]:
    """Cases run side by side, and each of these deletes files in `TARGET`."""
    TARGET.mkdir(parents=True, exist_ok=True)
    with (TARGET / "turn").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        # Cargo takes a clone or an unpacked crate to be unchanged, and would reuse older code.
        for fingerprint in list(TARGET.glob("**/.fingerprint/iwarp*")):
            shutil.rmtree(fingerprint)
        yield


@taking_turns()
def git_url() -> None:
    source = cloned_repository()
    install("--git", source.as_uri(), "--locked", "iwarp-cli")
    remove_and_run(source, cargo_home() / "git")


@taking_turns()
def packaged_crates() -> None:
    source = copy_checkout()
    manifest = str(source / "Cargo.toml")
    packages = Path("packages").resolve()
    package = ["package", "--workspace", "--exclude", "iwarp-tests", "--no-verify"]
    places = ["--manifest-path", manifest, "--target-dir", str(packages)]
    Host().run(*cargo(*package, *places), timeout=BUILD_TIMEOUT)
    shutil.rmtree(source)

    crates = Path("crates").resolve()
    for archive in packages.glob("package/*.crate"):
        with tarfile.open(archive) as tar:
            tar.extractall(crates)
    folders = {package_name(folder): folder for folder in crates.iterdir()}
    for name, folder in folders.items():
        for file in ("README.md", "LICENSE-APACHE", "LICENSE-MIT"):
            expect((folder / file).is_file(), f"the package {name} lacks {file}")
    # The packaged crates ask the registry for each other, and these stand in for its copies.
    patches = "".join(f'{name}.path = "{folder}"\n' for name, folder in folders.items())
    (crates / ".cargo").mkdir()
    (crates / ".cargo" / "config.toml").write_text(f"[patch.crates-io]\n{patches}")
    install("--path", str(folders["iwarp-cli"]))
    remove_and_run(crates, packages)


@taking_turns()
def library() -> None:
    source = cloned_repository()
    project = Path("project").resolve()
    (project / "src" / "bin").mkdir(parents=True)
    for example in (source / "verbs-shim" / "examples").glob("echo_*.rs"):
        shutil.copy(example, project / "src" / "bin")
    # Only the versions that the workspace uses are sure to have been downloaded.
    shutil.copy(source / "Cargo.lock", project)
    (project / "Cargo.toml").write_text(
        '[package]\nname = "echo"\nedition = "2024"\n[workspace]\n'
        f'[dependencies]\niwarp = {{ git = "{source.as_uri()}" }}\n'
    )
    places = ["--manifest-path", str(project / "Cargo.toml"), "--target-dir", str(TARGET)]
    Host().run(*cargo("build", *places), timeout=BUILD_TIMEOUT)
    shutil.rmtree(cargo_home() / "git")

    host = Host()
    with host.spawn(str(TARGET / "debug" / "echo_server"), f"{host.address}:0") as server:
        address = server.wait_for_output(r"listening on (\S+)\n")[1]
        client = host.run(str(TARGET / "debug" / "echo_client"), address, "hello", "world")
    expect(client.stdout == "hello\nworld\n", f"the client printed {client.stdout!r}")


def cloned_repository() -> Path:
    """A git repository of the checkout, which Cargo can use offline."""
    source = copy_checkout()
    git = ["git", "-C", str(source), "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        Host().run(*git, *arguments)
    # Cargo clones only while it is online, and then needs the registry's index too.
    clone = Path("clone").resolve()
    clone.mkdir()
    (clone / "Cargo.toml").write_text(
        '[package]\nname = "clone"\nedition = "2024"\n[lib]\npath = "lib.rs"\n[workspace]\n'
        f'[dependencies]\nabsent = {{ git = "{source.as_uri()}" }}\n'
    )
    fetch = cargo("fetch", "--manifest-path", str(clone / "Cargo.toml"), offline=False)
    Host().run(*fetch, status=None).expect_output("no matching package named `absent`")
    return source


def copy_checkout() -> Path:
    """The files that a commit would hold, as they are now."""
    listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    copy = Path("source").resolve()
    for name in Host().run("git", "-C", str(CHECKOUT), *listing).stdout.split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    return copy


def package_name(folder: Path) -> str:
    return str(tomllib.loads((folder / "Cargo.toml").read_text())["package"]["name"])


def cargo_home() -> Path:
    """Keeps clones out of the user's Cargo home, and shares its downloads and settings."""
    home = TARGET / "cargo-home"
    home.mkdir(parents=True, exist_ok=True)
    real = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    for name in ("registry", "config", "config.toml"):
        if (real / name).exists() and not (home / name).is_symlink():
            (home / name).symlink_to(real / name)
    return home


def cargo(*arguments: str, offline: bool = True) -> list[str]:
    """A case has no network, so the workspace must have been built before."""
    variables = [f"CARGO_HOME={cargo_home()}", f"CARGO_NET_OFFLINE={str(offline).lower()}"]
    return ["env", *variables, "CARGO_PROFILE_DEV_DEBUG=false", "cargo", *arguments]


def install(*source: str) -> None:
    places = ["--root", str(Path("installed").resolve()), "--target-dir", str(TARGET)]
    Host().run(*cargo("install", "--debug", *places, *source), timeout=BUILD_TIMEOUT)


def remove_and_run(*sources: Path) -> None:
    # The build scripts' output holds the only other copies of the libraries.
    for folder in (*sources, *TARGET.glob("debug/build/iwarp-abi-*")):
        shutil.rmtree(folder)
    binaries = list(Path("installed/bin").resolve().iterdir())
    expect([binary.name for binary in binaries] == ["iwarp"], f"Cargo installed {binaries}")

    host = Host()
    run = ["env", f"TMPDIR={Path.cwd()}", str(binaries[0]), "run", "--"]
    Path.cwd().chmod(0o1777)
    host.run(*run, "ibv_devinfo", nobody=True).expect_output("iWARP", "PORT_ACTIVE")
    rping = [*run, "rping", "-a", host.address, "-p", str(PORT), "-C", str(ROUNDS), "-V", "-v"]
    with host.spawn(*rping, "-s", nobody=True) as server:
        host.wait_for_listener(server, PORT)
        client = host.run(*rping, "-c", nobody=True)
        server.finish()
    rounds = client.stdout.count("ping data: rdma-ping-")
    expect(rounds == ROUNDS, f"rping completed {rounds} rounds, not {ROUNDS}")
