//! Running the command, and reading the lists.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Output},
};

use tempfile::TempDir;

/// A user with an empty home and no variables.
pub struct User(TempDir);

impl User {
    pub fn new() -> Self {
        let home = TempDir::new().unwrap();
        fs::set_permissions(&home, fs::Permissions::from_mode(0o700)).unwrap();
        Self(home)
    }

    /// One who has compiled `probe.c` to `./probe`.
    pub fn with_probe() -> Self {
        let user = Self::new();
        fs::write(user.path("probe.c"), include_str!("probe.c")).unwrap();
        stdout(Command::new("cc").current_dir(&user.0).args(["probe.c", "-o", "probe", "-ldl"]));
        user
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn iwarp(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_iwarp"));
        command.args(line.split_whitespace()).current_dir(&self.0);
        command.env_clear().env("PATH", env::var_os("PATH").unwrap()).env("HOME", self.0.path());
        command
    }
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    String::from_utf8(finish(command, 0).stdout).unwrap()
}

/// The standard error of a command that must exit with `status`.
#[track_caller]
pub fn stderr(command: &mut Command, status: i32) -> String {
    String::from_utf8(finish(command, status).stderr).unwrap()
}

#[track_caller]
fn finish(command: &mut Command, status: i32) -> Output {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{errors}");
    output
}

/// Each `[heading]` of a list, with the lines under it.
pub fn sections(list: &str) -> Vec<(&str, Vec<&str>)> {
    let mut sections: Vec<(_, Vec<_>)> = Vec::new();
    for line in list.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(heading) => sections.push((heading, Vec::new())),
            None => sections.last_mut().expect("a line before any heading").1.push(line),
        }
    }
    assert!(!sections.is_empty(), "the list is empty");
    sections
}
