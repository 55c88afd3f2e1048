//! Running one test again in a process of its own.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{self, Command, Stdio},
};

use crate::PATIENCE;

const ARGUMENT: &str = "IWARP_TEST_CHILD";

/// What the parent passed, if this process is a [`Child`].
pub fn argument() -> Option<String> {
    env::var(ARGUMENT).ok()
}

/// This test binary, running one test. It is killed when dropped.
#[derive(Debug)]
pub struct Child {
    process: process::Child,
    errors: BufReader<UnixStream>,
}

impl Child {
    /// Starts the test with the full name `test`, which finds its role through [`argument`].
    pub fn spawn(test: &str, argument: impl ToString) -> Self {
        // Unlike a pipe, a socket can be read with a timeout.
        let (errors, stderr) = UnixStream::pair().unwrap();
        errors.set_read_timeout(Some(PATIENCE)).unwrap();
        let process = Command::new(env::current_exe().unwrap())
            .args([test, "--exact", "--nocapture", "--include-ignored"])
            .env(ARGUMENT, argument.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(OwnedFd::from(stderr))
            .spawn()
            .unwrap();
        Self { errors: BufReader::new(errors), process }
    }

    /// Sends an empty line to its standard input.
    pub fn prompt(&mut self) {
        writeln!(self.process.stdin.as_ref().unwrap()).unwrap();
    }

    /// The next line of its standard error that is not empty.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut lines = (&mut self.errors).lines().map(Result::unwrap);
        lines.find(|line| !line.is_empty()).expect("the child has ended without a word")
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    /// Waits for it to succeed.
    #[track_caller]
    pub fn join(mut self) {
        let errors = std::io::read_to_string(&mut self.errors).unwrap();
        assert!(self.process.wait().unwrap().success(), "{errors}");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
