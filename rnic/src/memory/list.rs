//! Scatter/gather lists, checked once when they are posted.

use std::{slice, sync::Arc};

use iwarp_rdmap::{Revoked, Stag};

use crate::{
    error::Error,
    limits,
    memory::{
        access::{Key, Scope},
        mapping::Mapping,
        rights::Access,
    },
};

/// One entry of a scatter/gather list. It has the layout of `ibv_sge`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Sge {
    /// The address of the first byte.
    pub address: u64,
    /// How many bytes.
    pub len: u32,
    /// The key of their region.
    pub lkey: Stag,
}

/// A range that lies within its mapping.
#[derive(Debug)]
pub(crate) struct Piece {
    pub(crate) mapping: Arc<Mapping>,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

/// The local memory of a request.
#[derive(Debug)]
pub(crate) enum List {
    One(Piece),
    Many(Vec<Piece>),
}

/// Vectors of finished requests, kept so that a warm queue allocates nothing.
pub(crate) type Spares<T> = Vec<Vec<T>>;

impl List {
    pub(crate) const EMPTY: Self = Self::Many(Vec::new());

    /// Returns the list with its length in bytes.
    #[inline]
    pub(crate) fn resolve(
        sges: &[Sge],
        needed: Access,
        scope: &mut Scope,
        spares: &mut Spares<Piece>,
    ) -> Result<(Self, u32), Error> {
        let len = sges.iter().map(|sge| u64::from(sge.len)).sum();
        Error::check_limit("the length of the message", len, limits::MESSAGE)?;
        let mut resolve = |&Sge { address, len, lkey }| {
            let (mapping, offset) =
                scope.resolve(Key::Local(lkey), address, len as usize, needed)?;
            Ok::<_, Error>(Piece { mapping: mapping.clone(), offset, len: len as usize })
        };
        // An empty entry names no memory, so its key is not checked.
        let list = match sges {
            _ if len == 0 => Self::EMPTY,
            [only] => Self::One(resolve(only)?),
            _ => {
                let mut pieces = spares.pop().unwrap_or_default();
                for sge in sges.iter().filter(|sge| sge.len > 0) {
                    pieces.push(resolve(sge)?);
                }
                Self::Many(pieces)
            }
        };
        Ok((list, len as u32))
    }

    /// As much of the front of `sges` as may be written. A receive fails only if its message is
    /// longer than that.
    #[cold]
    pub(crate) fn writable_prefix(sges: &[Sge], scope: &mut Scope) -> Self {
        let mut pieces = Vec::new();
        for sge in sges.iter().filter(|sge| sge.len > 0) {
            let start = scope.resolve(Key::Local(sge.lkey), sge.address, 0, Access::LOCAL_WRITE);
            let Ok((mapping, offset)) = start else { break };
            let len = (mapping.len() - offset).min(sge.len as usize);
            pieces.push(Piece { mapping: mapping.clone(), offset, len });
            if len < sge.len as usize {
                break;
            }
        }
        Self::Many(pieces)
    }

    /// Its vector, emptied, if it has one.
    #[inline]
    pub(crate) fn into_spare(self) -> Option<Vec<Piece>> {
        match self {
            Self::Many(mut pieces) if !pieces.is_empty() => {
                pieces.clear();
                Some(pieces)
            }
            _ => None,
        }
    }

    /// The `len` bytes from `start` on, as mapping, offset and length.
    #[inline]
    pub(crate) fn ranges(
        &self,
        start: u32,
        mut len: usize,
    ) -> impl Iterator<Item = (&Arc<Mapping>, usize, usize)> {
        let pieces = match self {
            Self::One(piece) => slice::from_ref(piece),
            Self::Many(pieces) => pieces,
        };
        let mut skip = start as usize;
        pieces.iter().filter_map(move |piece| {
            let skipped = skip.min(piece.len);
            let taken = len.min(piece.len - skipped);
            skip -= skipped;
            len -= taken;
            (taken > 0).then_some((&piece.mapping, piece.offset + skipped, taken))
        })
    }

    #[inline]
    pub(crate) fn scatter(&self, start: u32, mut bytes: &[u8]) -> Result<(), Revoked> {
        for (mapping, offset, len) in self.ranges(start, bytes.len()) {
            let (now, later) = bytes.split_at(len);
            mapping.pin(offset, len)?.write(now);
            bytes = later;
        }
        if bytes.is_empty() { Ok(()) } else { Err(Revoked) }
    }
}
