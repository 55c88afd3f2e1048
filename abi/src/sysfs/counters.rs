//! The port's counters. All of a user's processes that see the same device add to the same files.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::Path,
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

pub(crate) fn add_counts(counts: Counts) {
    if let (Ok(root), Ok(personality)) = (tree::root(), process::personality())
        && let Err(error) = add(&root.join(port_folder(&personality.name)), &counts)
    {
        tracing::info!("the counters in sysfs have missed some traffic: {error}");
    }
}

fn add(port: &Path, counts: &Counts) -> io::Result<()> {
    let lock = File::open(port)?;
    lock.lock()?;
    // A number never gets shorter, so a reader finds no empty file.
    let write = |file, number: u64| {
        File::options()
            .write(true)
            .open(port.join(file))?
            .write_all_at(format!("{number}\n").as_bytes(), 0)
    };
    for Counter { file, of } in COUNTERS.iter().filter(|counter| (counter.of)(counts) > 0) {
        let before: u64 =
            fs::read_to_string(port.join(file))?.trim().parse().map_err(io::Error::other)?;
        let sum = before.saturating_add(of(counts));
        write(*file, sum)?;
        DERIVED.iter().filter(|it| it.0 == *file).try_for_each(|it| write(it.1, sum / 4))?;
    }
    // A child that was forked meanwhile shares the descriptor.
    lock.unlock()
}
