//! The commands, and their own options. `settings` has the connection options.

use crate::support::{User, stdout};

const ENDS: &[&str] = &[
    "127.0.0.1:7174",
    "[::1]:7174",
    "localhost:7174",
    "--listen 127.0.0.1:7174 --connections 1",
    "--device iwarp0",
    "--json",
];
const PING: &[&str] = &["--count 1", "-c 1", "--size 64K", "-s 1GiB"];
const PERF: &[&str] = &[
    "--size 64,4K",
    "-s 1M",
    "--op send,write,read",
    "--op Send --op READ",
    "--measure latency,bandwidth",
    "--rounds 1",
    "--time 100ms",
];
const CHECK: &[&str] = &[
    "127.0.0.1:7174",
    "--listen 127.0.0.1:7174",
    "--gate",
    "--violations",
    "--case setup --case data",
    "--timeout 5s",
    "--restart 30s",
    "--hold 1s",
    "--json",
    "--junit report.xml",
];
const RUN: &[&str] = &["--print-env", "--lib-dir lib"];

/// Arguments are parsed from the left, so a final `--help` succeeds only if the rest is accepted,
/// and nothing is run. Unlike a search of the help text, this allows for hidden aliases.
#[track_caller]
pub fn assert_accepts(user: &User, line: &str) {
    let help = stdout(user.iwarp(line).arg("--help"));
    assert!(help.contains("Usage:"), "{line}: {help}");
}

#[test]
fn each_command_accepts_its_options() {
    let user = User::new();
    for (command, options) in [
        ("ping", [ENDS, PING].concat()),
        ("perf", [ENDS, PERF].concat()),
        ("check", CHECK.into()),
        ("run", RUN.into()),
        ("devices", vec!["--json"]),
    ] {
        for option in options {
            assert_accepts(&user, &format!("{command} {option}"));
        }
    }
}

#[test]
fn each_shell_has_completions() {
    let user = User::new();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        assert!(stdout(user.iwarp("completions").arg(shell)).contains("mpa-rev"), "{shell}");
    }
}

#[test]
fn help_and_version_have_each_spelling() {
    let user = User::new();
    for line in ["help", "help ping", "--help", "-h", "ping -h"] {
        assert!(stdout(&mut user.iwarp(line)).contains("Usage:"), "{line}");
    }
    for line in ["--version", "-V"] {
        assert!(stdout(&mut user.iwarp(line)).starts_with("iwarp "), "{line}");
    }
}
