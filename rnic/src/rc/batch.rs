//! FPDUs on their way to the carrier: copied bytes, with references to registered memory between.

use std::{collections::VecDeque, io, sync::Arc};

use iwarp_mpa::FpduWriter;
use iwarp_rdmap::Revoked;

use crate::{
    carrier::{
        Carrier,
        stream::{Stream, is_fault},
    },
    limits,
    memory::{
        list::Piece,
        mapping::{Gather, Mapping},
    },
    os::vectored::Source,
};

/// Below this, a copy costs less than another range in the system call.
const MIN_ZERO_COPY: usize = 2048;
const MAX_BYTES: usize = 1 << 20;
/// A peer that stops reading ties up a batch. And a copy this small is still in the cache when the
/// kernel reads it. With 1 MiB, long Writes and Sends were 5 to 7% slower on Skylake, though 5 to
/// 13% faster on Zen 3.
const MAX_COPY: usize = 256 << 10;
const MAX_REFERENCES: usize = 64;
/// The last FPDU may add a whole gather list, and each reference has bytes before it.
const MAX_PINS: usize = MAX_REFERENCES + limits::SGES as usize;
const MAX_RANGES: usize = 2 * MAX_PINS + 1;

/// Registered memory that the carrier reads in place.
#[derive(Debug)]
struct Reference {
    /// Where in the batch's bytes it belongs.
    at: usize,
    piece: Piece,
}

#[derive(Debug, Default)]
pub(super) struct References {
    queue: VecDeque<Reference>,
    /// How many bytes they have covered since the batch was empty.
    len: usize,
    /// The size at which the batch is full, if the carrier takes less than usual in one piece.
    pub(super) limit: Option<usize>,
    /// Whether none may be added, because the carrier might read half of a word now and half later.
    pub(super) must_copy: bool,
}

impl References {
    #[inline]
    pub(super) fn has_room(&self, copied: usize) -> bool {
        copied < MAX_COPY
            && copied + self.len < self.limit.unwrap_or(MAX_BYTES)
            && self.queue.len() < MAX_REFERENCES
    }

    pub(super) fn count(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn truncate(&mut self, count: usize) {
        self.queue.truncate(count);
    }

    /// Adds registered memory to an FPDU, by reference if that is possible and worthwhile.
    #[inline]
    pub(super) fn add(
        &mut self,
        mapping: &Arc<Mapping>,
        offset: usize,
        len: usize,
        may_change: bool,
        fpdu: &mut FpduWriter<'_>,
    ) -> Result<(), Revoked> {
        let (pinned, framing) = (mapping.pin(offset, len)?, fpdu.framing());
        // The bytes that are checksummed have to be those that are sent.
        if len < MIN_ZERO_COPY || self.must_copy || framing.markers || framing.crc && may_change {
            pinned.copy_into(fpdu);
        } else {
            let at = fpdu.gather(len, || pinned.being_sent());
            self.queue.push_back(Reference {
                at,
                piece: Piece { mapping: mapping.clone(), offset, len },
            });
            self.len += len;
        }
        Ok(())
    }
}

#[derive(Debug, Default)]
pub(super) struct Batch {
    pub(super) bytes: Vec<u8>,
    pub(super) references: References,
    /// How many of `bytes` the carrier has taken.
    sent: usize,
}

impl Batch {
    /// An FPDU ends in bytes of the batch's own, so no reference outlasts them.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.sent == self.bytes.len()
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.references.queue.clear();
        (self.sent, self.references.len) = (0, 0);
    }

    /// Offers all that is left to the carrier, in one call.
    #[inline]
    pub(super) fn send(&mut self, carrier: &Carrier) -> io::Result<usize> {
        let len = match self.references.queue.is_empty() {
            true => carrier.send(&[Source::new(&self.bytes[self.sent..])])?,
            false => match self.send_gathered(carrier) {
                Err(error) if is_fault(&error) => self.send_copied(carrier)?,
                sent => sent?,
            },
        };
        self.advance(len);
        Ok(len)
    }

    /// Meets an unmapped page in a copy of our own, so that the program's SIGSEGV handler runs.
    #[cold]
    fn send_copied(&mut self, carrier: &Carrier) -> io::Result<usize> {
        let unsent = self.unsent().map_err(deregistered)?;
        self.clear();
        self.bytes = unsent;
        carrier.send(&[Source::new(&self.bytes)])
    }

    #[inline(never)]
    fn send_gathered(&self, carrier: &Carrier) -> io::Result<usize> {
        let mut gather = Gather::<MAX_RANGES, MAX_PINS>::new();
        let mut from = self.sent;
        for Reference { at, piece } in &self.references.queue {
            gather.push(&self.bytes[from..*at]);
            gather.push_pinned(piece.mapping.pin(piece.offset, piece.len).map_err(deregistered)?);
            from = *at;
        }
        gather.push(&self.bytes[from..]);
        carrier.send(gather.sources())
    }

    #[inline]
    fn advance(&mut self, mut len: usize) {
        while let Some(Reference { at, piece }) = self.references.queue.front_mut()
            && len > *at - self.sent
        {
            len -= *at - self.sent;
            self.sent = *at;
            let taken = len.min(piece.len);
            (piece.offset, piece.len, len) = (piece.offset + taken, piece.len - taken, len - taken);
            if piece.len == 0 {
                self.references.queue.pop_front();
            }
        }
        self.sent += len;
    }

    /// A copy of all that is left, which refers to no registered memory.
    pub(super) fn unsent(&self) -> Result<Vec<u8>, Revoked> {
        let (mut unsent, mut from) = (Vec::new(), self.sent);
        for Reference { at, piece } in &self.references.queue {
            unsent.extend_from_slice(&self.bytes[from..*at]);
            piece.mapping.pin(piece.offset, piece.len)?.append_to(&mut unsent);
            from = *at;
        }
        unsent.extend_from_slice(&self.bytes[from..]);
        Ok(unsent)
    }
}

fn deregistered(_: Revoked) -> io::Error {
    io::Error::other("memory was deregistered while it was being sent")
}
