//! The variables that are no connection options.

use std::path::Path;

use crate::support::{User, stderr, stdout};

#[test]
fn iwarp_device_chooses_the_device() {
    let user = User::new();
    stdout(user.iwarp("ping --count 1").env("IWARP_DEVICE", "iwarp0"));
    for command in ["ping", "perf"] {
        let refusal = stderr(user.iwarp(command).env("IWARP_DEVICE", "none0"), 1);
        assert!(refusal.contains("none0"), "{command}: {refusal}");
    }
}

#[test]
fn iwarp_lib_dir_names_the_libraries_folder() {
    let user = User::new();
    let folder = stdout(user.iwarp("run printenv LD_LIBRARY_PATH").env("IWARP_LIB_DIR", "chosen"));
    assert_eq!(Path::new(folder.trim_end()), user.path("chosen").canonicalize().unwrap());
}

#[test]
fn iwarp_gid_address_chooses_the_gid() {
    let user = User::with_probe();
    for (address, gid) in [("127.0.0.9", "::ffff:127.0.0.9"), ("::1", "::1")] {
        let found = stdout(user.iwarp("run ./probe").env("IWARP_GID_ADDRESS", address));
        assert_eq!(found.trim_end(), gid);
    }
}

#[test]
fn iwarp_log_filters_the_log() {
    let user = User::with_probe();
    for (filter, level) in [("debug", "DEBUG"), ("iwarp_cm=trace", "TRACE")] {
        let log = stderr(user.iwarp("ping --count 1").env("IWARP_LOG", filter), 0);
        assert!(log.contains(level), "{filter}: {log}");
    }
    // The C libraries log a wrong value as an error.
    for (filter, is_silent) in [("error", false), ("off", true)] {
        let mut probe = user.iwarp("run env IWARP_CRC=nonsense ./probe");
        let log = stderr(probe.env("IWARP_LOG", filter), 1);
        assert_eq!(log.is_empty(), is_silent, "{filter}: {log}");
    }
}
