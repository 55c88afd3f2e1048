//! The checks that precede every placement (RFC 5041 §7.1).

use crate::{Coverage, Error, Msn, QueueNumber, Tagged, Untagged};

/// What is known of the buffer that an STag names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TaggedBuffer {
    /// The tagged offset of its first byte.
    pub base: u64,
    /// Its length.
    pub len: u64,
    /// Whether this stream may use it (RFC 5041 §8.2).
    pub associated: bool,
    /// Whether it allows placement.
    pub writable: bool,
}

impl TaggedBuffer {
    /// Checks that this stream may name the `len` bytes at `offset`, rights apart.
    #[inline]
    pub fn range(&self, offset: u64, len: u32) -> Result<ValidatedRange, Error> {
        if !self.associated {
            return Err(Error::NotAssociated);
        }
        let end = offset.checked_add(len.into()).ok_or(Error::OffsetWrap)?;
        if offset < self.base || end - self.base > self.len {
            return Err(Error::Bounds);
        }
        Ok(ValidatedRange { offset: offset - self.base, len })
    }
}

/// A range that lies within its buffer. Only a passed check makes one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ValidatedRange {
    offset: u64,
    len: u32,
}

impl ValidatedRange {
    const EMPTY: Self = Self { offset: 0, len: 0 };

    /// The distance from the buffer's first byte.
    pub fn offset(self) -> u64 {
        self.offset
    }

    /// The range's length.
    pub fn len(self) -> u32 {
        self.len
    }

    /// Whether there is nothing to place.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

/// Validates the segments of a stream with `QUEUES` queues, over a transport that keeps order.
#[derive(Debug)]
pub struct Receiver<const QUEUES: usize> {
    queues: [Queue; QUEUES],
    failed: bool,
}

/// The message that a queue expects, or is receiving.
#[derive(Debug, Clone, Copy)]
struct Queue {
    msn: Msn,
    arrived: Coverage,
}

impl<const QUEUES: usize> Receiver<QUEUES> {
    /// A receiver that has seen nothing.
    pub fn new() -> Self {
        Self {
            queues: [Queue { msn: Msn::FIRST, arrived: Coverage::default() }; QUEUES],
            failed: false,
        }
    }

    /// The number that the next message of `queue` must carry, if the queue exists.
    #[inline]
    pub fn expected(&self, queue: QueueNumber) -> Option<Msn> {
        self.queues.get(queue.0 as usize).map(|queue| queue.msn)
    }

    /// Checks a tagged segment with `len` bytes of payload against the buffer that `lookup`
    /// finds for its STag.
    #[inline]
    pub fn tagged(
        &mut self,
        header: &Tagged,
        len: u32,
        lookup: impl FnOnce() -> Option<TaggedBuffer>,
    ) -> Result<ValidatedRange, Error> {
        self.check(|_| {
            // RFC 5041 §5.2: STag and offset of an empty segment must not be checked.
            if len == 0 {
                return Ok(ValidatedRange::EMPTY);
            }
            let buffer = lookup().ok_or(Error::InvalidStag)?;
            if buffer.associated && !buffer.writable {
                return Err(Error::InvalidStag);
            }
            buffer.range(header.offset, len)
        })
    }

    /// Checks an untagged segment with `len` bytes of payload against the `capacity` of its
    /// queue's next buffer. After a last segment the queue expects the next message.
    #[inline]
    pub fn untagged(
        &mut self,
        header: &Untagged,
        len: u32,
        capacity: Option<u32>,
    ) -> Result<ValidatedRange, Error> {
        self.check(|queues| {
            let queue = queues.get_mut(header.queue.0 as usize).ok_or(Error::InvalidQueue)?;
            // RFC 5041 §5.3: messages are sent in order, and the transport keeps it.
            if header.msn != queue.msn {
                return Err(Error::InvalidMsn);
            }
            let room = capacity.ok_or(Error::NoBuffer)?.checked_sub(header.offset);
            if len > room.ok_or(Error::InvalidOffset)? {
                return Err(Error::TooLong);
            }
            if !queue.arrived.add(header.offset, len) {
                return Err(Error::InvalidOffset);
            }
            if header.last {
                // RFC 5041 §5.4: a message with a part missing is not delivered.
                if !queue.arrived.covers(header.offset + len) {
                    return Err(Error::InvalidOffset);
                }
                *queue = Queue { msn: queue.msn.next(), arrived: Coverage::default() };
            }
            Ok(ValidatedRange { offset: header.offset.into(), len })
        })
    }

    #[inline]
    fn check(
        &mut self,
        checks: impl FnOnce(&mut [Queue; QUEUES]) -> Result<ValidatedRange, Error>,
    ) -> Result<ValidatedRange, Error> {
        if self.failed {
            return Err(Error::StreamFailed);
        }
        checks(&mut self.queues).inspect_err(|_| self.failed = true)
    }
}

impl<const QUEUES: usize> Default for Receiver<QUEUES> {
    fn default() -> Self {
        Self::new()
    }
}
