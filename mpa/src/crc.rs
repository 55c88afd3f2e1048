use std::sync::LazyLock;

use crc_fast::{CrcAlgorithm, CrcParams, Digest};

/// Below this, the CPU's own CRC instruction wins everywhere.
const MIN_FOLDED: usize = 512;

/// CRC32c by carry-less multiplication alone, on the CPUs where that is the faster way.
static FOLDING: LazyLock<Option<CrcParams>> =
    LazyLock::new(|| has_slow_crc_instruction().then(folding));

fn folding() -> CrcParams {
    CrcParams::new("CRC32c", 32, 0x1EDC_6F41, 0xFFFF_FFFF, true, 0xFFFF_FFFF, 0xE306_9283)
}

/// AMD's Zen 1 and 2 (family 17h) start only one at a time.
fn has_slow_crc_instruction() -> bool {
    std::cfg_select! {
        target_arch = "x86_64" => { std::arch::x86_64::__cpuid(1).eax & 0x0FF0_0F00 == 0x0080_0F00 }
        _ => { false }
    }
}

/// A running CRC32c (RFC 5044 §4.4).
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Crc(u32);

impl Crc {
    pub(crate) const LEN: usize = 4;

    #[inline]
    #[must_use]
    pub(crate) fn append(self, bytes: &[u8]) -> Self {
        if bytes.len() >= MIN_FOLDED
            && let Some(params) = *FOLDING
        {
            return self.fold(params, bytes);
        }
        if self.0 == 0 {
            return Self(crc_fast::crc32_iscsi(bytes));
        }
        let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!self.0).into());
        digest.update(bytes);
        Self(digest.finalize() as u32)
    }

    fn fold(self, mut params: CrcParams, bytes: &[u8]) -> Self {
        params.init_algorithm = (!self.0).into();
        Self(crc_fast::checksum_with_params(params, bytes) as u32)
    }

    /// The least significant byte goes first, unlike every other field.
    pub(crate) fn to_wire(self) -> [u8; Self::LEN] {
        self.0.to_le_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_agree_with_another_implementation() {
        let bytes: Vec<u8> = (0..3000u32).map(|at| (at * at / 7) as u8).collect();
        for (head, rest) in [0, 1, 18, 700, 2999].map(|cut| bytes.split_at(cut)) {
            let begun = Crc::default().append(head);
            assert_eq!(
                [begun.append(rest).0, begun.fold(folding(), rest).0],
                [crc32c::crc32c(&bytes); 2]
            );
        }
    }
}
