//! A mutex without poisoning: after a panic in one connection the others still have to be served.

/// Code that `tests/model` checks takes its atomics from here, where it gets loom's instead.
pub(crate) use std::sync::atomic;
use std::{
    sync::{self, MutexGuard, PoisonError, TryLockError},
    thread,
    time::{Duration, Instant},
};

/// Like [`std::sync::Mutex`], but a panic leaves it usable.
#[derive(Debug, Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    /// An unlocked one.
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    /// Waits until it is free, and takes it.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes it, unless it stays held for so long. The holder may be the calling thread.
    pub(crate) fn lock_within(&self, patience: Duration) -> Option<MutexGuard<'_, T>> {
        let started = Instant::now();
        loop {
            match self.try_lock() {
                None if started.elapsed() < patience => thread::sleep(Duration::from_micros(100)),
                outcome => return outcome,
            }
        }
    }

    /// Takes it, if it is free.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}
