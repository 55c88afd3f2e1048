//! The memory of a stream. It has a domain of its own, so no other peer reaches it.

use std::io::IoSliceMut;

use iwarp_rsocket::{Place, Stream, Table, Terms, table_len};

use super::Sizes;
use crate::{Access, Pool, ProtectionDomain, Region, RemoteRegion, Result};

/// How many Writes the send buffer is divided into.
const PIECES: usize = 8;

#[derive(Debug)]
pub(super) struct Memory {
    pub(super) terms: Terms,
    ring: Region,
    table: Region,
    /// A buffer is taken for as long as its Write is with the device.
    pub(super) pieces: Pool,
    pub(super) piece_len: usize,
}

pub(super) fn place_of(remote: RemoteRegion) -> Place {
    Place { address: remote.address, key: remote.key.0, len: remote.len as u32 }
}

impl Memory {
    pub(super) fn new(domain: &ProtectionDomain, sizes: Sizes) -> Result<Self> {
        let ring = domain.region(sizes.receive_buffer / 2 * 2, Access::REMOTE_WRITE)?;
        let table = domain.region(table_len(sizes.map_slots), Access::REMOTE_WRITE)?;
        let terms = Terms::new(
            sizes.receives,
            sizes.map_slots,
            place_of(table.remote()),
            place_of(ring.remote()),
        );
        let terms = Terms { lingers: domain.device().is_software(), ..terms };
        let piece_len = sizes.send_buffer / PIECES;
        Ok(Self { terms, ring, table, pieces: domain.pool(PIECES, piece_len)?, piece_len })
    }

    /// Copies unread bytes into `buffers`, and returns how many.
    #[inline]
    pub(super) fn copy_unread(&self, stream: &Stream, buffers: &mut [IoSliceMut<'_>]) -> usize {
        let mut copied = 0;
        for mut rest in buffers.iter_mut().map(|buffer| &mut **buffer) {
            while !rest.is_empty() && copied < stream.unread_len() {
                let unread = stream.unread(copied);
                let part;
                (part, rest) = rest.split_at_mut(unread.len().min(rest.len()));
                self.ring.read(unread.start, part).expect("unread bytes lie within the ring");
                copied += part.len();
            }
        }
        copied
    }
}

impl Table for Memory {
    fn load(&self, offset: usize) -> u64 {
        u64::from_le(self.table.load_u64(offset).expect("a slot lies within the table"))
    }

    fn clear(&self, offset: usize) {
        self.table.store_u64(offset, 0).expect("a slot lies within the table");
    }
}
