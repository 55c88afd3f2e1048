//! The record of what a connection's futures wait for.

use std::{collections::BTreeMap, task::Waker};

use crate::{Buffers, Result};

/// Numbers a connection's messages and transfers in the order of their start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RequestId(pub(super) u64);

impl RequestId {
    /// A Send that only returns credits.
    pub(super) const CREDITS: Self = Self(u64::MAX);
    /// A part of a message that is not its last.
    pub(super) const PART: Self = Self(u64::MAX - 1);

    pub(super) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// The result of each request that somebody waits for, once it has one.
pub(super) type Results = BTreeMap<RequestId, Option<Result<Buffers>>>;

/// What a future can wait for. The end of the connection wakes them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Message,
    Room,
    End,
    Result(RequestId),
}

/// One future's place among the sleepers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place(Topic, u64);

/// A topic wakes all its sleepers, so none depends on another being polled.
#[derive(Debug, Default)]
pub(super) struct Sleepers {
    wakers: BTreeMap<Place, Waker>,
    places: u64,
}

impl Sleepers {
    pub(super) fn new_place(&mut self, topic: Topic) -> Place {
        self.places += 1;
        Place(topic, self.places)
    }

    /// Returns the waker that was there.
    pub(super) fn insert(&mut self, place: Place, waker: Waker) -> Option<Waker> {
        self.wakers.insert(place, waker)
    }

    pub(super) fn remove(&mut self, place: Place) -> Option<Waker> {
        self.wakers.remove(&place)
    }

    /// Takes the wakers of a `topic`, or of all.
    pub(super) fn take(&mut self, topic: Option<Topic>) -> impl Iterator<Item = Waker> {
        let (first, last) =
            topic.map_or((Topic::Message, Topic::Result(RequestId::CREDITS)), |it| (it, it));
        self.wakers.extract_if(Place(first, 0)..=Place(last, u64::MAX), |_, _| true).map(|it| it.1)
    }
}
