//! Locking without poisoning: no critical section here leaves its data half changed.

use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value whose changes threads can wait for.
#[derive(Debug, Default)]
pub(crate) struct Watched<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Watched<T> {
    pub(crate) fn get<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&lock(&self.value))
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut T)) {
        change(&mut lock(&self.value));
        self.changed.notify_all();
    }

    /// Waits until `check` finds something.
    pub(crate) fn wait_for<R>(&self, check: impl Fn(&T) -> Option<R>) -> R {
        let mut value = lock(&self.value);
        loop {
            if let Some(found) = check(&value) {
                return found;
            }
            value = self.changed.wait(value).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Waits until `is_ready` holds, and returns whether that was before the `deadline`.
    pub(crate) fn wait_until(&self, deadline: Instant, is_ready: impl Fn(&T) -> bool) -> bool {
        let wait = deadline.saturating_duration_since(Instant::now());
        let woken = self.changed.wait_timeout_while(lock(&self.value), wait, |it| !is_ready(it));
        !woken.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}
