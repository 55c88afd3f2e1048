//! FPDUs on their way to the socket: copied bytes, with registered memory lent in between.

use std::{collections::VecDeque, io, os::fd::AsFd, sync::Arc};

use iwarp_mpa::FpduWriter;
use iwarp_rdmap::Revoked;

use crate::{
    capture::Tap,
    memory::{Mapping, Piece},
    os::vectored::Gather,
    socket::{self, Socket},
};

/// Below this, a copy costs less than another range in the system call.
const MIN_LOAN: usize = 2048;
const MAX_BYTES: usize = 1 << 20;
/// A peer that stops reading ties up a batch. And a copy this small is still in the cache when the
/// kernel reads it: with 1 MiB, Writes and Sends of 1 MiB were 5 to 7% slower.
const MAX_COPY: usize = 256 << 10;
const MAX_LOANS: usize = 64;
/// The last FPDU may add a whole gather list, and each loan has bytes before it.
const MAX_PINS: usize = MAX_LOANS + crate::limits::SGES as usize;
const MAX_RANGES: usize = 2 * MAX_PINS + 1;

#[derive(Debug)]
struct Loan {
    /// Where in the batch's bytes it belongs.
    at: usize,
    piece: Piece,
}

#[derive(Debug, Default)]
pub(super) struct Loans {
    queue: VecDeque<Loan>,
    /// How many bytes have been lent since it was empty.
    lent: usize,
}

impl Loans {
    #[inline]
    pub(super) fn has_room(&self, copied: usize) -> bool {
        copied < MAX_COPY && copied + self.lent < MAX_BYTES && self.queue.len() < MAX_LOANS
    }

    pub(super) fn count(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn truncate(&mut self, count: usize) {
        self.queue.truncate(count);
    }

    /// Adds registered memory to an FPDU, by loan if that is possible and worthwhile.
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
        if len < MIN_LOAN || framing.markers || framing.crc && may_change {
            pinned.copy_into(fpdu);
        } else {
            let at = fpdu.gather(len, || pinned.being_sent());
            self.queue
                .push_back(Loan { at, piece: Piece { mapping: mapping.clone(), offset, len } });
            self.lent += len;
        }
        Ok(())
    }
}

#[derive(Debug, Default)]
pub(super) struct Batch {
    pub(super) bytes: Vec<u8>,
    pub(super) loans: Loans,
    /// How many of `bytes` the socket has taken.
    sent: usize,
}

impl Batch {
    /// An FPDU ends in bytes of the batch's own, so no loan outlasts them.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.sent == self.bytes.len()
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.loans.queue.clear();
        (self.sent, self.loans.lent) = (0, 0);
    }

    /// Offers all that is left to the socket, in one system call.
    #[inline]
    pub(super) fn send(&mut self, socket: &Socket, tap: &Tap) -> io::Result<usize> {
        let len = match self.loans.queue.is_empty() {
            // Lent memory may change, so the socket and the recording share one copy of it.
            _ if tap.is_on() => self.send_copied(socket, tap)?,
            true => socket::send(socket, &self.bytes[self.sent..])?,
            false => match self.send_gathered(socket) {
                // A copy of our own then meets the fault, which the program may have a handler for.
                Err(error) if socket::is_fault(&error) => self.send_copied(socket, tap)?,
                sent => sent?,
            },
        };
        self.advance(len);
        Ok(len)
    }

    #[cold]
    fn send_copied(&mut self, socket: &Socket, tap: &Tap) -> io::Result<usize> {
        if !self.loans.queue.is_empty() {
            let unsent = self.unsent().map_err(deregistered)?;
            self.clear();
            self.bytes = unsent;
        }
        tap.send(socket, &self.bytes[self.sent..])
    }

    #[inline(never)]
    fn send_gathered(&self, socket: &Socket) -> io::Result<usize> {
        let mut gather = Gather::<MAX_RANGES, MAX_PINS>::new();
        let mut from = self.sent;
        for Loan { at, piece } in &self.loans.queue {
            gather.push(&self.bytes[from..*at]);
            gather.push_pinned(piece.mapping.pin(piece.offset, piece.len).map_err(deregistered)?);
            from = *at;
        }
        gather.push(&self.bytes[from..]);
        gather.send(socket.as_fd())
    }

    #[inline]
    fn advance(&mut self, mut len: usize) {
        while let Some(Loan { at, piece }) = self.loans.queue.front_mut()
            && len > *at - self.sent
        {
            len -= *at - self.sent;
            self.sent = *at;
            let taken = len.min(piece.len);
            (piece.offset, piece.len, len) = (piece.offset + taken, piece.len - taken, len - taken);
            if piece.len == 0 {
                self.loans.queue.pop_front();
            }
        }
        self.sent += len;
    }

    /// A copy of all that is left, which refers to no registered memory.
    pub(super) fn unsent(&self) -> Result<Vec<u8>, Revoked> {
        let (mut unsent, mut from) = (Vec::new(), self.sent);
        for Loan { at, piece } in &self.loans.queue {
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
