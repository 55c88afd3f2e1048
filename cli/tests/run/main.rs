//! `iwarp run`, with no RDMA program installed.

use std::{
    env,
    fs::{self, Permissions},
    io::{BufRead, BufReader},
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const PROBE: &str = include_str!("probe.c");
const PROBED: &str = "1 iwarp0 RDMA_CM_EVENT_ESTABLISHED UNKNOWN EVENT\n";

/// A user who has never run iwarp.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        set_mode(home.0.path(), 0o700);
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_iwarp"));
        command.arg("run").args(arguments).current_dir(&self.0);
        command.env_clear().env("PATH", env::var_os("PATH").unwrap());
        command.env("HOME", self.0.path()).env("TMPDIR", self.0.path());
        command
    }

    fn compile(&self, name: &str, source: &str, flags: &[&str]) {
        fs::write(self.path("source.c"), source).unwrap();
        let mut cc = Command::new("cc");
        finish(cc.current_dir(&self.0).args(["source.c", "-o", name]).args(flags), 0);
    }

    fn with_probe() -> Self {
        let home = Self::new();
        home.compile("probe", PROBE, &["-ldl"]);
        home
    }

    /// The folder that a program would be given, and what iwarp said.
    fn libraries(&self) -> (PathBuf, String) {
        let (folder, notes) = finish(&mut self.run(&["printenv", "LD_LIBRARY_PATH"]), 0);
        (folder.trim_end().into(), notes)
    }
}

/// Returns standard output and standard error.
#[track_caller]
fn finish(command: &mut Command, status: i32) -> (String, String) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// The names that a library defines, each followed by its version.
fn symbols(library: &Path) -> Vec<String> {
    let (listing, _) = finish(Command::new("nm").args(["-D", "--defined-only"]).arg(library), 0);
    let named = listing.lines().filter(|line| !line.contains(" A "));
    let parts = named.flat_map(|line| line.rsplit(' ').next().unwrap().split('@'));
    parts.filter(|part| !part.is_empty()).map(String::from).collect()
}

#[test]
fn every_library_name_leads_to_the_device_and_unsupported_calls_say_so() {
    let home = Home::with_probe();
    for library in ["libibverbs.so.1", "libibverbs.so", "librdmacm.so.1", "librdmacm.so"] {
        let (found, log) = finish(&mut home.run(&["./probe", library]), 0);
        assert_eq!(found, PROBED);
        assert!(log.contains("does not support ibv_create_ah"), "{log}");
    }
}

#[test]
fn children_inherit_the_device() {
    let home = Home::with_probe();
    let script = "probe=$PWD/probe; cd /; $probe libibverbs.so.1; exit $?";
    assert_eq!(finish(&mut home.run(&["sh", "-c", script]), 0).0, PROBED);
}

#[test]
fn a_library_in_the_programs_rpath_is_overridden() {
    let home = Home::new();
    home.compile("libibverbs.so.1", "", &["-shared", "-Wl,-soname,libibverbs.so.1"]);
    home.compile("probe", PROBE, &["-ldl", "-Wl,--disable-new-dtags,-rpath,$ORIGIN"]);
    assert_eq!(finish(&mut home.run(&["./probe", "libibverbs.so.1"]), 0).0, PROBED);
}

#[test]
fn printed_variables_work_without_the_launcher() {
    let home = Home::with_probe();
    let (printed, _) = finish(&mut home.run(&["--print-env", "--lib-dir=lib", "--crc=off"]), 0);
    assert!(printed.contains("\nIWARP_CRC=off\n"), "{printed}");
    let variables = printed.lines().map(|line| line.split_once('=').unwrap());
    let mut probe = Command::new(home.path("probe"));
    assert_eq!(finish(probe.arg("libibverbs.so.1").envs(variables), 0).0, PROBED);
}

#[test]
fn arguments_options_and_status_pass_through() {
    let home = Home::new();
    let script = r#"printf '%s|' "$IWARP_MPA_REV" "$@"; exit 7"#;
    let mut command = home.run(&["--mpa-rev=1", "sh", "-c", script, "sh", "a b", "", "--crc"]);
    assert_eq!(finish(&mut command, 7), ("1|a b||--crc|".into(), String::new()));
    assert!(finish(&mut home.run(&["--crc=maybe", "true"]), 2).1.contains("on|off"));
    assert!(finish(&mut home.run(&["./absent"]), 127).1.contains("cannot run ./absent"));
    finish(&mut home.run(&["/"]), 126);
    finish(&mut home.run(&[]), 2);
}

