//! The engine's only source of time, so that `tests/model` can put its own in place.

use std::time::Instant;

#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}

/// Nanoseconds since some moment, which take fewer instructions to get and to subtract.
#[inline]
pub(crate) fn nanos() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // rustix would look for the vDSO by itself, which crashes under Valgrind.
    // SAFETY: the call writes the one struct.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
