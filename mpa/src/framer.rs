//! The sending half: records in, FPDUs out.

use std::sync::atomic::AtomicU64;

use crate::{
    Framing, VerifiedFpdu,
    crc::Crc,
    fpdu::{self, LENGTH_FIELD},
    marker::Layout,
};

/// What a responder has in place of a [`Framer`] until the initiator's first FPDU has passed
/// its checks. It may send no FPDU or marker before that (RFC 5044 §7.1.2, rule 4).
#[derive(Debug, Clone, Copy)]
pub struct Gate {
    framing: Framing,
}

impl Gate {
    /// A closed gate in front of a direction that will be framed as `framing` says.
    pub fn new(framing: Framing) -> Self {
        Self { framing }
    }

    /// Trades the proof that an FPDU has arrived for the right to send.
    pub fn open(self, _first: &VerifiedFpdu<'_>) -> Framer {
        Framer { framing: self.framing, position: 0 }
    }
}

/// Wraps ULPDUs in FPDUs.
#[derive(Debug)]
pub struct Framer {
    framing: Framing,
    position: u64,
}

impl Framer {
    /// The framer of an initiator that has received the Reply. A responder gets its own from a
    /// [`Gate`].
    pub fn initiator(framing: Framing) -> Self {
        Self { framing, position: 0 }
    }

    /// How this direction is framed.
    pub fn framing(&self) -> Framing {
        self.framing
    }

    /// The bytes produced so far.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Appends `ulpdu` to `out` as one FPDU.
    ///
    /// # Panics
    /// If `ulpdu` is too long for the 16-bit length field.
    pub fn frame(&mut self, ulpdu: &[u8], out: &mut Vec<u8>) {
        let mut fpdu = self.begin(ulpdu.len(), out);
        fpdu.buffer().extend_from_slice(ulpdu);
        fpdu.finish();
    }

    /// Starts an FPDU at the end of `out`, for a ULPDU that is supplied in pieces.
    ///
    /// # Panics
    /// If `ulpdu_len` is too large for the 16-bit length field.
    #[inline]
    pub fn begin<'a>(&'a mut self, ulpdu_len: usize, out: &'a mut Vec<u8>) -> FpduWriter<'a> {
        let length = u16::try_from(ulpdu_len).expect("a ULPDU has at most 65535 bytes");
        let start = out.len();
        out.extend_from_slice(&length.to_be_bytes());
        FpduWriter {
            framer: self,
            out,
            start,
            ulpdu_len,
            gathered: 0,
            checksummed: start,
            crc: Crc::default(),
        }
    }
}

/// An FPDU under construction. Each piece of its ULPDU is either appended to the
/// [buffer](Self::buffer) or [gathered](Self::gather) from where it lies.
#[derive(Debug)]
#[must_use = "finish or abandon the FPDU"]
pub struct FpduWriter<'a> {
    framer: &'a mut Framer,
    out: &'a mut Vec<u8>,
    start: usize,
    ulpdu_len: usize,
    gathered: usize,
    /// How much of `out` the CRC covers so far.
    checksummed: usize,
    crc: Crc,
}

impl FpduWriter<'_> {
    /// The output, to which the caller appends the next piece.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.out
    }

    /// How the FPDU is framed.
    #[inline]
    pub fn framing(&self) -> Framing {
        self.framer.framing
    }

    /// Appends as many words from the front of `source` as can be checksummed while they are
    /// copied, and returns how many bytes that was. The rest are left to the caller.
    #[inline]
    pub fn copy_words(&mut self, source: &[AtomicU64]) -> usize {
        let (framing, before) = (self.framing(), self.out.len());
        if framing.crc && !framing.markers {
            let crc = self.crc.append(&self.out[self.checksummed..]);
            self.crc = crc.copy_and_append(source, self.out);
            self.checksummed = self.out.len();
        }
        self.out.len() - before
    }

    /// Counts `len` bytes that the caller will send from elsewhere, and returns the offset in
    /// the output at which they belong. `bytes` is called only if there is a CRC to compute.
    ///
    /// # Panics
    /// With markers, which have to be written into the data.
    #[inline]
    pub fn gather<'b>(&mut self, len: usize, bytes: impl FnOnce() -> &'b [u8]) -> usize {
        assert!(!self.framing().markers, "marked FPDUs cannot be gathered");
        if self.framing().crc {
            self.crc = self.crc.append(&self.out[self.checksummed..]).append(bytes());
            self.checksummed = self.out.len();
        }
        self.gathered += len;
        self.out.len()
    }

    /// Adds pad, markers and CRC, and returns the stream position after the FPDU.
    ///
    /// # Panics
    /// If the pieces do not add up to the length given to [`Framer::begin`].
    #[inline]
    pub fn finish(self) -> u64 {
        let Self { framer, out, start, ulpdu_len, gathered, checksummed, crc } = self;
        assert_eq!(out.len() - start + gathered, LENGTH_FIELD + ulpdu_len);
        out.resize(out.len() + fpdu::pad_len(ulpdu_len) + Crc::LEN, 0);
        if framer.framing.markers {
            Layout::at(framer.position).insert(out, start);
        }
        if framer.framing.crc {
            let field = out.len() - Crc::LEN;
            let crc = crc.append(&out[checksummed..field]);
            out[field..].copy_from_slice(&crc.to_wire());
        }
        framer.position += (out.len() - start + gathered) as u64;
        framer.position
    }

    /// Removes the unfinished FPDU from the output.
    pub fn abandon(self) {
        self.out.truncate(self.start);
    }
}
