//! Messages that are sent only when the peer has a receive for them.
//! `docs/extensions.md` gives the format.

use std::collections::VecDeque;

use super::ConnectionOptions;
use crate::{Buffer, Error, Pool, QueuePair, Result, Work};

const MAGIC: [u8; 4] = *b"iwc1";
const HAS_MESSAGE: u8 = 0x80;
const MAX_WINDOW: u8 = HAS_MESSAGE - 1;
/// A Send without a message returns at least half the window, so no more than two can be unread.
const SPARE_RECEIVES: u32 = 2;
pub(super) const SPARE_SENDS: u32 = 2 * SPARE_RECEIVES;

/// What one side can receive.
#[derive(Debug, Clone, Copy)]
pub(super) struct Terms {
    max_message: u32,
    window: u8,
}

impl Terms {
    pub(super) fn new(options: &ConnectionOptions) -> Result<Self> {
        let ConnectionOptions { max_message, window, .. } = *options;
        Error::check_limit("the window", window.into(), MAX_WINDOW.into())?;
        Error::check_limit("the longest message", max_message.into(), 1 << 30)?;
        match window {
            0 => Err(Error::invalid("the window must be at least 1")),
            _ => Ok(Self { max_message, window: window as u8 }),
        }
    }

    pub(super) fn encode(self) -> Vec<u8> {
        [&MAGIC[..], &self.max_message.to_be_bytes(), &[self.window]].concat()
    }

    /// Bytes behind the known fields are left for later versions.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        match bytes.strip_prefix(&MAGIC) {
            Some(&[a, b, c, d, window @ 1..=MAX_WINDOW, ..]) => {
                Ok(Self { max_message: u32::from_be_bytes([a, b, c, d]), window })
            }
            _ => Err(Error::invalid("the peer is not a Connection; use a QueuePair to talk to it")),
        }
    }

    pub(super) fn receives(self) -> u32 {
        u32::from(self.window) + SPARE_RECEIVES
    }
}

#[derive(Debug)]
pub(super) struct Channel {
    own: Terms,
    /// The longest message that both sides have room for.
    longest: u32,
    outgoing: Pool,
    credits: u32,
    /// Messages that have been consumed since credits were last returned.
    owed: u8,
    inbox: VecDeque<Buffer>,
}

impl Channel {
    /// Posts its receives.
    pub(super) fn new(pair: &QueuePair, own: Terms) -> Result<Self> {
        let pool = |count: u32| pair.domain().pool(count as usize, own.max_message as usize + 1);
        let (incoming, outgoing) = (pool(own.receives())?, pool(own.window.into())?);
        while let Some(buffer) = incoming.take() {
            pair.post_receive(0, buffer)?;
        }
        Ok(Self { own, longest: 0, outgoing, credits: 0, owed: 0, inbox: VecDeque::new() })
    }

    pub(super) fn open(&mut self, peers: Terms) {
        (self.longest, self.credits) =
            (self.own.max_message.min(peers.max_message), peers.window.into());
    }

    /// Spends a credit on `message`, if there is one.
    pub(super) fn prepare(&mut self, message: &[u8]) -> Result<Option<Work<'static>>> {
        let what = "the length of the message (see ConnectionOptions::max_message)";
        Error::check_limit(what, message.len() as u64, self.longest.into())?;
        let Some(mut buffer) = self.outgoing.take().filter(|_| self.credits > 0) else {
            return Ok(None);
        };
        buffer.set_len(message.len() + 1)?;
        buffer[..message.len()].copy_from_slice(message);
        buffer[message.len()] = HAS_MESSAGE | std::mem::take(&mut self.owed);
        self.credits -= 1;
        Ok(Some(Work::send(buffer)))
    }

    pub(super) fn arrived(&mut self, mut buffer: Buffer, pair: &QueuePair) -> Result<()> {
        let trailer = buffer.last().copied().unwrap_or(0);
        self.credits = self.credits.saturating_add((trailer & !HAS_MESSAGE).into());
        if trailer & HAS_MESSAGE == 0 {
            return Ok(pair.post_receive(0, buffer)?);
        }
        buffer.set_len(buffer.len() - 1)?;
        self.inbox.push_back(buffer);
        Ok(())
    }

    /// Takes the oldest message, and makes its room known to the peer in time.
    pub(super) fn consume(&mut self, pair: &QueuePair) -> Result<Option<Vec<u8>>> {
        let Some(buffer) = self.inbox.pop_front() else { return Ok(None) };
        let message = buffer.to_vec();
        pair.post_receive(0, buffer)?;
        self.owed = MAX_WINDOW.min(self.owed + 1);
        // The queue is full only if the peer ignores its credits, or has gone.
        if self.owed >= self.own.window.div_ceil(2)
            && pair.post(Work::send(&[self.owed]).unsignaled()).is_ok()
        {
            self.owed = 0;
        }
        Ok(Some(message))
    }
}
