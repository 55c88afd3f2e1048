//! What each side states in its private data, and what follows for messages.
//! `docs/extensions.md` gives the format.

use super::ConnectionOptions;
use crate::{Error, ProtectionDomain, Result, error::PRIVATE_DATA_LEN};

const MAGIC: [u8; 4] = *b"iwc1";
const TAKES_PARTS: u8 = 0x01;
/// The bytes before the application's.
const ENCODED_LEN: u16 = 11;
const MAX_MESSAGE: u64 = 1 << 30;
/// The trailer has seven bits for credits.
const MAX_WINDOW: u8 = 0x7F;

/// The most that one Send carries of a message that goes in parts.
const PART: usize = 64 << 10;
/// Such a Send also says how many bytes of the message follow.
pub(super) type Remaining = u32;

/// What one side can receive.
#[derive(Debug, Clone, Copy)]
pub(super) struct Terms {
    max_message: u32,
    pub(super) window: u8,
    takes_parts: bool,
}

impl Terms {
    pub(super) fn new(options: &ConnectionOptions, domain: &ProtectionDomain) -> Result<Self> {
        let ConnectionOptions { max_message, window, ref private_data, .. } = *options;
        Error::check_limit("the window", window.into(), MAX_WINDOW.into())?;
        Error::check_limit("the longest message", max_message.into(), MAX_MESSAGE)?;
        let room = domain.device().capabilities().max_private_data - ENCODED_LEN;
        Error::check_limit(PRIVATE_DATA_LEN, private_data.len() as u64, room.into())?;
        match window {
            0 => Err(Error::invalid("the window must be at least 1")),
            _ => Ok(Self { max_message, window: window as u8, takes_parts: true }),
        }
    }

    pub(super) fn encode(self, private_data: &[u8]) -> Vec<u8> {
        let options = [if self.takes_parts { TAKES_PARTS } else { 0 }];
        let lengths = [self.window, options.len() as u8];
        [&MAGIC[..], &self.max_message.to_be_bytes(), &lengths, &options, private_data].concat()
    }

    /// Also returns the application's private data. Unknown options are left for later versions.
    pub(super) fn parse(bytes: &[u8]) -> Result<(Self, &[u8])> {
        let foreign =
            || Error::invalid("the peer is not a Connection; use a QueuePair to talk to it");
        let Some(&[a, b, c, d, window @ 1..=MAX_WINDOW, ref rest @ ..]) =
            bytes.strip_prefix(&MAGIC)
        else {
            return Err(foreign());
        };
        let (len, rest) = rest.split_first().unwrap_or((&0, &[]));
        let (options, private_data) = rest.split_at_checked((*len).into()).unwrap_or_default();
        let takes_parts = options.first().is_some_and(|flags| flags & TAKES_PARTS != 0);
        let terms = Self { max_message: u32::from_be_bytes([a, b, c, d]), window, takes_parts };
        Ok((terms, private_data))
    }

    /// Whether the size of its receives depends on the peer's terms.
    pub(super) fn is_long(self) -> bool {
        self.max_message as usize > PART
    }

    /// A Send without a message takes a receive too, and no more than two can be unread.
    pub(super) fn receives(self) -> u32 {
        u32::from(self.window) + 2
    }

    /// The most memory that messages can take, with any peer.
    pub(super) fn message_memory(self) -> u64 {
        // The device's buffers in each direction, and the messages that wait outside them.
        let (longest, count) = (self.longest_send() as u64, u64::from(self.receives()));
        let buffers =
            if self.is_long() { longest.max(2 * (PART + TRAILERS) as u64) } else { longest };
        count * (2 * buffers + longest)
    }

    /// The longest Send that any peer can make.
    pub(super) fn longest_send(self) -> usize {
        self.max_message as usize + if self.is_long() { TRAILERS } else { 1 }
    }
}

const TRAILERS: usize = size_of::<Remaining>() + 1;

/// How the messages of one connection are laid out.
#[derive(Debug, Clone, Copy)]
pub(super) struct Format {
    /// The longest message that both sides have room for.
    pub(super) longest: usize,
    pub(super) in_parts: bool,
}

impl Format {
    pub(super) fn new(own: Terms, peers: Terms) -> Self {
        let longest = own.max_message.min(peers.max_message) as usize;
        Self { longest, in_parts: longest > PART && own.takes_parts && peers.takes_parts }
    }

    /// The most that one Send carries of a message.
    pub(super) fn part_len(self) -> usize {
        if self.in_parts { PART } else { self.longest }
    }

    /// The bytes behind that.
    pub(super) fn trailers_len(self) -> usize {
        if self.in_parts { TRAILERS } else { 1 }
    }

    pub(super) fn longest_send(self) -> usize {
        self.part_len() + self.trailers_len()
    }
}
