use std::sync::atomic::AtomicU64;

/// A running CRC32c (RFC 5044 §4.4).
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Crc(u32);

impl Crc {
    pub(crate) const LEN: usize = 4;

    #[inline]
    #[must_use]
    pub(crate) fn append(self, bytes: &[u8]) -> Self {
        Self(iwarp_crc::append(self.0, bytes))
    }

    /// See [`iwarp_crc::copy_and_append`].
    #[inline]
    #[must_use]
    pub(crate) fn copy_and_append(self, source: &[AtomicU64], out: &mut Vec<u8>) -> Self {
        Self(iwarp_crc::copy_and_append(self.0, source, out))
    }

    /// The least significant byte goes first, unlike every other field.
    #[inline]
    pub(crate) fn to_wire(self) -> [u8; Self::LEN] {
        self.0.to_le_bytes()
    }
}
