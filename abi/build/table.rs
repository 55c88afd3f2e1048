//! Turns `symbols.txt` into exports and version scripts.

use std::{collections::HashMap, fmt::Write, ops::RangeInclusive};

/// The numbers that rdma-core's private ABI has had since 2019, and those of the next releases.
const PRIVATE_ABIS: RangeInclusive<u32> = 25..=72;
const NUMBER: &str = "{N}";

/// A symbol of the object that holds the exports. Asking for it draws them from the archive.
pub const ANCHOR: &str = "iwarp_exports";

/// A name under a version, before `{N}` is expanded in either.
struct Entry {
    version: &'static str,
    provider: &'static str,
    name: &'static str,
}

impl Entry {
    /// Each version and name that it stands for.
    fn expand(&self) -> Vec<(String, String)> {
        if !self.version.ends_with(NUMBER) {
            return vec![(self.version.into(), self.name.into())];
        }
        let with = |text: &str, number: u32| text.replace(NUMBER, &number.to_string());
        PRIVATE_ABIS.map(|number| (with(self.version, number), with(self.name, number))).collect()
    }
}

pub struct Table(Vec<Entry>);

impl Table {
    pub fn parse(text: &'static str) -> Self {
        let mut entries = Vec::new();
        let mut version = "";
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let mut words = line.split_whitespace();
            match words.next() {
                Some(heading) if heading.starts_with('[') => {
                    version = heading.trim_matches(['[', ']']);
                }
                Some(provider) => {
                    entries.extend(words.map(|name| Entry { version, provider, name }));
                }
                None => {}
            }
        }
        Self(entries)
    }

    /// One call of the macro in `src/exports.rs`.
    pub fn exports(&self) -> String {
        let defaults: HashMap<_, _> =
            self.0.iter().flat_map(Entry::expand).map(|(version, name)| (name, version)).collect();
        let (mut stubs, mut functions, mut flags) = (String::new(), String::new(), String::new());
        for (index, entry) in self.0.iter().enumerate() {
            let label = format!("iwarp_{index}");
            let symbols = entry.expand().into_iter().map(|(version, name)| {
                let binding = if defaults[&name] == version { "@@" } else { "@" };
                format!("{name}{binding}{version}")
            });
            let symbols: Vec<_> = symbols.collect();
            let name = entry.name.trim_end_matches("_{N}");
            if entry.provider == "@flag" {
                writeln!(flags, "{label} {symbols:?};").unwrap();
            } else if let Some(shape) = entry.provider.strip_prefix('!') {
                let is_superseded = !symbols.iter().any(|symbol| symbol.contains("@@"));
                let what = if is_superseded { &symbols[0] } else { name };
                writeln!(stubs, "{label} = {shape}({what:?});").unwrap();
                writeln!(functions, "{label} {symbols:?} = {label};").unwrap();
            } else {
                let module = entry.provider;
                writeln!(functions, "{label} {symbols:?} = crate::{module}::{name};").unwrap();
            }
        }
        format!(
            "exports! {{ {ANCHOR} stubs {{{stubs}}} functions {{{functions}}} flags {{{flags}}} }}"
        )
    }

    /// A version script for the versions that start with `prefix`, which hides all other names.
    pub fn version_script(&self, prefix: &str, with_names: bool) -> String {
        let mut nodes: Vec<(String, String)> = Vec::new();
        let wanted = self.0.iter().filter(|entry| entry.version.starts_with(prefix));
        for (version, name) in wanted.flat_map(Entry::expand) {
            let known = nodes.iter().position(|(known, _)| *known == version);
            let node = known.unwrap_or_else(|| {
                nodes.push((version, String::new()));
                nodes.len() - 1
            });
            if with_names {
                write!(nodes[node].1, " {name};").unwrap();
            }
        }
        let node = |(index, (version, names)): (usize, &(String, String))| {
            let global = if with_names { "global:" } else { "" };
            let local = if index == 0 { "local: *;" } else { "" };
            format!("{version} {{ {global}{names} {local} }};\n")
        };
        nodes.iter().enumerate().map(node).collect()
    }
}
