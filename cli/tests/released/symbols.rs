//! The symbols and versions of the libraries that `iwarp run` gives a program.

use std::{collections::HashMap, ops::RangeInclusive, process::Command};

use crate::support::{User, sections, stdout};

/// Each library's names, and what its versions start with.
const LIBRARIES: [(&str, &str); 4] = [
    ("libibverbs.so.1", "IBVERBS_"),
    ("libibverbs.so", "IBVERBS_"),
    ("librdmacm.so.1", "RDMACM_"),
    ("librdmacm.so", "RDMACM_"),
];
/// What `{N}` stands for in the list.
const PRIVATE_ABIS: RangeInclusive<u32> = 25..=72;

/// The released versions that start with `prefix`, oldest first, each with its names.
fn released(prefix: &str) -> Vec<(String, Vec<String>)> {
    let mut versions = Vec::new();
    for (version, lines) in sections(include_str!("symbols.txt")) {
        for number in if version.ends_with("{N}") { PRIVATE_ABIS } else { 0..=0 } {
            let expand = |text: &str| text.replace("{N}", &number.to_string());
            let names = lines.iter().flat_map(|line| line.split_whitespace());
            versions.push((expand(version), names.map(expand).collect()));
        }
    }
    versions.retain(|(version, _)| version.starts_with(prefix));
    assert!(!versions.is_empty(), "no version starts with {prefix}");
    versions
}

#[test]
fn the_loader_finds_each_symbol_in_its_version() {
    let user = User::with_probe();
    for (library, prefix) in LIBRARIES {
        let versions = released(prefix);
        let pairs =
            versions.iter().flat_map(|(it, names)| names.iter().map(move |name| (name, it)));
        let defaults: HashMap<_, _> = pairs.clone().collect();
        let symbols = pairs.map(|(name, version)| {
            format!("{name}{}{version}", if defaults[name] == version { "@@" } else { "@" })
        });
        let missing = stdout(user.iwarp("run ./probe").arg(library).args(symbols));
        assert!(missing.is_empty(), "{library} has lost:\n{missing}");
    }
}

/// The loader refuses a program if the very file that it was linked to lacks a version.
#[test]
fn each_library_defines_its_versions() {
    let user = User::new();
    stdout(&mut user.iwarp("run --print-env --lib-dir lib"));
    for (library, prefix) in LIBRARIES {
        let file = user.path("lib").join(library);
        let listing = stdout(Command::new("readelf").env("LC_ALL", "C").arg("-VW").arg(file));
        // Only definitions have an index; the versions that it needs from others have none.
        let definitions = listing.lines().filter(|line| line.contains(" Index: "));
        let defined: Vec<_> = definitions.filter_map(|line| line.rsplit(' ').next()).collect();
        for (version, _) in released(prefix) {
            assert!(defined.contains(&&*version), "{library} has lost {version}");
        }
    }
}
