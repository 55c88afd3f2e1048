//! Messages that have arrived, and wait for `recv`.

use std::{collections::VecDeque, io, mem};

use super::{
    credit::Violation,
    terms::{Format, Remaining},
};
use crate::Buffer;

#[derive(Debug)]
pub(super) struct Inbox {
    format: Format,
    messages: VecDeque<Message>,
    /// The parts so far of the message that is arriving.
    head: Vec<u8>,
    /// How many of its bytes are yet to come.
    remaining: usize,
}

/// It keeps the receive of its last part, and with that one credit.
#[derive(Debug)]
struct Message {
    head: Vec<u8>,
    last: Buffer,
}

impl From<Violation> for io::Error {
    fn from(violation: Violation) -> Self {
        Self::new(io::ErrorKind::InvalidData, violation)
    }
}

impl Inbox {
    pub(super) fn new(format: Format) -> Self {
        Self { format, messages: VecDeque::new(), head: Vec::new(), remaining: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub(super) fn is_in_mid_message(&self) -> bool {
        self.remaining > 0
    }

    /// Takes in a Send that has a message. Returns its receive, if that is free again at once.
    pub(super) fn arrived(&mut self, mut send: Buffer) -> io::Result<Option<Buffer>> {
        let len = send.len().checked_sub(self.format.trailers_len());
        let len = len.ok_or(Violation("a part without a length"))?;
        let remaining = send[len..].first_chunk().map_or(0, |it| Remaining::from_be_bytes(*it));
        let (remaining, expected) = (remaining as usize, mem::take(&mut self.remaining));
        let total = len.saturating_add(remaining);
        if total > self.format.longest {
            return Err(Violation("a message that is too long").into());
        }
        if expected != 0 && total != expected || remaining != 0 && len != self.format.part_len() {
            return Err(Violation("parts whose lengths do not add up").into());
        }
        send.set_len(len)?;
        if remaining == 0 {
            self.messages.push_back(Message { head: mem::take(&mut self.head), last: send });
            return Ok(None);
        }
        self.head.try_reserve_exact(total)?;
        self.head.extend_from_slice(&send);
        self.remaining = remaining;
        Ok(Some(send))
    }

    /// The oldest message, and the receive that it has kept.
    pub(super) fn take(&mut self) -> Option<(Vec<u8>, Buffer)> {
        let Message { mut head, last } = self.messages.pop_front()?;
        head.extend_from_slice(&last);
        Some((head, last))
    }
}
