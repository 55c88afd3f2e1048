//! The connection options, each of which is a flag, a variable and a field of `Config`.

use std::{env, path::Path, process::Command, time::Duration};

use iwarp::{Config, Established, Revision, Rtr, RtrSet};

use crate::{
    options::assert_accepts,
    support::{User, stderr, stdout},
};

/// A flag's name, a value, and what that does to the default configuration.
type Setting = (&'static str, &'static str, fn(&mut Config));

/// Every option, and between them every spelling of a switch, time and size.
const SETTINGS: &[Setting] = &[
    ("crc", "off", |it| it.crc = false),
    ("crc", "0", |it| it.crc = false),
    ("crc", "false", |it| it.crc = false),
    ("crc", "No", |it| it.crc = false),
    ("markers", "ON", |it| it.markers = true),
    ("markers", "1", |it| it.markers = true),
    ("large-frames", "true", |it| it.large_frames = true),
    ("large-frames", "yes", |it| it.large_frames = true),
    ("mpa-rev", "1", |it| it.revision = Revision::One),
    ("mpa-rev", "2", |it| it.revision = Revision::Two),
    ("rtr", "none", |it| it.rtr = RtrSet::NONE),
    ("rtr", "write", |it| it.rtr = Rtr::Write.into()),
    ("rtr", "Send,read", |it| it.rtr = RtrSet::from_iter([Rtr::Send, Rtr::Read])),
    ("established", "reply", |it| it.established = Established::Reply),
    ("established", "first-frame", |it| it.established = Established::FirstFrame),
    ("established", "FIRST_FRAME", |it| it.established = Established::FirstFrame),
    ("handshake-timeout", "250ms", |it| it.timeouts.handshake = Duration::from_millis(250)),
    ("frame-timeout", "1.5", |it| it.timeouts.frame = Duration::from_millis(1500)),
    ("receive-timeout", "0", |it| it.timeouts.no_receive = Duration::ZERO),
    ("receive-timeout", "7s", |it| it.timeouts.no_receive = Duration::from_secs(7)),
    ("linger", "2min", |it| it.timeouts.linger = Duration::from_mins(2)),
    ("linger", "3m", |it| it.timeouts.linger = Duration::from_mins(3)),
    ("dead-peer-timeout", "1h", |it| it.timeouts.dead_peer = Duration::from_hours(1)),
    ("hold-limit", "4096", |it| it.hold_limit = 4096),
    ("hold-limit", "512B", |it| it.hold_limit = 512),
    ("hold-limit", "64K", |it| it.hold_limit = 64 << 10),
    ("hold-limit", "1MiB", |it| it.hold_limit = 1 << 20),
    ("hold-limit", "1gb", |it| it.hold_limit = 1 << 30),
    ("backlog", "7", |it| it.backlog = 7),
];
/// Apart from the rest, since any text names a file, and the commands create it.
const PCAP: Setting = ("pcap", "/a.pcap", |it| it.pcap = Some(Path::new("/a.pcap").into()));

fn variable(flag: &str) -> String {
    format!("IWARP_{}", flag.replace('-', "_").to_uppercase())
}

#[test]
fn each_variable_sets_its_field() {
    // The test runs itself, since only a new process can safely be given variables.
    const IS_CHILD: &str = "PRINT_CONFIG";
    if env::var_os(IS_CHILD).is_some() {
        return eprint!("{:?}", iwarp::config_from_env().unwrap());
    }
    for (flag, value, change) in SETTINGS.iter().chain([&PCAP]) {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["settings::each_variable_sets_its_field", "--exact", "--nocapture"]);
        child.env_clear().env(IS_CHILD, "1").env(variable(flag), value);
        let mut expected = Config::default();
        change(&mut expected);
        assert_eq!(stderr(&mut child, 0), format!("{expected:?}"), "{}={value}", variable(flag));
    }
}

#[test]
fn ping_perf_and_run_accept_each_flag() {
    let user = User::new();
    for (flag, value, _) in SETTINGS.iter().chain([&PCAP]) {
        for command in ["ping", "perf", "run"] {
            assert_accepts(&user, &format!("{command} --{flag} {value}"));
        }
    }
}

#[test]
fn run_passes_each_flag_on_as_its_variable() {
    let user = User::new();
    for (flag, value, _) in SETTINGS {
        let line = format!("run --{flag} {value} -- printenv {}", variable(flag));
        assert_eq!(stdout(&mut user.iwarp(&line)).trim_end(), *value, "{line}");
    }
}

#[test]
fn the_commands_and_the_c_libraries_read_each_variable() {
    let user = User::with_probe();
    for (flag, ..) in SETTINGS {
        let name = variable(flag);
        for command in ["ping", "perf", "run true"] {
            let refusal = stderr(user.iwarp(command).env(&name, "nonsense"), 2);
            assert!(refusal.contains(&name), "{command}: {refusal}");
        }
        let log = stderr(&mut user.iwarp(&format!("run env {name}=nonsense ./probe")), 1);
        assert!(log.contains(&name), "{log}");
    }
}

#[test]
fn pcap_records_as_a_flag_and_as_a_variable() {
    let user = User::new();
    stdout(&mut user.iwarp("ping --count 1 --size 4K --pcap flag.pcap"));
    stdout(user.iwarp("ping --count 1 --size 4K").env("IWARP_PCAP", "variable.pcap"));
    for file in ["flag.pcap", "variable.pcap"] {
        assert!(user.path(file).metadata().unwrap().len() > 8 << 10, "{file}");
    }
    let passed = stdout(&mut user.iwarp("run --pcap run.pcap -- printenv IWARP_PCAP"));
    assert_eq!(Path::new(passed.trim_end()), user.path("run.pcap").canonicalize().unwrap());
}
