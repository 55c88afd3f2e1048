//! Messages on their way to the device.

use std::collections::VecDeque;

use iwarp_rnic::{Operation, Payload};

use super::{
    credit::Credits,
    request::RequestId,
    terms::{Format, Remaining},
};
use crate::{Buffers, Pool, QueuePair, Result, completion::Ticket};

pub(super) const SEND: Operation = Operation::Send { solicited: false, invalidate: None };

#[derive(Debug)]
pub(super) struct Outbox {
    format: Format,
    /// A buffer is taken for as long as its Send is with the device.
    pool: Pool,
    /// How many buffers there are, and how many messages may wait for one.
    size: usize,
    waiting: VecDeque<Waiting>,
    /// Places among those that are kept for permits.
    pub(super) reserved: usize,
}

/// A copy of what could not be posted of a message.
#[derive(Debug)]
struct Waiting {
    id: RequestId,
    bytes: Vec<u8>,
    posted: usize,
}

/// Where messages go, and what holds them back.
pub(super) struct Way<'a> {
    pub(super) pair: &'a QueuePair,
    pub(super) credits: &'a mut Credits,
    /// The oldest transfer that has not been wholly posted, which no later message may overtake.
    pub(super) barrier: Option<RequestId>,
}

impl Outbox {
    pub(super) fn new(pair: &QueuePair, format: Format, size: usize) -> Result<Self> {
        let pool = pair.domain().pool(size, format.longest_send())?;
        Ok(Self { format, pool, size, waiting: VecDeque::new(), reserved: 0 })
    }

    /// Whether the peer has room for one more message, and this has too.
    pub(super) fn has_room(&self, credits: &Credits) -> bool {
        credits.available() > self.waiting.len() && self.waiting.len() + self.reserved < self.size
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    fn has_posted(&self) -> bool {
        self.pool.available() < self.size
    }

    /// Whether the transport has taken every message.
    pub(super) fn is_idle(&self) -> bool {
        !self.has_waiting() && !self.has_posted()
    }

    pub(super) fn push(&mut self, id: RequestId, message: &[u8], way: &mut Way<'_>) -> Result<()> {
        let rest = if self.has_waiting() { Some(message) } else { self.post(id, message, way)? };
        self.waiting.extend(rest.map(|rest| Waiting { id, bytes: rest.to_vec(), posted: 0 }));
        Ok(())
    }

    pub(super) fn post_waiting(&mut self, way: &mut Way<'_>) -> Result<()> {
        while let Some(Waiting { id, bytes, posted }) = self.waiting.front() {
            if let Some(rest) = self.post(*id, &bytes[*posted..], way)? {
                self.waiting[0].posted = bytes.len() - rest.len();
                break;
            }
            self.waiting.pop_front();
        }
        Ok(())
    }

    pub(super) fn clear(&mut self) {
        self.waiting.clear();
    }

    /// Posts as many parts as it can, and returns what is left if that was not all.
    fn post<'a>(
        &self,
        id: RequestId,
        mut rest: &'a [u8],
        way: &mut Way<'_>,
    ) -> Result<Option<&'a [u8]>> {
        while way.credits.available() > 0
            && way.barrier.is_none_or(|barrier| id < barrier)
            && let Some(mut buffer) = self.pool.take()
        {
            let part;
            (part, rest) = rest.split_at(rest.len().min(self.format.part_len()));
            let len = part.len() + self.format.trailers_len();
            buffer.set_len(len)?;
            buffer[..part.len()].copy_from_slice(part);
            if self.format.in_parts {
                buffer[part.len()..len - 1]
                    .copy_from_slice(&(rest.len() as Remaining).to_be_bytes());
            }
            buffer[len - 1] = way.credits.spend();
            let buffers = Buffers::from(buffer);
            let sge = buffers.piece(0, u32::MAX);
            let ticket = Ticket::new(if rest.is_empty() { id } else { RequestId::PART }.0, buffers);
            way.pair.post_at_once(SEND, Payload::Registered(sge.as_slice()), ticket)?;
            if rest.is_empty() {
                return Ok(None);
            }
        }
        Ok(Some(rest))
    }
}
