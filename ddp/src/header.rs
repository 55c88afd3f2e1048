//! The two segment headers (RFC 5041 §4).

use arrayvec::ArrayVec;

use crate::{Error, Msn, QueueNumber, Stag};

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const VERSION_MASK: u8 = 0x03;
const VERSION: u8 = 1;

const ULP_CONTROL_AT: usize = 1;
const STAG_AT: usize = 2;
const TAGGED_OFFSET_AT: usize = 6;
const ULP_DATA_AT: usize = 2;
const QUEUE_AT: usize = 6;
const MSN_AT: usize = 10;
const MESSAGE_OFFSET_AT: usize = 14;

/// A header as it is sent.
pub type EncodedHeader = ArrayVec<u8, { Untagged::LEN }>;

/// The header of a segment for a buffer that the receiver has advertised (RFC 5041 §4.2).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tagged {
    /// Whether the segment ends its message.
    pub last: bool,
    /// A byte that belongs to the layer above.
    pub ulp_control: u8,
    /// The buffer.
    pub stag: Stag,
    /// Where in it the payload goes.
    pub offset: u64,
}

impl Tagged {
    /// The header's length on the wire.
    pub const LEN: usize = 14;
}

/// The header of a segment for the next buffer of a queue (RFC 5041 §4.3).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Untagged {
    /// Whether the segment ends its message.
    pub last: bool,
    /// A byte that belongs to the layer above.
    pub ulp_control: u8,
    /// Four more bytes that belong to the layer above.
    pub ulp_data: u32,
    /// The queue.
    pub queue: QueueNumber,
    /// The message's number in that queue.
    pub msn: Msn,
    /// Where in the message the payload goes.
    pub offset: u32,
}

impl Untagged {
    /// The header's length on the wire.
    pub const LEN: usize = 18;
}

/// The header of a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Header {
    /// For an advertised buffer.
    Tagged(Tagged),
    /// For a queued buffer.
    Untagged(Untagged),
}

impl Header {
    /// The header's bytes at the front of `segment`, unchecked, if they are all there.
    #[inline]
    pub fn bytes(segment: &[u8]) -> Option<&[u8]> {
        let tagged = segment.first()? & TAGGED != 0;
        segment.get(..if tagged { Tagged::LEN } else { Untagged::LEN })
    }

    /// Reads the header at the front of `segment`.
    #[inline]
    pub fn parse(segment: &[u8]) -> Result<Self, Error> {
        let bytes = Self::bytes(segment).ok_or(Error::Truncated)?;
        let (control, ulp_control) = (bytes[0], bytes[ULP_CONTROL_AT]);
        let last = control & LAST != 0;
        let word = |at| u32::from_be_bytes(field(bytes, at));
        match (control & TAGGED != 0, control & VERSION_MASK) {
            (true, VERSION) => Ok(Self::Tagged(Tagged {
                last,
                ulp_control,
                stag: Stag(word(STAG_AT)),
                offset: u64::from_be_bytes(field(bytes, TAGGED_OFFSET_AT)),
            })),
            (false, VERSION) => Ok(Self::Untagged(Untagged {
                last,
                ulp_control,
                ulp_data: word(ULP_DATA_AT),
                queue: QueueNumber(word(QUEUE_AT)),
                msn: Msn(word(MSN_AT)),
                offset: word(MESSAGE_OFFSET_AT),
            })),
            (true, _) => Err(Error::TaggedVersion),
            (false, _) => Err(Error::UntaggedVersion),
        }
    }

    /// The header as it is sent.
    #[inline]
    pub fn encode(&self) -> EncodedHeader {
        let mut bytes = [0; Untagged::LEN];
        let mut put = |at: usize, field: &[u8]| bytes[at..at + field.len()].copy_from_slice(field);
        let control = VERSION | if self.is_last() { LAST } else { 0 };
        match self {
            Self::Tagged(header) => {
                put(0, &[control | TAGGED, header.ulp_control]);
                put(STAG_AT, &header.stag.0.to_be_bytes());
                put(TAGGED_OFFSET_AT, &header.offset.to_be_bytes());
            }
            Self::Untagged(header) => {
                put(0, &[control, header.ulp_control]);
                put(ULP_DATA_AT, &header.ulp_data.to_be_bytes());
                put(QUEUE_AT, &header.queue.0.to_be_bytes());
                put(MSN_AT, &header.msn.0.to_be_bytes());
                put(MESSAGE_OFFSET_AT, &header.offset.to_be_bytes());
            }
        }
        let mut encoded = EncodedHeader::from(bytes);
        encoded.truncate(self.wire_len());
        encoded
    }

    /// The header's length on the wire.
    #[inline]
    pub fn wire_len(&self) -> usize {
        match self {
            Self::Tagged(_) => Tagged::LEN,
            Self::Untagged(_) => Untagged::LEN,
        }
    }

    /// Whether the segment ends its message.
    #[inline]
    pub fn is_last(&self) -> bool {
        match self {
            Self::Tagged(header) => header.last,
            Self::Untagged(header) => header.last,
        }
    }

    /// The byte that belongs to the layer above.
    #[inline]
    pub fn ulp_control(&self) -> u8 {
        match self {
            Self::Tagged(header) => header.ulp_control,
            Self::Untagged(header) => header.ulp_control,
        }
    }
}

/// A field of a header whose length has been checked.
#[inline]
fn field<const N: usize>(header: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| header[at + index])
}
