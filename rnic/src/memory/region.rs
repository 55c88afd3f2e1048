//! Protection domains and regions.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use iwarp_rdmap::Stag;

use super::{Mapping, keys};
use crate::Error;

bitflags::bitflags! {
    /// What may be done to a region, beyond sending from it.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Access: u32 {
        /// Receives, Reads and atomics may fill it.
        const LOCAL_WRITE = 1 << 0;
        /// Peers may write it.
        const REMOTE_WRITE = 1 << 1;
        /// Peers may read it.
        const REMOTE_READ = 1 << 2;
        /// Peers may apply atomics to it.
        const REMOTE_ATOMIC = 1 << 3;
        /// Windows may be bound to it.
        const BIND = 1 << 4;
        /// A request may revoke its key, and so may the peer of its domain's only queue pair.
        const INVALIDATE = 1 << 5;
        /// It may change while it is being sent, so a checksum needs a copy.
        const VOLATILE = 1 << 6;
    }
}

impl Access {
    pub(super) const ANY_WRITE: Self =
        Self::LOCAL_WRITE.union(Self::REMOTE_WRITE).union(Self::REMOTE_ATOMIC);
}

/// A protection domain. A queue pair, and its peer, can use only the memory of its own domain.
#[derive(Debug, Clone, Default)]
pub struct Domain {
    queue_pairs: Arc<AtomicUsize>,
}

impl PartialEq for Domain {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.queue_pairs, &other.queue_pairs)
    }
}

impl Domain {
    pub(crate) fn add_queue_pair(&self) {
        self.queue_pairs.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn remove_queue_pair(&self) {
        self.queue_pairs.fetch_sub(1, Ordering::Relaxed);
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.queue_pairs.load(Ordering::Relaxed) > 1
    }
}

/// Registered memory. Dropping it never waits for a peer, and no byte is touched afterwards.
#[derive(Debug)]
pub struct Region(Arc<Mapping>);

impl Region {
    pub(super) fn publish(
        access: Access,
        map: impl FnOnce(Stag) -> Mapping,
    ) -> Result<Self, Error> {
        if access.intersects(Access::ANY_WRITE) && !access.contains(Access::LOCAL_WRITE) {
            return Err(Error::Invalid("remote writes and atomics need local write access too"));
        }
        let mapping = Arc::new(map(keys::reserve()?));
        keys::publish(mapping.clone());
        Ok(Self(mapping))
    }

    /// The key by which local requests and peers name it.
    pub fn key(&self) -> Stag {
        self.0.key
    }

    /// Whether a window is bound to it. Dropping the region ends the window's access too.
    pub fn has_windows(&self) -> bool {
        self.0.has_windows()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.0.revoke_and_wait();
        keys::release(self.0.key);
    }
}
