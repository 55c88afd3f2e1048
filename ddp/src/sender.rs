//! Numbering and segmentation (RFC 5041 §5.2).

use crate::{Header, Msn, QueueNumber, Stag, Tagged, Untagged};

const WORD: u64 = 8;

/// Numbers the untagged messages of a stream with `QUEUES` queues.
#[derive(Debug)]
pub struct Sender<const QUEUES: usize> {
    next_msn: [Msn; QUEUES],
}

impl<const QUEUES: usize> Sender<QUEUES> {
    /// A sender that has sent nothing.
    pub fn new() -> Self {
        Self { next_msn: [Msn::FIRST; QUEUES] }
    }

    /// Starts the next message of `queue`, `len` bytes long.
    ///
    /// # Panics
    /// If the queue does not exist.
    #[inline]
    pub fn untagged(
        &mut self,
        queue: QueueNumber,
        ulp_control: u8,
        ulp_data: u32,
        len: u32,
    ) -> Message {
        let next = &mut self.next_msn[queue.0 as usize];
        let msn = std::mem::replace(next, next.next());
        let first = Untagged { last: false, ulp_control, ulp_data, queue, msn, offset: 0 };
        Message { first: Header::Untagged(first), len, next_offset: Some(0), address: None }
    }
}

impl<const QUEUES: usize> Default for Sender<QUEUES> {
    fn default() -> Self {
        Self::new()
    }
}

/// A message that is being cut into segments, in ascending order.
#[derive(Debug)]
pub struct Message {
    first: Header,
    len: u32,
    next_offset: Option<u32>,
    /// The address of the first byte, if segments are to end between words.
    address: Option<u64>,
}

/// A header, and the part of the message that follows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Segment {
    /// The header.
    pub header: Header,
    /// Where in the message the payload begins.
    pub offset: u32,
    /// The payload's length.
    pub len: u32,
}

impl Message {
    /// Starts a message of `len` bytes for the peer's buffer `stag`.
    #[inline]
    pub fn tagged(stag: Stag, offset: u64, ulp_control: u8, len: u32) -> Self {
        let first = Tagged { last: false, ulp_control, stag, offset };
        Self { first: Header::Tagged(first), len, next_offset: Some(0), address: None }
    }

    /// Ends no segment within an aligned word, taking the first byte to lie at `address`. RFC 5041
    /// §5.2 would allow that, but the word's halves would be read, and placed, at different times.
    #[inline]
    #[must_use]
    pub fn in_whole_words(self, address: u64) -> Self {
        Self { address: Some(address), ..self }
    }

    /// The next segment, at most `mulpdu` bytes with its header. An empty message has one.
    ///
    /// # Panics
    /// If `mulpdu` leaves no room behind the header.
    #[inline]
    pub fn next_segment(&mut self, mulpdu: usize) -> Option<Segment> {
        let offset = self.next_offset?;
        assert!(mulpdu > self.first.wire_len(), "the MULPDU must exceed the DDP header");
        let (left, room) = (self.len - offset, mulpdu - self.first.wire_len());
        let len = if left as usize <= room {
            left
        } else {
            let (room, end) = (room as u32, u64::from(offset) + room as u64);
            let into_word = self.address.map_or(0, |first| first.wrapping_add(end) % WORD) as u32;
            if room > into_word { room - into_word } else { room }
        };
        let last = offset + len == self.len;
        self.next_offset = (!last).then_some(offset + len);
        let header = match self.first {
            // A range that wraps is the receiver's to refuse.
            Header::Tagged(first) => Header::Tagged(Tagged {
                last,
                offset: first.offset.wrapping_add(offset.into()),
                ..first
            }),
            Header::Untagged(first) => Header::Untagged(Untagged { last, offset, ..first }),
        };
        Some(Segment { header, offset, len })
    }
}
