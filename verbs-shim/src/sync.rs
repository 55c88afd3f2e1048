//! Waiting for a change, in a thread or in a task.

use std::time::Instant;

use iwarp_rnic::{
    lock_order,
    sync::{Condvar, Mutex},
};

/// The tasks that wait for something.
#[derive(Debug, Default)]
pub(crate) struct Tasks(event_listener::Event);

impl Tasks {
    pub(crate) fn listen(&self) -> event_listener::EventListener {
        self.0.listen()
    }

    pub(crate) fn wake_all(&self) {
        lock_order::foreign(|| self.0.notify(usize::MAX));
    }

    /// Repeats `check` after each wake-up, until it finds something.
    pub(crate) async fn until<R>(&self, check: impl Fn() -> Option<R>) -> R {
        loop {
            let notified = self.listen();
            if let Some(found) = check() {
                return found;
            }
            notified.await;
        }
    }
}

/// A value whose changes threads can wait for.
#[derive(Debug, Default)]
pub(crate) struct Watched<T> {
    value: Mutex<lock_order::Watched, T>,
    changed: Condvar,
}

impl<T> Watched<T> {
    pub(crate) fn get<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.value.lock())
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut T)) {
        change(&mut self.value.lock());
        self.changed.notify_all();
    }

    /// Waits until `check` finds something.
    pub(crate) fn wait_for<R>(&self, check: impl Fn(&T) -> Option<R>) -> R {
        loop {
            let value = self.changed.wait_while(self.value.lock(), None, |it| check(it).is_none());
            if let Some(found) = check(&value) {
                return found;
            }
        }
    }

    /// Waits until `is_ready` holds, and returns whether that was before the `deadline`.
    pub(crate) fn wait_until(&self, deadline: Instant, is_ready: impl Fn(&T) -> bool) -> bool {
        is_ready(&self.changed.wait_while(self.value.lock(), Some(deadline), |it| !is_ready(it)))
    }
}
