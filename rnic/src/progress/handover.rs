//! The hand-over of a CQ's connections between its pollers and the worker.
//!
//! While the worker stands aside for a CQ, the CQ's connections may be *parked*: the worker does
//! not watch them. A parked connection is on the list of each of its CQs, and whoever ends the
//! standing aside or arms a CQ unparks all on that list. So none stays parked unless a check is
//! scheduled, or while somebody sleeps on one of its CQs.

use std::collections::HashSet;

use crate::{
    lock_order,
    progress::poll_set::Token,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

/// Both keep their capacity, since the worker may stand aside and return for every message.
#[derive(Debug, Default)]
struct Lists {
    parked: HashSet<Token>,
    to_unpark: Vec<Token>,
}

#[derive(Debug, Default)]
pub(crate) struct Handover {
    lists: Mutex<lock_order::Handover, Lists>,
    /// These two change only under the lock. Read without it they are hints.
    stands_aside: AtomicBool,
    is_armed: AtomicBool,
}

impl Handover {
    #[inline]
    pub(crate) fn stands_aside(&self) -> bool {
        self.stands_aside.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn is_armed(&self) -> bool {
        self.is_armed.load(Ordering::Relaxed)
    }

    /// Returns whether the worker has begun to. If so, the caller has to schedule a check.
    pub(super) fn stand_aside(&self) -> bool {
        let _lists = self.lists.lock();
        !self.is_armed() && !self.stands_aside.swap(true, Ordering::Relaxed)
    }

    /// Has the worker return. The caller has to unpark [each connection](Self::next_to_unpark).
    pub(super) fn end(&self) {
        self.end_with(&mut self.lists.lock());
    }

    /// The same, and the worker stays until the CQ is [disarmed](Self::disarm).
    pub(crate) fn arm(&self) {
        let mut lists = self.lists.lock();
        self.is_armed.store(true, Ordering::Relaxed);
        self.end_with(&mut lists);
    }

    pub(crate) fn disarm(&self) {
        let _lists = self.lists.lock();
        self.is_armed.store(false, Ordering::Relaxed);
    }

    fn end_with(&self, lists: &mut Lists) {
        self.stands_aside.store(false, Ordering::Relaxed);
        if !lists.parked.is_empty() {
            lists.to_unpark.extend(lists.parked.drain());
        }
    }

    pub(super) fn next_to_unpark(&self) -> Option<Token> {
        self.lists.lock().to_unpark.pop()
    }

    /// Whether a connection of these CQs may be parked. The caller holds its QP's lock until it has
    /// acted on the answer, so whoever unparks it comes after that.
    #[inline]
    pub(crate) fn park<'a>(token: Token, cqs: impl Iterator<Item = &'a Self> + Clone) -> bool {
        if !cqs.clone().any(Self::stands_aside) || cqs.clone().any(Self::is_armed) {
            return false;
        }
        let mut is_covered = false;
        for cq in cqs {
            let mut lists = cq.lists.lock();
            if cq.is_armed() {
                return false;
            }
            is_covered |= cq.stands_aside();
            lists.parked.insert(token);
        }
        is_covered
    }

    pub(super) fn forget(&self, token: Token) {
        self.lists.lock().parked.remove(&token);
    }
}
