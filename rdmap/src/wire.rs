//! Big-endian fields of the fixed-size RDMAP headers.

use crate::{Remote, Stag};

/// Reads the fields of a header in order.
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl Fields<'_> {
    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub(crate) fn remote(&mut self) -> Option<Remote> {
        Some(Remote { stag: Stag(self.u32()?), offset: self.u64()? })
    }
}

/// Joins fields whose lengths add up to `N`.
pub(crate) fn join<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let mut bytes = [0; N];
    let mut at = 0;
    for field in fields {
        bytes[at..at + field.len()].copy_from_slice(field);
        at += field.len();
    }
    debug_assert_eq!(at, N);
    bytes
}

pub(crate) fn remote(remote: Remote) -> [u8; 12] {
    join(&[&remote.stag.0.to_be_bytes(), &remote.offset.to_be_bytes()])
}
