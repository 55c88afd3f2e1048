//! Capping and measuring what a process uses.

use std::{
    env, fs,
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

use iwarp_tests::{
    PATIENCE,
    child::{self, Child},
};
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    time::{ClockId, clock_gettime},
};

use crate::support::BRIEF;

const MAX_MEMORY: u64 = 1 << 30;
/// Descriptors for all but a test's connections.
const SPARE_DESCRIPTORS: u64 = 64;

/// Runs `body`, the test with the full name `test`, in a process of its own that has little
/// memory and time.
#[track_caller]
pub fn capped(test: &str, body: impl FnOnce()) {
    if child::argument().is_none() {
        let mut child = Child::spawn(test, "");
        assert_eq!(child.line(), "capped");
        return child.join();
    }
    set_limit(Resource::Data, Some(MAX_MEMORY));
    set_limit(Resource::Cpu, Some(PATIENCE.as_secs()));
    set_limit(Resource::Nofile, None);
    eprintln!("capped");
    body();
}

/// Sets the soft limit, to no more than the hard one.
pub fn set_limit(resource: Resource, limit: Option<u64>) {
    let maximum = getrlimit(resource).maximum;
    let current = limit.into_iter().chain(maximum).min();
    setrlimit(resource, Rlimit { current, maximum }).unwrap();
}

/// `wanted`, or as many as the hard limit allows if each takes `each` descriptors.
pub fn affordable(wanted: u64, each: u64) -> usize {
    let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let count = wanted.min((limit - SPARE_DESCRIPTORS) / each);
    if count < wanted && child::argument().is_none() {
        let needed = wanted * each + SPARE_DESCRIPTORS;
        let warning = format!("`ulimit -Hn` is below {needed}: trying {count}, not {wanted}");
        assert!(!env::var("CI").is_ok_and(|it| it == "true"), "{warning}");
        // The harness would swallow `eprintln!`.
        let mut stderr = io::stderr();
        writeln!(stderr, "WARNING: {warning}").unwrap();
    }
    count as usize
}

/// How many descriptors are open.
pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count() - 1
}

pub fn threads() -> usize {
    status("Threads:")
}

/// The bytes of heap and stack that are in memory.
pub fn memory() -> usize {
    status("RssAnon:") << 10
}

fn status(name: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status.split_whitespace().skip_while(|word| *word != name);
    words.nth(1).unwrap().parse().unwrap()
}

pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

/// Waits for what no event announces.
#[track_caller]
pub fn eventually(mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE / 2, "it never came to pass");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Waits until the process uses next to no CPU. A loaded machine only makes this check milder.
#[track_caller]
pub fn assert_comes_to_rest() {
    eventually(|| {
        let before = cpu_time();
        thread::sleep(BRIEF);
        cpu_time() - before < BRIEF / 20
    });
}
