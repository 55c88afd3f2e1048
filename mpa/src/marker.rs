//! Where markers fall in an FPDU, and what they hold (RFC 5044 §4.2, §4.3).

use crate::Error;

pub(crate) const INTERVAL: usize = 512;
pub(crate) const LEN: usize = 4;
const BETWEEN: usize = INTERVAL - LEN;

/// The markers of one FPDU, which follow from where in the stream it starts.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Layout {
    first: usize,
}

impl Layout {
    pub(crate) const fn at(stream_position: u64) -> Self {
        Self { first: (stream_position.wrapping_neg() % INTERVAL as u64) as usize }
    }

    /// A marker between two FPDUs belongs to the second, and precedes its length field.
    pub(crate) const fn leading_len(self) -> usize {
        if self.first == 0 { LEN } else { 0 }
    }

    const fn count(self, unmarked_len: usize) -> usize {
        unmarked_len.saturating_sub(self.first).div_ceil(BETWEEN)
    }

    pub(crate) const fn wire_len(self, unmarked_len: usize) -> usize {
        unmarked_len + LEN * self.count(unmarked_len)
    }

    /// Pointers measure from the length field; a leading marker holds zero.
    fn pointer(self, offset: usize) -> u16 {
        offset.saturating_sub(self.leading_len()) as u16
    }

    /// Spreads out the FPDU that ends `out` and begins at `start`, and writes its markers.
    pub(crate) fn insert(self, out: &mut Vec<u8>, start: usize) {
        let unmarked_len = out.len() - start;
        out.resize(start + self.wire_len(unmarked_len), 0);
        let fpdu = &mut out[start..];
        for index in (0..self.count(unmarked_len)).rev() {
            let from = self.first + index * BETWEEN;
            let at = self.first + index * INTERVAL;
            fpdu.copy_within(from..unmarked_len.min(from + BETWEEN), at + LEN);
            fpdu[at..at + LEN].copy_from_slice(&u32::from(self.pointer(at)).to_be_bytes());
        }
    }

    /// Checks the markers of a whole FPDU, and closes the gaps that they leave.
    pub(crate) fn remove(self, fpdu: &mut [u8]) -> Result<(), Error> {
        for (index, at) in (self.first..fpdu.len()).step_by(INTERVAL).enumerate() {
            // Erratum 1427: the pointer's two low bits count as zero.
            if u16::from_be_bytes([fpdu[at + 2], fpdu[at + 3]]) & !3 != self.pointer(at) {
                return Err(Error::Marker);
            }
            let end = fpdu.len().min(at + INTERVAL);
            fpdu.copy_within(at + LEN..end, self.first + index * BETWEEN);
        }
        Ok(())
    }
}
