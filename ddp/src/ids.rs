use std::fmt;

/// A steering tag: the key that names a tagged buffer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Stag(pub u32);

impl fmt::Debug for Stag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#010x}", self.0)
    }
}

/// One of a stream's queues of untagged buffers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct QueueNumber(pub u32);

/// A message sequence number. Each queue counts for itself in each direction (RFC 5041 §4.3).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Msn(pub u32);

impl Msn {
    /// The number of a queue's first message.
    pub const FIRST: Self = Self(1);

    /// The number after this one; it wraps to zero.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}
