//! What happens apart from completions.

use std::{
    future::poll_fn,
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};

use iwarp_rnic::EventQueue;

use crate::{ConnectionInfo, End, Result, coop, sync::Tasks};

/// Something that happened to a queue pair, a completion queue or a shared receive queue.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Event {
    /// The queue pair's connection is up. This precedes every receive completion.
    Established(ConnectionInfo),
    /// The queue pair's connection never came about. Its requests have been flushed.
    ConnectFailed(End),
    /// The queue pair's connection is over. This comes once, after every request has been
    /// completed or flushed, so it also marks its last use of a shared receive queue. Messages that
    /// were still waiting for a receive go to those that are posted afterwards.
    Disconnected(End),
    /// The completion queue was full, so the connection that overfilled it ends.
    Overflow,
    /// The shared receive queue has fallen below its limit.
    ReceiveLimit,
}

/// A queue to wait on, directly or through a descriptor.
#[derive(Debug)]
pub struct Events<E = Event> {
    queue: EventQueue<E>,
    tasks: Tasks,
}

impl<E> Events<E> {
    pub(crate) fn new() -> Self {
        Self { queue: EventQueue::default(), tasks: Tasks::default() }
    }

    pub(crate) fn push(&self, event: E) {
        self.push_quietly(event);
        self.wake_tasks();
    }

    /// The same for a caller that holds a lock, and [wakes the tasks](Self::wake_tasks) afterwards.
    pub(crate) fn push_quietly(&self, event: E) {
        self.queue.push(event);
    }

    #[cfg(feature = "c-library")]
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(crate) fn wake_tasks(&self) {
        self.tasks.wake_all();
    }

    /// Takes the oldest, as a future for any executor. Cancelling it loses none.
    pub async fn next_async(&self) -> E {
        poll_fn(coop::poll_budget).await;
        self.next_unbudgeted().await
    }

    pub(crate) async fn next_unbudgeted(&self) -> E {
        self.tasks.until(|| self.try_next()).await
    }

    /// Takes the oldest, if there is one.
    pub fn try_next(&self) -> Option<E> {
        self.queue.try_pop()
    }

    /// Takes the oldest, sleeping until there is one.
    pub fn next(&self) -> E {
        loop {
            if let Some(event) = self.queue.pop(None) {
                return event;
            }
        }
    }

    /// Takes the oldest, sleeping for at most `timeout`.
    pub fn next_timeout(&self, timeout: Duration) -> Option<E> {
        self.queue.pop(Instant::now().checked_add(timeout))
    }

    /// A descriptor that is readable while one waits. Poll it, but do not read it.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.queue.descriptor()?)
    }
}
