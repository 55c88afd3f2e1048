//! Blocking on an event descriptor as a `read` of the kernel's would.

use std::{
    collections::HashMap,
    ffi::{c_int, c_void},
    io,
    sync::{Arc, OnceLock, Weak},
};

use iwarp_rnic::{lock_order, sync::Mutex};

use crate::{
    call::{Errno, INVALID, Result, guard},
    process::PerProcess,
};

unsafe extern "C-unwind" {
    // Declared here because `pthread_cancel` unwinds out of them.
    fn read(descriptor: c_int, buffer: *mut c_void, len: usize) -> isize;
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
        let mut count = 0u64;
        // SAFETY: the buffer holds the bytes asked for.
        if unsafe { read(descriptor, (&raw mut count).cast(), size_of_val(&count)) } < 0 {
            let is_closed = io::Error::last_os_error().raw_os_error() == Some(libc::EBADF);
            return if is_closed { pause() } else { -1 };
        }
    }
}

/// This process's channels of one kind by address, with an empty entry for a destroyed one. An
/// event thread may wake, or make its next call, just after another thread has destroyed its
/// channel, as in rping, and must not touch that memory.
pub(crate) struct Directory<T>(PerProcess<Mutex<lock_order::Leaf, HashMap<usize, Weak<T>>>>);

impl<T: Send + Sync + 'static> Directory<T> {
    pub(crate) const fn new() -> Self {
        Self(PerProcess::new())
    }

    /// Makes an attempt on the channel that the program knows as `handle`.
    pub(crate) fn attempt<H>(
        &self,
        handle: *mut H,
        attempt: impl FnOnce(&Arc<T>) -> Result<Attempt>,
    ) -> Result<Attempt> {
        let found = self.0.get().lock().get(&handle.addr()).map(Weak::upgrade);
        match found {
            Some(Some(channel)) => attempt(&channel),
            Some(None) => Ok(Attempt::Destroyed),
            None if handle.is_null() => Err(INVALID),
            None => Err(Errno(libc::EBADF)),
        }
    }
}

/// A channel's entry in its [`Directory`], for as long as it lives.
pub(crate) struct Listing<T: Send + Sync + 'static>(OnceLock<(&'static Directory<T>, usize)>);

impl<T: Send + Sync + 'static> Listing<T> {
    pub(crate) fn new() -> Self {
        Self(OnceLock::new())
    }

    pub(crate) fn enter<H>(
        &self,
        directory: &'static Directory<T>,
        handle: *mut H,
        channel: &Arc<T>,
    ) {
        let _ = self.0.set((directory, handle.addr()));
        directory.0.get().lock().insert(handle.addr(), Arc::downgrade(channel));
    }
}

impl<T: Send + Sync + 'static> Drop for Listing<T> {
    fn drop(&mut self) {
        if let Some((directory, address)) = self.0.get() {
            directory.0.get().lock().insert(*address, Weak::new());
        }
    }
}
