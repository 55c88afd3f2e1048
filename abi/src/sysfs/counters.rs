//! The port's counters. All of a user's processes that see the same device add to the same files.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::FileExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use iwarp_rnic::Counts;

use super::{files::port_folder, tree};
use crate::process;

pub(super) struct Counter {
    pub(super) file: &'static str,
    of: fn(&Counts) -> u64,
}

const SENT: &str = "hw_counters/sent_bytes";
const RECEIVED: &str = "hw_counters/rcvd_bytes";

pub(super) const COUNTERS: [Counter; 6] = [
    Counter { file: SENT, of: |it| it.sent.bytes },
    Counter { file: RECEIVED, of: |it| it.received.bytes },
    Counter { file: "counters/port_xmit_packets", of: |it| it.sent.messages },
    Counter { file: "counters/port_rcv_packets", of: |it| it.received.messages },
    Counter { file: "counters/port_rcv_errors", of: |it| it.invalid },
    Counter { file: "hw_counters/out_of_buffer", of: |it| it.unreceived },
];
/// InfiniBand counts data in words of four bytes.
pub(super) const DERIVED: [(&str, &str); 2] =
    [(SENT, "counters/port_xmit_data"), (RECEIVED, "counters/port_rcv_data")];
/// What monitors read, and cannot happen here.
pub(super) const ZERO: [&str; 5] =
    ["link_downed", "link_error_recovery", "port_xmit_discards", "port_xmit_wait", "symbol_error"];

/// Another process has the lock for microseconds, unless it is stopped. That must not stop this one.
const PATIENCE: Duration = Duration::from_millis(2);

/// Returns false if it is to be tried again later.
pub(crate) fn add_counts(counts: &Counts) -> bool {
    let (Ok(root), Ok(personality)) = (tree::root(), process::personality()) else { return true };
    add(&root.join(port_folder(&personality.name)), counts).unwrap_or_else(|error| {
        tracing::info!("the counters in sysfs have missed some traffic: {error}");
        true
    })
}

fn add(port: &Path, counts: &Counts) -> io::Result<bool> {
    let (lock, started) = (File::open(port)?, Instant::now());
    while let Err(refusal) = lock.try_lock() {
        match refusal {
            TryLockError::Error(error) => return Err(error),
            TryLockError::WouldBlock if started.elapsed() > PATIENCE => return Ok(false),
            TryLockError::WouldBlock => thread::yield_now(),
        }
    }
    let added =
        COUNTERS.iter().try_for_each(|counter| add_to(port, counter.file, (counter.of)(counts)));
    // A child that was forked meanwhile shares the descriptor.
    lock.unlock().and(added).map(|()| true)
}

fn add_to(port: &Path, name: &str, more: u64) -> io::Result<()> {
    if more == 0 {
        return Ok(());
    }
    // Whatever else a program has written there resets the counter.
    let sum = more.saturating_add(fs::read_to_string(port.join(name))?.trim().parse().unwrap_or(0));
    let derived = DERIVED.iter().filter(|it| it.0 == name).map(|it| (it.1, sum / 4));
    derived.chain([(name, sum)]).try_for_each(|(name, number)| {
        // It is not emptied first, so that a reader always finds a number.
        let (file, line) =
            (File::options().write(true).open(port.join(name))?, format!("{number}\n"));
        file.write_all_at(line.as_bytes(), 0).and(file.set_len(line.len() as u64))
    })
}
