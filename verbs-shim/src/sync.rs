//! Waiting for a change, in a thread or in a task.

use std::{
    sync::{Condvar, PoisonError},
    time::Instant,
};

use iwarp_rnic::sync::Mutex;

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

/// A value whose changes threads can wait for.
#[derive(Debug, Default)]
pub(crate) struct Watched<T> {
    value: Mutex<T>,
    changed: Condvar,
    tasks: event_listener::Event,
}

impl<T> Watched<T> {
    pub(crate) fn get<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.value.lock())
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut T)) {
        change(&mut self.value.lock());
        self.changed.notify_all();
        self.tasks.notify(usize::MAX);
    }

    /// Like [`wait_for`](Self::wait_for), for a task.
    pub(crate) async fn until<R>(&self, check: impl Fn(&T) -> Option<R>) -> R {
        until(&self.tasks, || self.get(&check)).await
    }

    /// Waits until `check` finds something.
    pub(crate) fn wait_for<R>(&self, check: impl Fn(&T) -> Option<R>) -> R {
        let mut value = self.value.lock();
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
        let woken = self.changed.wait_timeout_while(self.value.lock(), wait, |it| !is_ready(it));
        !woken.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}
