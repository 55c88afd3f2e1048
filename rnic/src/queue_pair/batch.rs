//! FPDUs on their way to the socket: copied bytes, with registered memory lent in between.

use std::{
    collections::VecDeque,
    io,
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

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
/// A peer that stops reading ties up a batch, so all but a few copy no more than this.
const MAX_COPY: usize = 256 << 10;
const MAX_ALLOWANCES: usize = 16;
const MAX_LOANS: usize = 64;
/// The last FPDU may add a whole gather list, and each loan has bytes before it.
const MAX_RANGES: usize = 2 * (MAX_LOANS + crate::limits::SGES as usize) + 1;

static ALLOWANCES: AtomicUsize = AtomicUsize::new(0);

/// The right to copy up to [`MAX_BYTES`]. It stays with the buffer that has grown by it.
#[derive(Debug)]
struct Allowance(());

impl Allowance {
    #[cold]
    fn take() -> Option<Self> {
        let one_more = |count| (count < MAX_ALLOWANCES).then_some(count + 1);
        ALLOWANCES.try_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok().map(|_| Self(()))
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        ALLOWANCES.fetch_sub(1, Ordering::Relaxed);
    }
}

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
    allowance: Option<Allowance>,
}

impl Loans {
    #[inline]
    pub(super) fn has_room(&self, copied: usize) -> bool {
        (copied < MAX_COPY || self.allowance.is_some())
            && copied + self.lent < MAX_BYTES
            && self.queue.len() < MAX_LOANS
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
        if self.bytes.len() >= MAX_COPY && self.loans.allowance.is_none() {
            self.loans.allowance = Allowance::take();
        }
        self.bytes.clear();
        self.loans.queue.clear();
        (self.sent, self.loans.lent) = (0, 0);
    }

    /// Offers all that is left to the socket, in one system call.
    #[inline]
    pub(super) fn send(&mut self, socket: &Socket, tap: &Tap) -> io::Result<usize> {
        let len = match self.loans.queue.is_empty() {
            _ if tap.is_on() => self.send_recorded(socket, tap)?,
            true => socket::send(socket, &self.bytes[self.sent..])?,
            false => self.send_gathered(socket)?,
        };
        self.advance(len);
        Ok(len)
    }

    /// Lent memory may change, so the socket and the recording share one copy of it.
    #[cold]
    fn send_recorded(&mut self, socket: &Socket, tap: &Tap) -> io::Result<usize> {
        if !self.loans.queue.is_empty() {
            let unsent = self.unsent().map_err(deregistered)?;
            self.clear();
            self.bytes = unsent;
        }
        tap.send(socket, &self.bytes[self.sent..])
    }

    fn send_gathered(&self, socket: &Socket) -> io::Result<usize> {
        let mut gather = Gather::<MAX_RANGES>::new();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_few_batches_grow_large() {
        let filled_once = |_| {
            let mut batch = Batch { bytes: vec![0; MAX_COPY], ..Batch::default() };
            assert!(!batch.loans.has_room(MAX_COPY));
            batch.clear();
            batch
        };
        // The second round finds what the first has given back.
        for _ in 0..2 {
            let batches: Vec<_> = (0..100).map(filled_once).collect();
            assert_eq!(batches.iter().filter(|it| it.loans.has_room(MAX_COPY)).count(), 16);
            assert!(!batches[0].loans.has_room(MAX_BYTES));
        }
    }
}
