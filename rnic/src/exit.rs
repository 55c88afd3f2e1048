//! Ending the connections when the process exits, so that what was sent still arrives.
//!
//! `exit` may be called by a signal handler that has interrupted a call of ours, or `malloc`. So the
//! exiting thread allocates nothing, and waits for no lock without a limit. It leaves the work to
//! the background thread, and does the least that is needed itself if that one gets stuck.

use std::{
    sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering},
    thread,
    time::{Duration, Instant},
};

use rustix::{net::Shutdown, thread::futex};

use crate::{
    engine,
    os::{descriptor::Frozen, tcp},
};

/// How often sockets that delay the exit are looked at.
pub(crate) const PERIOD: Duration = Duration::from_millis(50);
/// A background thread that shows no progress for this long is waiting for a lock.
const STUCK: Duration = Duration::from_millis(250);
const FINISHED: u32 = u32::MAX;

/// What the exiting thread and the background thread tell each other.
#[derive(Debug, Default)]
pub(crate) struct Exit {
    has_begun: AtomicBool,
    /// Counts the background thread's steps, and ends as [`FINISHED`].
    progress: AtomicU32,
}

/// The longest linger of any connection, in milliseconds.
static LINGER: AtomicU64 = AtomicU64::new(0);

pub(crate) fn allow_for(linger: Duration) {
    LINGER.fetch_max(linger.as_millis().try_into().unwrap_or(u64::MAX), Ordering::Relaxed);
}

impl Exit {
    pub(crate) fn begin(&self) {
        self.has_begun.store(true, Ordering::SeqCst);
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::SeqCst)
    }

    pub(crate) fn step(&self) {
        self.progress.update(Ordering::Relaxed, Ordering::Relaxed, |steps| steps.saturating_add(1));
    }

    pub(crate) fn finish(&self) {
        self.progress.store(FINISHED, Ordering::Release);
        let _ = futex::wake(&self.progress, futex::Flags::PRIVATE, u32::MAX >> 1);
    }

    /// Returns whether the background thread has finished.
    fn wait(&self) -> bool {
        let (mut seen, mut since) = (0, Instant::now());
        let period = PERIOD.try_into().ok();
        while since.elapsed() < STUCK {
            let _ = futex::wait(&self.progress, futex::Flags::PRIVATE, seen, period.as_ref());
            match self.progress.load(Ordering::Acquire) {
                FINISHED => return true,
                steps if steps != seen => (seen, since) = (steps, Instant::now()),
                _ => {}
            }
        }
        false
    }
}

pub(crate) fn wind_down() {
    let Some(current) = engine::CURRENT.lock_within(STUCK).map(|current| *current) else {
        return flush_sockets();
    };
    if current.filter(|engine| engine.is_ours()).is_some_and(|it| !it.begin_exit().wait()) {
        flush_sockets();
    }
}

/// Waits until the peers have what the kernel has taken. The reset that follows when a socket is
/// closed with input unread can then do no harm.
fn flush_sockets() {
    let Some(descriptors) = Frozen::within(STUCK) else { return };
    let (started, linger) = (Instant::now(), Duration::from_millis(LINGER.load(Ordering::Relaxed)));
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
