//! Blocking on an event descriptor as a `read` of the kernel's would.

use std::{
    ffi::{c_int, c_void},
    io,
};

use crate::call::{Result, guard};

unsafe extern "C-unwind" {
    // Declared here because `pthread_cancel` unwinds out of them.
    fn recv(socket: c_int, buffer: *mut c_void, len: usize, flags: c_int) -> isize;
    safe fn pause() -> c_int;
}

/// What an attempt to take an event came to.
pub(crate) enum Attempt {
    Taken,
    /// There is none; this descriptor becomes readable when there is.
    WaitFor(c_int),
    /// There will be none, for another thread has destroyed the channel.
    Destroyed,
}

/// Repeats `attempt` until it takes an event. Returns 0, or -1 with `errno` set, which is `EAGAIN`
/// under `O_NONBLOCK` and `EINTR` after a signal.
///
/// Closing a descriptor does not wake its reader. Programs rely on that: they destroy a channel
/// while a thread waits on it, and would take an error for a failure. So that thread sleeps on.
///
/// A thread may be cancelled in here, so neither this nor its callers hold anything to drop.
pub(crate) fn for_event(attempt: impl Fn() -> Result<Attempt> + Copy) -> c_int {
    loop {
        let descriptor = match guard(attempt) {
            Ok(Attempt::Taken) => return 0,
            Ok(Attempt::WaitFor(descriptor)) => descriptor,
            Ok(Attempt::Destroyed) => return pause(),
            Err(_) => return -1,
        };
        let mut byte = 0u8;
        // SAFETY: the buffer holds the one byte asked for.
        match unsafe { recv(descriptor, (&raw mut byte).cast(), 1, libc::MSG_PEEK) } {
            1 => {}
            0 => return pause(),
            _ if io::Error::last_os_error().raw_os_error() == Some(libc::EBADF) => return pause(),
            _ => return -1,
        }
    }
}
