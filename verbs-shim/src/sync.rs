//! Waiting, and locking without poisoning: no critical section leaves its data half changed.

use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

/// Repeats `check` after each notification, until it finds something.
pub(crate) async fn until<R>(tasks: &event_listener::Event, check: impl Fn() -> Option<R>) -> R {
    loop {
        let notified = tasks.listen();
        if let Some(found) = check() {
            return found;
        }
        notified.await;
    }
}

#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value whose changes threads can wait for.
#[derive(Debug, Default)]
pub(crate) struct Watched<T> {
    value: Mutex<T>,
    changed: Condvar,
    tasks: event_listener::Event,
}

impl<T> Watched<T> {
    pub(crate) fn get<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&lock(&self.value))
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut T)) {
        change(&mut lock(&self.value));
        self.changed.notify_all();
        self.tasks.notify(usize::MAX);
    }

    /// Like [`wait_for`](Self::wait_for), for a task.
    pub(crate) async fn until<R>(&self, check: impl Fn(&T) -> Option<R>) -> R {
        until(&self.tasks, || self.get(&check)).await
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
