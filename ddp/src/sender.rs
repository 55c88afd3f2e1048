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
        Message { first: Header::Untagged(first), len, next_offset: Some(0), address: 0 }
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
    /// The address of the first byte, as far as it is known. Segments end at its words.
    address: u64,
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
        Self { first: Header::Tagged(first), len, next_offset: Some(0), address: offset }
    }

    /// Goes by the words at `address`, and not by those of the buffer that it is sent to.
    #[inline]
    #[must_use]
    pub fn read_from(self, address: u64) -> Self {
        Self { address, ..self }
    }

    /// The next segment, at most `mulpdu` bytes with its header. An empty message has one.
    ///
    /// RFC 5041 §5.2 lets a segment end anywhere. These never end within an aligned word, whose
    /// halves would be read, and placed, at different times.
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
            let into_word = self.address.wrapping_add(u64::from(offset) + room as u64) % WORD;
            let room = room as u32;
            if room > into_word as u32 { room - into_word as u32 } else { room }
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
