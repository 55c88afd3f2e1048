//! Who may use which registered bytes. [`Scope::rights`] alone decides that.

use std::sync::{Arc, Weak};

use iwarp_rdmap::{Grant, Revoked, Stag, ddp::TaggedBuffer};

use crate::{
    error::Error,
    memory::{
        keys::Cache,
        mapping::{Mapping, StreamId},
        pd::Pd,
        rights::Access,
    },
};

/// Who presents a key.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Key {
    /// A work request of this side.
    Local(Stag),
    /// The peer.
    Remote(Stag),
}

/// The memory that one QP or SRQ, and its peer, can reach.
#[derive(Debug)]
pub(crate) struct Scope {
    pub(crate) pd: Pd,
    pub(super) stream: StreamId,
    /// Lives from the first bind of a window to the end of the stream.
    binds: Option<Arc<()>>,
    /// The QP's access flags, which limit what any region grants the peer.
    pub(crate) remote_rights: Access,
    cache: Cache,
}

impl Scope {
    pub(crate) fn new(pd: Pd) -> Self {
        let (stream, remote_rights) = (StreamId::new(), Access::all());
        Self { pd, stream, binds: None, remote_rights, cache: Cache::default() }
    }

    /// Tells a window whether the stream that it is bound to lasts.
    pub(super) fn watch_stream(&mut self) -> Weak<()> {
        Arc::downgrade(self.binds.get_or_insert_default())
    }

    /// Frees its windows for other streams.
    pub(crate) fn end_stream(&mut self) {
        self.binds = None;
    }

    /// Whether `key` names anything, in any PD.
    pub(crate) fn is_valid(&mut self, key: Stag) -> bool {
        self.cache.find(self.pd.keys(), key).is_some()
    }

    /// What `key` names if it is valid, and the rights that it gives here. It gives none, not even
    /// to send from, if it is another PD's or another stream's (RFC 5042 §6.1.1).
    #[inline]
    fn rights(&mut self, key: Key) -> Option<(&Arc<Mapping>, Option<Access>)> {
        let (Key::Local(stag) | Key::Remote(stag)) = key;
        let mapping = self.cache.find(self.pd.keys(), stag)?;
        let rights = match (key, mapping.stream()) {
            _ if mapping.pd != self.pd.id() => None,
            (Key::Local(_), None) => Some(mapping.access),
            // A window has no lkey.
            (Key::Local(_), Some(_)) => None,
            (Key::Remote(_), Some(stream)) if stream != self.stream => None,
            (Key::Remote(_), _) => Some(mapping.access & self.remote_rights),
        };
        Some((mapping, rights))
    }

    /// The mapping of `len` bytes at `address`, and their offset in it, if `key` gives the rights
    /// that are `needed`.
    #[inline]
    pub(crate) fn resolve(
        &mut self,
        key: Key,
        address: u64,
        len: usize,
        needed: Access,
    ) -> Result<(&Arc<Mapping>, usize), Denied> {
        let (Key::Local(stag) | Key::Remote(stag)) = key;
        let Some((mapping, Some(rights))) = self.rights(key) else { return Err(Denied::Key(stag)) };
        let offset = mapping.offset_of(address, len).ok_or(Denied::Range(stag))?;
        if rights.contains(needed) { Ok((mapping, offset)) } else { Err(Denied::Right(stag)) }
    }

    /// Describes an rkey to DDP and RDMAP, which choose the Terminate for a wrong use of it.
    #[inline]
    pub(crate) fn describe(&mut self, rkey: Stag) -> Option<Grant> {
        let has_several_qps = self.pd.has_several_qps();
        let (mapping, rights) = self.rights(Key::Remote(rkey))?;
        let has = |right| rights.unwrap_or(mapping.access).contains(right);
        Some(Grant {
            buffer: TaggedBuffer {
                base: mapping.base,
                len: mapping.len() as u64,
                associated: rights.is_some(),
                writable: has(Access::REMOTE_WRITE),
            },
            readable: has(Access::REMOTE_READ),
            atomic: has(Access::REMOTE_ATOMIC),
            invalidable: mapping.access.contains(Access::INVALIDATE),
            shared: mapping.stream().is_none() && has_several_qps,
        })
    }

    /// Revokes a key of this PD that allows it. A window may be bound to any of the PD's streams.
    pub(crate) fn invalidate(&mut self, key: Stag) -> Result<(), Revoked> {
        let mapping = self.cache.find(self.pd.keys(), key).ok_or(Revoked)?;
        let is_allowed = mapping.pd == self.pd.id() && mapping.access.contains(Access::INVALIDATE);
        is_allowed.then(|| mapping.revoke()).ok_or(Revoked)
    }
}

/// What is wrong with a use of this key.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Denied {
    Key(Stag),
    Range(Stag),
    Right(Stag),
}

impl From<Denied> for Error {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Key(key) => Self::UnknownKey(key),
            Denied::Range(key) => Self::OutOfBounds(key),
            Denied::Right(key) => Self::MissingRight(key),
        }
    }
}

impl From<Denied> for Revoked {
    fn from(_: Denied) -> Self {
        Self
    }
}
