//! The Terminate message (RFC 5040 §4.8).

use std::fmt;

use arrayvec::ArrayVec;
use iwarp_ddp::{EncodedHeader, Header, Untagged};

use crate::{Cause, ReadRequest, wire::Fields};

const LENGTH_VALID: u8 = 0x80;
const HAS_DDP_HEADER: u8 = 0x40;
const HAS_READ_HEADER: u8 = 0x20;
/// QUIRK(siw-terminate): the same three flags where Linux's siw puts them on little-endian hosts.
const SIW_FLAGS: u8 = 0x07;

const MAX_LEN: usize = 4 + 2 + Untagged::LEN + ReadRequest::LEN;

/// The last message of a stream, which says why it ends.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Terminate {
    /// What went wrong.
    pub cause: Cause,
    /// The segment that was at fault.
    pub offender: Option<Offender>,
    /// The Read Request that was at fault, less what had been answered of it.
    pub read: Option<ReadRequest>,
    /// The message arrived with its bit fields in the order of Linux's siw, not the RFC's.
    pub misencoded: bool,
}

/// A segment, as a Terminate echoes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offender {
    /// Its DDP header, as it arrived.
    pub header: EncodedHeader,
    /// Its length with the header, if the Terminate vouches for that.
    pub len: Option<u16>,
}

impl Offender {
    /// Describes a segment of `len` bytes from its beginning, if that holds a whole header.
    #[inline]
    pub(crate) fn of(segment: &[u8], len: usize) -> Option<Self> {
        Some(Self { header: Header::bytes(segment)?.try_into().ok()?, len: len.try_into().ok() })
    }
}

impl From<Cause> for Terminate {
    fn from(cause: Cause) -> Self {
        Self { cause, offender: None, read: None, misencoded: false }
    }
}

impl Terminate {
    /// The message's payload.
    pub fn encode(&self) -> ArrayVec<u8, MAX_LEN> {
        let (layer, error_type, code) = self.cause.numbers();
        let mut flags = 0;
        let mut bytes = ArrayVec::from_iter([layer << 4 | error_type, code, 0, 0]);
        if let Some(Offender { header, len }) = &self.offender {
            flags |= HAS_DDP_HEADER | len.map_or(0, |_| LENGTH_VALID);
            bytes.extend(len.unwrap_or(0).to_be_bytes());
            bytes.extend(header.iter().copied());
            if let Some(read) = self.read {
                flags |= HAS_READ_HEADER;
                bytes.extend(read.encode());
            }
        }
        bytes[2] = flags;
        bytes
    }

    /// Reads a message's payload. Echoed headers that are cut short are left out, since the
    /// cause is worth having without them.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let mut fields = Fields(payload);
        let [kind, code, flags, _] = fields.array()?;
        let straight = Cause::new(kind >> 4, kind, code);
        let swapped = Cause::new(kind, kind >> 4, code);
        let misencoded = match flags {
            0 => straight.text().is_none() && swapped.text().is_some(),
            _ => flags & !SIW_FLAGS == 0 && swapped.text().is_some(),
        };
        let (cause, flags) =
            if misencoded { (swapped, flags.reverse_bits()) } else { (straight, flags) };

        let mut terminate = Self { misencoded, ..cause.into() };
        if flags & (LENGTH_VALID | HAS_DDP_HEADER) != 0 {
            let len = fields.array().map(u16::from_be_bytes).filter(|_| flags & LENGTH_VALID != 0);
            if flags & HAS_DDP_HEADER != 0 {
                let Some(offender) = Offender::of(fields.0, 0) else { return Some(terminate) };
                fields.0 = &fields.0[offender.header.len()..];
                terminate.offender = Some(Offender { len, ..offender });
            }
        }
        if flags & HAS_READ_HEADER != 0 {
            terminate.read = ReadRequest::parse(fields.0);
        }
        Some(terminate)
    }

    /// Corrects the cause of one that arrived after set-up. Two of siw's, having no flags, are the
    /// very bytes of MPA errors that belong to set-up alone (RFC 6581 §8).
    pub fn rule_out_setup(&mut self) {
        let meant = match self.cause {
            Cause::MPA_CATASTROPHE => Cause::RDMAP_VERSION,
            Cause::INSUFFICIENT_IRD => Cause::UNEXPECTED_OPCODE,
            _ => return,
        };
        if *self == self.cause.into() {
            (self.cause, self.misencoded) = (meant, true);
        }
    }

    /// Whether it reports a fault in a message, not a failure of its sender or of the transport.
    pub fn blames_a_message(&self) -> bool {
        let (_, error_type, _) = self.cause.numbers();
        error_type != 0
    }

    /// The header of the segment that was at fault, if it is echoed and valid.
    pub fn offending_header(&self) -> Option<Header> {
        Header::parse(&self.offender.as_ref()?.header).ok()
    }
}

impl fmt::Display for Terminate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}
