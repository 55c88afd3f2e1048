//! The shape of the engine, as `docs/architecture.md` describes it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// Each module's path, such as `rc::tx`, with its code. Comments and unit tests are left out.
fn modules() -> BTreeMap<String, String> {
    let (mut modules, mut unread) = (BTreeMap::new(), declared(&read("src/lib.rs")));
    while let Some(path) = unread.pop() {
        let text = read(&format!("src/{}.rs", path.replace("::", "/")));
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        unread.extend(declared(&text).iter().map(|child| format!("{path}::{child}")));
        modules.insert(path, code.join("\n"));
    }
    modules
}

fn declared(code: &str) -> Vec<String> {
    let items =
        code.lines().map(|line| line.trim_start_matches("pub(crate) ").trim_start_matches("pub "));
    items.filter_map(|item| Some(item.strip_prefix("mod ")?.strip_suffix(';')?.into())).collect()
}

/// The paths of a `use` tree, such as `a::{b, c::d};`.
fn expand(tree: &str) -> Vec<String> {
    let (mut paths, mut prefixes, mut path) = (Vec::new(), vec![String::new()], String::new());
    for character in tree.chars().filter(|it| !it.is_whitespace()) {
        match character {
            '{' => prefixes.push(path.clone()),
            ',' | '}' | ';' => {
                paths.push(path);
                if character == '}' {
                    prefixes.pop();
                }
                path = prefixes.last().unwrap().clone();
            }
            _ => path.push(character),
        }
        if character == ';' {
            break;
        }
    }
    paths
}

/// What each module imports. All do so in `use crate::…`, by the item's own path.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let modules = modules();
    let owner = |path: String| {
        let path = format!("{path}::");
        let owner = modules.keys().rfind(|module| path.starts_with(&format!("{module}::")));
        assert!(owner.is_some() || path == "::", "{path} is imported through the crate's root");
        owner.cloned()
    };
    let imports = modules.iter().map(|(module, code)| {
        let others = code.replace("use crate::", "").replace("$crate::", "");
        assert!(!others.contains("crate::") && !others.contains("super::"), "{module}");
        let paths = code.split("use crate::").skip(1).flat_map(expand);
        let items = paths.filter(|path| !path.ends_with("::"));
        (module.clone(), items.filter_map(owner).collect())
    });
    imports.collect()
}

#[test]
fn each_folder_imports_only_from_those_below() {
    let order = declared(&read("src/lib.rs"));
    let level = |module: &str| order.iter().position(|it| Some(&**it) == module.split("::").next());
    for (module, imported) in imports() {
        for imported in imported {
            assert!(level(&imported) <= level(&module), "{module} imports {imported}");
        }
    }
}

#[test]
fn no_imports_form_a_circle() {
    let mut left = imports();
    while let Some(leaf) = left.keys().find(|it| left[*it].iter().all(|it| !left.contains_key(it)))
    {
        left.remove(&leaf.clone());
    }
    assert!(left.is_empty(), "these are in a circle, or import one: {:?}", left.keys());
}

#[test]
fn only_carriers_and_the_poll_set_know_of_sockets_and_epoll() {
    for (module, code) in modules() {
        let may =
            ["carrier::", "os::", "progress::poll_set"].iter().any(|it| module.starts_with(it));
        let names = ["socket2", "rustix::net", "TcpStream", "epoll::", "AsRawFd"];
        assert!(may || !names.iter().any(|name| code.contains(name)), "{module}");
    }
}

#[test]
fn the_docs_give_the_lock_order() {
    let (code, docs) = (read("src/lock_order.rs"), read("../docs/architecture.md"));
    let ranks = code.split_once("\nranks! {").unwrap().1.lines().take_while(|line| *line != "}");
    let ranks: Vec<_> = ranks.filter_map(|line| line.trim().strip_suffix(',')).collect();
    let section = docs.split_once("\n## Lock order\n").unwrap().1.split("\n## ").next().unwrap();
    let cells = section.lines().filter_map(|row| row.strip_prefix("| ")?.split(" |").next());
    let listed: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert_eq!(listed, ranks);
}
