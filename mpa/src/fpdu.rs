//! The sizes of an FPDU: length field, ULPDU, pad, CRC (RFC 5044 §4.1).

use crate::{crc::Crc, marker};

pub(crate) const LENGTH_FIELD: usize = 2;

/// The least that a sender may limit its ULPDUs to (RFC 5044 §3).
const MIN_MULPDU: usize = 128;
/// The longest ULPDU that a sender may use (RFC 5044 §3).
pub const MAX_MULPDU: usize = 64768;
/// The longest FPDU that a peer can describe, markers included.
pub const MAX_FPDU: usize = marker::Layout::at(0).wire_len(unmarked_len(u16::MAX as usize));

/// How one direction of a connection is framed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Framing {
    /// Whether the CRC field is filled in and checked.
    pub crc: bool,
    /// Whether a marker stands at every 512th byte.
    pub markers: bool,
}

impl Framing {
    /// For a carrier that is not TCP, and neither damages nor cuts up what it carries.
    pub const BARE: Self = Self { crc: false, markers: false };

    /// The longest ULPDU whose FPDU fits a TCP segment of `emss` bytes (RFC 5044 §4.5).
    pub fn mulpdu(self, emss: usize) -> usize {
        let markers = if self.markers { emss.div_ceil(marker::INTERVAL) } else { 0 };
        let overhead = LENGTH_FIELD + Crc::LEN + marker::LEN * markers + emss % 4;
        emss.saturating_sub(overhead).clamp(MIN_MULPDU, MAX_MULPDU)
    }
}

pub(crate) const fn pad_len(ulpdu_len: usize) -> usize {
    (LENGTH_FIELD + ulpdu_len).wrapping_neg() % 4
}

pub(crate) const fn unmarked_len(ulpdu_len: usize) -> usize {
    LENGTH_FIELD + ulpdu_len + pad_len(ulpdu_len) + Crc::LEN
}
