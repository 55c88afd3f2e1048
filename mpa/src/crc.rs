use crc_fast::{CrcAlgorithm, Digest};

/// A running CRC32c (RFC 5044 §4.4).
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Crc(u32);

impl Crc {
    pub(crate) const LEN: usize = 4;

    #[inline]
    #[must_use]
    pub(crate) fn append(self, bytes: &[u8]) -> Self {
        if self.0 == 0 {
            return Self(crc_fast::crc32_iscsi(bytes));
        }
        let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!self.0).into());
        digest.update(bytes);
        Self(digest.finalize() as u32)
    }

    /// The least significant byte goes first, unlike every other field.
    pub(crate) fn to_wire(self) -> [u8; Self::LEN] {
        self.0.to_le_bytes()
    }
}
