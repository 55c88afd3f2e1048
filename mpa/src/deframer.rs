//! The receiving half: a stream cut anywhere in, checked records out.

use crate::{
    Error, Framing,
    crc::Crc,
    fpdu::{self, LENGTH_FIELD},
    marker::Layout,
};

/// An FPDU that arrived whole and passed every check that the connection negotiated.
#[derive(Debug)]
pub struct VerifiedFpdu<'a> {
    ulpdu: &'a [u8],
    wire_len: usize,
}

impl<'a> VerifiedFpdu<'a> {
    /// The record, without markers.
    pub fn ulpdu(&self) -> &'a [u8] {
        self.ulpdu
    }

    /// The bytes that the FPDU took up in the stream.
    pub fn wire_len(&self) -> usize {
        self.wire_len
    }
}

/// The beginning of an FPDU on a stream that has neither CRC nor markers. MPA has nothing to
/// check there, so the record may be used as it arrives.
#[derive(Debug)]
#[non_exhaustive]
pub struct UncheckedFpdu<'a> {
    /// The bytes in front of the record.
    pub header_len: usize,
    /// As much of the record as has arrived.
    pub arrived: &'a [u8],
    /// The length of the whole record.
    pub ulpdu_len: usize,
    /// The bytes behind the record, to be skipped.
    pub trailer_len: usize,
}

/// What the front of the input holds.
#[derive(Debug)]
pub enum Deframed<'a> {
    /// A whole FPDU.
    Fpdu(VerifiedFpdu<'a>),
    /// Too little.
    Incomplete {
        /// Call again when the input is this long.
        needed: usize,
    },
}

/// Unwraps FPDUs. It buffers nothing: the caller keeps an incomplete FPDU and offers it again.
#[derive(Debug)]
pub struct Deframer {
    framing: Framing,
    /// Where the next FPDU starts. It matters, and is complete, only with markers.
    position: u64,
    /// Whether the CRC field has to be zero.
    is_bare: bool,
}

impl Deframer {
    /// A deframer for the bytes that follow the peer's startup frame.
    pub fn new(framing: Framing) -> Self {
        Self { framing, position: 0, is_bare: false }
    }

    /// A deframer for [`Framing::BARE`]. An FPDU whose CRC field is not zero fails as one with a
    /// wrong CRC does, so that a damaged frame can still be feigned.
    pub fn bare() -> Self {
        Self { is_bare: true, ..Self::new(Framing::BARE) }
    }

    /// Takes the FPDU at the front of `input`, removing its markers in place.
    #[inline]
    pub fn next<'a>(&mut self, input: &'a mut [u8]) -> Result<Deframed<'a>, Error> {
        let markers = self.framing.markers.then(|| Layout::at(self.position));
        let length_at = markers.map_or(0, Layout::leading_len);
        let Some(ulpdu_len) = input.get(length_at..).and_then(length_field) else {
            return Ok(Deframed::Incomplete { needed: length_at + LENGTH_FIELD });
        };
        let unmarked_len = fpdu::unmarked_len(ulpdu_len);
        let wire_len = markers.map_or(unmarked_len, |layout| layout.wire_len(unmarked_len));
        let Some(fpdu) = input.get_mut(..wire_len) else {
            return Ok(Deframed::Incomplete { needed: wire_len });
        };

        // RFC 5044 §4.4: the CRC covers the pad and every marker.
        let (covered, field) = fpdu.split_at(wire_len - Crc::LEN);
        if self.framing.crc && Crc::default().append(covered).to_wire() != field
            || self.is_bare && field != [0; Crc::LEN]
        {
            return Err(Error::Crc);
        }
        if let Some(layout) = markers {
            layout.remove(fpdu)?;
        }
        self.position += wire_len as u64;
        let ulpdu = &fpdu[LENGTH_FIELD..][..ulpdu_len];
        Ok(Deframed::Fpdu(VerifiedFpdu { ulpdu, wire_len }))
    }

    /// Describes the incomplete FPDU at the front of `input`, if its record may be used before
    /// the rest arrives. A caller that does so skips the FPDU itself.
    #[inline]
    pub fn unchecked<'a>(&self, input: &'a [u8]) -> Option<UncheckedFpdu<'a>> {
        let has_checks = self.framing.crc || self.framing.markers || self.is_bare;
        if has_checks { None } else { UncheckedFpdu::at(input) }
    }
}

impl<'a> UncheckedFpdu<'a> {
    /// The bytes of the whole FPDU.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.header_len + self.ulpdu_len + self.trailer_len
    }

    /// The one that `input` begins, on a stream without markers.
    #[inline]
    pub fn at(input: &'a [u8]) -> Option<Self> {
        let ulpdu_len = length_field(input)?;
        Some(Self {
            header_len: LENGTH_FIELD,
            arrived: &input[LENGTH_FIELD..input.len().min(LENGTH_FIELD + ulpdu_len)],
            ulpdu_len,
            trailer_len: fpdu::pad_len(ulpdu_len) + Crc::LEN,
        })
    }
}

#[inline]
fn length_field(bytes: &[u8]) -> Option<usize> {
    bytes.first_chunk().map(|field| u16::from_be_bytes(*field).into())
}
