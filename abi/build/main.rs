//! Builds the shared libraries that this crate embeds.
//!
//! A `cdylib` cannot have symbol versions, and Cargo cannot hand one to another crate. So this
//! script runs Cargo again on its own package, as a static library, and links that with `cc`.

mod table;

use std::{
    env,
    ffi::OsString,
    fs,
    hash::{DefaultHasher, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

use crate::table::{ANCHOR, Table};

/// Set for the inner run of Cargo.
const INNER: &str = "IWARP_ABI_INNER_BUILD";
/// Holds all the code, so that a process has one engine.
const VERBS: &str = "libibverbs.so.1";
/// Libraries with no code that depend on [`VERBS`], and the versions that each defines.
const FRONTS: [(&str, &str); 3] =
    [("librdmacm.so.1", "RDMACM"), ("libibverbs.so", "IBVERBS"), ("librdmacm.so", "RDMACM")];
/// Gives the device its files. It is apart from the others, so that users can do without it.
const SYSFS: &str = "libiwarp-sysfs.so";
const SYSFS_SOURCE: &str = "preload/sysfs.c";

fn main() {
    println!("cargo::rustc-env=IWARP_ABI_SYSFS_LIBRARY={SYSFS}");
    println!("cargo::rustc-check-cfg=cfg(shared_library)");
    println!("cargo::rerun-if-env-changed={INNER}");
    let out = PathBuf::from(variable("OUT_DIR"));
    let table = Table::parse(include_str!("../symbols.txt"));
    fs::write(out.join("exports.rs"), table.exports()).unwrap();

    if env::var_os(INNER).is_some() {
        println!("cargo::rustc-cfg=shared_library");
        embed(&out, &[]);
    } else if cfg!(clippy) || is_being_packaged(&out) || !is_supported() {
        // Clippy's results are kept apart from those of real builds, and are never linked.
        embed(&out, &[]);
    } else {
        let archive = build_archive(&out);
        embed(&out, &link(&out, &table, &archive));
    }
}

/// `cargo package` verifies a crate against siblings that are not published yet, and that an inner
/// run of Cargo therefore cannot find.
fn is_being_packaged(out: &Path) -> bool {
    let is_unpacked = Path::new(&variable("CARGO_MANIFEST_DIR")).join("Cargo.toml.orig").exists();
    let archive = concat!("package/tmp-registry/iwarp-abi-", env!("CARGO_PKG_VERSION"), ".crate");
    is_unpacked
        && out.ancestors().nth(4).is_some_and(|target_dir| target_dir.join(archive).exists())
}

/// The targets for which `src/exports.rs` has a jump instruction, and whose loader knows versions.
fn is_supported() -> bool {
    let is_known = |arch: &&str| variable("CARGO_CFG_TARGET_ARCH") == *arch;
    variable("CARGO_CFG_TARGET_ENV") == "gnu" && ["x86_64", "aarch64"].iter().any(is_known)
}

fn build_archive(out: &Path) -> PathBuf {
    // Beside `build`, so that runs of this script with other features or flags share the work.
    let shared = out.ancestors().find(|folder| folder.ends_with("build")).and_then(Path::parent);
    let target_dir = shared.unwrap_or(out).join("iwarp-abi");
    let is_release = variable("PROFILE") == "release";
    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .args(["rustc", "--lib", "--crate-type=staticlib", "--target"])
        .arg(variable("TARGET"))
        .args(is_release.then_some("--release"))
        .env(INNER, "1")
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        // Panics must be caught, whatever the user's profile says.
        .env("CARGO_PROFILE_RELEASE_PANIC", "unwind")
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    run(&mut cargo);

    let profile = if is_release { "release" } else { "debug" };
    let archive = target_dir.join(variable("TARGET")).join(profile).join("libiwarp_abi.a");
    watch_sources(&archive.with_extension("d"), &target_dir);
    archive
}

/// Has this script run again when a source or a manifest of any local crate in the archive changes.
fn watch_sources(make_rule: &Path, generated: &Path) {
    let rule = fs::read_to_string(make_rule).unwrap().replace("\\ ", "\0");
    let sources = rule.split_whitespace().skip(1).map(|it| PathBuf::from(it.replace('\0', " ")));
    for source in sources.filter(|source| !source.starts_with(generated)) {
        let manifests =
            source.ancestors().flat_map(|it| [it.join("Cargo.toml"), it.join("Cargo.lock")]);
        for file in manifests.filter(|file| file.exists()).chain([source.clone()]) {
            println!("cargo::rerun-if-changed={}", file.display());
        }
    }
}

/// Returns the libraries' names.
fn link(out: &Path, table: &Table, archive: &Path) -> Vec<&'static str> {
    let linker = |name: &str, version_script: String| {
        fs::write(out.join(format!("{name}.map")), version_script).unwrap();
        let mut cc = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
        cc.current_dir(out).args(["-shared", "-o", name, "-Wl,-z,noexecstack,-z,relro,-z,now"]);
        cc.arg(format!("-Wl,-soname,{name},--version-script,{name}.map"));
        cc
    };
    // Never unloaded, because its threads outlive any `dlclose`.
    run(linker(VERBS, table.version_script("", true))
        .arg(format!("-Wl,--undefined={ANCHOR},--gc-sections,--as-needed,-z,defs,-z,nodelete"))
        .args((variable("DEBUG") == "false").then_some("-Wl,--strip-debug"))
        .arg(archive)
        .args(["-lgcc_s", "-lutil", "-lrt", "-lpthread", "-lm", "-ldl"]));
    for (name, versions) in FRONTS {
        run(linker(name, table.version_script(versions, false)).args(["-Wl,--no-as-needed", VERBS]));
    }
    println!("cargo::rerun-if-changed={SYSFS_SOURCE}");
    run(linker(SYSFS, "{ global: *; };".into())
        .args(["-fPIC", "-O2", "-fno-builtin", "-U_FILE_OFFSET_BITS"])
        .arg(Path::new(&variable("CARGO_MANIFEST_DIR")).join(SYSFS_SOURCE))
        .args([VERBS, "-ldl"]));
    [VERBS].into_iter().chain(FRONTS.map(|(name, _)| name)).chain([SYSFS]).collect()
}

fn embed(out: &Path, names: &[&str]) {
    let mut hasher = DefaultHasher::new();
    let mut list = String::new();
    for name in names {
        let path = out.join(name);
        hasher.write(&fs::read(&path).unwrap());
        list += &format!("Library {{ name: {name:?}, bytes: include_bytes!({path:?}) }},");
    }
    fs::write(out.join("libraries.rs"), format!("&[{list}]")).unwrap();
    println!("cargo::rustc-env=IWARP_ABI_BUILD_ID={:016x}", hasher.finish());
}

fn variable(name: &str) -> OsString {
    env::var_os(name).unwrap_or_else(|| panic!("Cargo did not set {name}"))
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}
