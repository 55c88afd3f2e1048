//! Who waits for a session, and what has to wait for the release of its lock.

use std::{collections::BTreeMap, task::Waker};

use crate::Buffers;

/// What can be waited for. The end of the connection wakes them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    /// Something to receive.
    Input,
    /// Room to send.
    Room,
    /// That the transport has taken all that was posted.
    Sent,
    End,
    /// That of the request with this number.
    Result(u64),
}

/// A topic wakes all its sleepers, so none depends on another being polled.
#[derive(Debug, Default)]
pub(crate) struct Sleepers {
    /// By the topic, and a number that tells a sleeper from all others.
    wakers: BTreeMap<(Topic, u64), Waker>,
    pub(super) deferred: Deferred,
}

/// What runs the application's code.
#[derive(Debug, Default)]
pub(super) struct Deferred {
    to_wake: Vec<Waker>,
    to_drop: Vec<Buffers>,
}

impl Deferred {
    #[inline]
    pub(super) fn run(self) {
        drop(self.to_drop);
        self.to_wake.into_iter().for_each(Waker::wake);
    }
}

impl Sleepers {
    /// Returns the waker that was there, to be dropped outside the lock.
    pub(super) fn insert(&mut self, topic: Topic, sleeper: u64, waker: Waker) -> Option<Waker> {
        self.wakers.insert((topic, sleeper), waker)
    }

    pub(super) fn remove(&mut self, topic: Topic, sleeper: u64) -> Option<Waker> {
        self.wakers.remove(&(topic, sleeper))
    }

    #[inline]
    pub(crate) fn wake(&mut self, topic: Topic) {
        let woken = self.wakers.extract_if((topic, 0)..=(topic, u64::MAX), |_, _| true);
        self.deferred.to_wake.extend(woken.map(|(_, waker)| waker));
    }

    pub(crate) fn wake_all(&mut self) {
        self.deferred.to_wake.extend(std::mem::take(&mut self.wakers).into_values());
    }

    /// Only a slice can have an owner of the application's. Other memory is back at once, and so by
    /// the time that any later future finishes.
    pub(crate) fn discard(&mut self, memory: impl IntoIterator<Item = Buffers>) {
        self.deferred.to_drop.extend(memory.into_iter().filter(Buffers::has_slices));
    }
}
