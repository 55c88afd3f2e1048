//! The least that an exiting process has to do for its sockets, if the worker cannot.

use std::{
    thread,
    time::{Duration, Instant},
};

use rustix::net::Shutdown;

use crate::os::{descriptor::Frozen, tcp};

/// Waits, for at most `linger`, until the peers have what the kernel has taken. The reset that
/// follows when a socket is closed with input unread can then do no harm.
pub(crate) fn flush_sockets(descriptors: &Frozen, linger: Duration) {
    let started = Instant::now();
    for descriptor in descriptors.iter() {
        let _ = rustix::net::shutdown(descriptor, Shutdown::Write);
    }
    for descriptor in descriptors.iter() {
        // The kernel keeps the count of a connection that has been reset.
        let is_waiting = || {
            rustix::net::getpeername(descriptor).is_ok()
                && tcp::unacknowledged(descriptor).is_ok_and(|count| count > 1)
        };
        while is_waiting() && started.elapsed() < linger {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
