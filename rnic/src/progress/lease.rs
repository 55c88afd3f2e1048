//! The hand-over between a polling caller and the background thread.
//!
//! While a caller holds a completion queue's lease, the queue's connections may be *parked*: the
//! background thread does not watch them. A parked connection is on the list of each of its
//! queues, and whoever ends a lease or arms a queue recalls all on that list. So none stays
//! parked without a running lease, or while somebody sleeps on one of its queues.

use std::collections::HashSet;

use crate::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering},
};

/// Names a connection to its completion queues.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct MemberId(pub(crate) u64);

/// Both keep their capacity: a lease may begin and end for every message.
#[derive(Debug, Default)]
struct Parked {
    members: HashSet<MemberId>,
    /// Those whose lease has ended, and that have yet to be recalled.
    due: Vec<MemberId>,
}

#[derive(Debug, Default)]
pub(crate) struct Lease {
    parked: Mutex<Parked>,
    /// These two change only under the lock; read without it they are hints.
    held: AtomicBool,
    armed: AtomicBool,
    renewed: AtomicBool,
}

impl Lease {
    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        self.held.load(Ordering::Relaxed)
    }

    #[inline]
    fn is_armed(&self) -> bool {
        self.armed.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn is_available(&self) -> bool {
        !self.is_held() && !self.is_armed()
    }

    /// If this succeeds, the caller has to see that [`Self::end_unless_renewed`] gets called.
    pub(crate) fn take(&self) -> bool {
        let _parked = self.parked.lock();
        !self.is_armed() && !self.held.swap(true, Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn renew(&self) {
        self.renewed.store(true, Ordering::Relaxed);
    }

    /// Returns whether it has ended. If so, the caller has to recall the members that are due.
    pub(crate) fn end_unless_renewed(&self) -> bool {
        let mut parked = self.parked.lock();
        let goes_on = self.renewed.swap(false, Ordering::Relaxed) && self.is_held();
        (!goes_on).then(|| self.end(&mut parked)).is_some()
    }

    /// The caller has to recall the members that are due.
    pub(crate) fn arm(&self) {
        let mut parked = self.parked.lock();
        self.armed.store(true, Ordering::Relaxed);
        self.end(&mut parked);
    }

    /// The caller has to recall the members that are due.
    pub(crate) fn give_up(&self) {
        self.end(&mut self.parked.lock());
    }

    pub(crate) fn disarm(&self) {
        let _parked = self.parked.lock();
        self.armed.store(false, Ordering::Relaxed);
    }

    pub(crate) fn next_due(&self) -> Option<MemberId> {
        self.parked.lock().due.pop()
    }

    /// Puts back a member that could not be recalled yet.
    pub(crate) fn still_due(&self, id: MemberId) {
        self.parked.lock().due.push(id);
    }

    fn end(&self, parked: &mut Parked) {
        self.held.store(false, Ordering::Relaxed);
        if !parked.members.is_empty() {
            parked.due.extend(parked.members.drain());
        }
    }

    /// Whether a member of the queues with these leases may be parked. The caller holds the
    /// member's lock until it has acted on the answer, so a recall comes after that.
    #[inline]
    pub(crate) fn park<'a>(id: MemberId, leases: impl Iterator<Item = &'a Self> + Clone) -> bool {
        if !leases.clone().any(Self::is_held) || leases.clone().any(Self::is_armed) {
            return false;
        }
        let mut covered = false;
        for lease in leases {
            let mut parked = lease.parked.lock();
            if lease.is_armed() {
                return false;
            }
            covered |= lease.is_held();
            parked.members.insert(id);
        }
        covered
    }

    pub(crate) fn forget(&self, id: MemberId) {
        self.parked.lock().members.remove(&id);
    }
}