#[test]
fn an_empty_variable_names_no_folder() {
    let home = Home::new();
    let mut command = home.run(&["printenv", "LD_LIBRARY_PATH"]);
    let (folder, _) = finish(command.env("IWARP_LIB_DIR", ""), 0);
    assert_eq!(Path::new(folder.trim_end()), home.libraries().0);
}

#[test]
fn a_nested_run_keeps_other_libraries_and_repeats_none() {
    let home = Home::new();
    let preloaded = |arguments| finish(home.run(arguments).env("LD_PRELOAD", "libm.so.6"), 0).0;
    let once = preloaded(&["printenv", "LD_PRELOAD"]);
    assert!(once.starts_with("libm.so.6:/"), "{once}");
    assert_eq!(preloaded(&[env!("CARGO_BIN_EXE_iwarp"), "run", "printenv", "LD_PRELOAD"]), once);
}

#[test]
fn signals_reach_the_program() {
    let home = Home::new();
    let mut command = home.run(&["sh", "-c", "echo ready; read line"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn several_unpack_at_once_and_damage_is_repaired() {
    let home = Home::with_probe();
    let probe = || finish(&mut home.run(&["./probe", "libibverbs.so.1"]), 0).0;
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(probe(), PROBED));
        }
    });
    let (folder, _) = home.libraries();
    // The libraries and ThreadSanitizer's suppressions, and no temporary file.
    assert_eq!(fs::read_dir(&folder).unwrap().count(), iwarp_abi::LIBRARIES.len() + 1);
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    fs::write(folder.join("libibverbs.so.1"), "damaged").unwrap();
    assert_eq!(probe(), PROBED);
}

#[test]
fn a_folder_that_others_can_write_is_refused() {
    let home = Home::new();
    fs::create_dir(home.path("open")).unwrap();
    for (mode, folder) in [(0o777, "open"), (0o770, "open"), (0o1777, "open"), (0o777, "open/in")] {
        set_mode(&home.path("open"), mode);
        let (_, error) = finish(&mut home.run(&["--lib-dir", folder, "true"]), 1);
        assert!(error.contains("another user can write"), "{error}");
        assert_eq!(fs::read_dir(home.path("open")).unwrap().count(), 0);
    }
    let (first, _) = home.libraries();
    set_mode(&first, 0o777);
    let (second, note) = home.libraries();
    assert!(second != first && note.contains("another user can write"), "{note}");
    set_mode(&second, 0o777);
    assert!(finish(&mut home.run(&["true"]), 1).1.contains("--lib-dir"));
}

#[test]
fn static_and_setuid_programs_are_pointed_out() {
    let home = Home::new();
    let source = "int main(void) { return 3; }";
    home.compile("static", source, &["-static"]);
    assert!(finish(&mut home.run(&["./static"]), 3).1.contains("is statically linked"));
    home.compile("dynamic", source, &[]);
    assert_eq!(finish(&mut home.run(&["./dynamic"]), 3).1, "");
    set_mode(&home.path("dynamic"), 0o4700);
    let mut by_name = home.run(&["dynamic"]);
    assert!(finish(by_name.env("PATH", home.0.path()), 3).1.contains("is setuid"));
}

#[test]
fn only_versioned_names_of_rdma_core_are_exported() {
    let home = Home::new();
    for pair in symbols(&home.libraries().0.join("libibverbs.so.1")).chunks(2) {
        assert!(pair[1].starts_with("IBVERBS_") || pair[1].starts_with("RDMACM_"), "{pair:?}");
    }
}

#[test]
fn every_symbol_of_the_systems_libraries_exists() {
    let home = Home::with_probe();
    for library in ["libibverbs.so.1", "librdmacm.so.1"] {
        let (path, _) = finish(Command::new("cc").arg(format!("-print-file-name={library}")), 0);
        let path = Path::new(path.trim_end());
        if !path.is_absolute() {
            eprintln!("CANNOT RUN: {library} is not installed");
            assert_ne!(env::var("CI").as_deref(), Ok("true"));
            continue;
        }
        assert_eq!(finish(home.run(&["./probe", library]).args(symbols(path)), 0).0, "");
    }
}

#[test]
fn faults_add_up_and_strict_takes_no_value() {
    let home = Home::new();
    let options = "--fault reset --fault stall:for=1.5 --control OFF --strict";
    let line = format!("{options} printenv IWARP_FAULT IWARP_CONTROL IWARP_STRICT");
    let mut command = home.run(&line.split(' ').collect::<Vec<_>>());
    let (values, _) = finish(command.env("IWARP_FAULT", "reject;"), 0);
    assert_eq!(values, "reject;reset;stall:for=1500ms\nfalse\non\n");
}
