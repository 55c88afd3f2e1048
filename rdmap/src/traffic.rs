//! What a stream has carried, and what it waits for.

use std::ops::Range;

use iwarp_ddp::Header;

use crate::{Stream, opcode::SEND_QUEUE};

/// What has gone one way. Empty Writes and Reads are left out, since most are the connection's own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The payload of Sends, Writes and Read Responses.
    pub bytes: u64,
    /// RDMAP's messages, but for a Terminate.
    pub messages: u64,
}

impl<T> Stream<T> {
    /// What has been framed. A message counts from its first segment.
    #[inline]
    pub fn sent(&self) -> Traffic {
        self.sent
    }

    /// What has been placed. A message counts from its last segment.
    #[inline]
    pub fn received(&self) -> Traffic {
        self.received
    }

    /// The payload in both directions together.
    #[inline]
    pub fn carried(&self) -> u64 {
        self.sent.bytes + self.received.bytes
    }

    /// The bytes that this side's Reads have brought.
    pub fn fetched(&self) -> u64 {
        self.fetched
    }

    /// A number that grows while this side's queued requests move data, whatever the peer's do.
    pub fn own_progress(&self) -> u64 {
        self.requested + self.fetched
    }

    /// The numbers of the peer's Reads and atomics that have yet to be answered, counting from 0.
    pub fn responses_owed(&self) -> Range<u64> {
        self.responder.answered..self.responder.answered + self.responder.len() as u64
    }

    /// How many of the held messages need a receive.
    pub fn held_sends(&self) -> usize {
        let starts_send = |segment: &&[u8]| {
            let header = Header::parse(segment);
            matches!(header, Ok(Header::Untagged(it)) if it.queue == SEND_QUEUE && it.offset == 0)
        };
        self.inbound.held.iter().filter(starts_send).count()
    }

    /// How many requests have been sent, and await the peer's response or acknowledgement.
    pub fn unanswered(&self) -> usize {
        self.requester.unanswered()
    }
}
