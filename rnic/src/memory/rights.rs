//! Access rights.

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
