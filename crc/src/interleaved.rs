//! CRC32c on two parts of the CPU at once, for x86-64 with 256-bit carry-less multiplication.
//!
//! A block is cut into a head, a part that is folded by multiplication, and three lanes for the
//! CRC instruction. None waits for another. A CRC is linear, so that of the block is the sum of
//! theirs, each multiplied by x to the number of bits behind it.
//!
//! Closures are avoided: one with target features is not inlined into the function that calls it.

use std::arch::x86_64::*;

use crate::{
    Method,
    polynomial::{factor_for, multiply, x_to_the},
};

/// What one step takes from the folded part, and from each lane. Both take nine cycles on Zen 3.
const FOLDED: usize = 64;
const LANE: usize = 24;
const STEP: usize = FOLDED + 3 * LANE;
/// The longest FPDU is one block.
const MAX_STEPS: usize = 482;

/// By the number of steps less one: the factors for the head, the folded part and two lanes.
static FACTORS: [[u32; 4]; MAX_STEPS] = {
    let distances = [STEP, 3 * LANE, 2 * LANE, LANE];
    let mut table = [[0; 4]; MAX_STEPS];
    let mut part = 0;
    while part < distances.len() {
        let per_step = x_to_the(8 * distances[part]);
        let (mut factor, mut row) = (factor_for(distances[part]), 0);
        while row < MAX_STEPS {
            table[row][part] = factor;
            (factor, row) = (multiply(factor, per_step), row + 1);
        }
        part += 1;
    }
    table
};

/// The method, if this CPU can run it.
#[allow(unsafe_code)]
pub(crate) fn method() -> Option<Method> {
    let can_run = is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("vpclmulqdq")
        && is_x86_feature_detected!("sse4.2")
        && is_x86_feature_detected!("pclmulqdq");
    // SAFETY: the CPU has the two features that `append` asks for, and those that they imply.
    can_run.then_some(|crc, bytes| unsafe { append(crc, bytes) })
}

#[target_feature(enable = "avx2,vpclmulqdq")]
fn append(crc: u32, bytes: &[u8]) -> u32 {
    let mut state = !crc;
    for bytes in bytes.chunks(MAX_STEPS * STEP) {
        state = if bytes.len() < 2 * STEP { serial(state, bytes) } else { block(state, bytes) };
    }
    !state
}

#[inline]
#[target_feature(enable = "avx2,vpclmulqdq")]
fn block(state: u32, bytes: &[u8]) -> u32 {
    let steps = bytes.len() / STEP;
    let (head, rest) = bytes.split_at(bytes.len() % STEP);
    let (folded, lanes) = rest.split_at(steps * FOLDED);
    let folded = &folded.as_chunks::<FOLDED>().0[..steps];
    let lanes = lanes.as_chunks::<LANE>().0;
    let lanes = [&lanes[..steps], &lanes[steps..][..steps], &lanes[2 * steps..][..steps]];

    let head = serial(state, head);
    let (mut sums, mut states) = ([_mm256_setzero_si256(); 2], [0; 3]);
    for step in 0..steps {
        for (sum, bytes) in sums.iter_mut().zip(folded[step].as_chunks().0) {
            *sum = _mm256_xor_si256(advance::<FOLDED>(*sum), load(bytes));
        }
        for word in 0..LANE / 8 {
            for (state, lane) in states.iter_mut().zip(lanes) {
                *state = _mm_crc32_u64(*state, u64::from_le_bytes(lane[step].as_chunks().0[word]));
            }
        }
    }

    let parts = [head, reduce(sums), states[0] as u32, states[1] as u32];
    let mut sum = _mm_setzero_si128();
    for (part, factor) in parts.into_iter().zip(FACTORS[steps - 1]) {
        let (part, factor) =
            (_mm_cvtsi32_si128(part.cast_signed()), _mm_cvtsi32_si128(factor.cast_signed()));
        sum = _mm_xor_si128(sum, _mm_clmulepi64_si128::<0>(part, factor));
    }
    (_mm_crc32_u64(0, _mm_cvtsi128_si64(sum).cast_unsigned()) ^ states[2]) as u32
}

#[inline]
#[target_feature(enable = "avx2")]
fn serial(state: u32, bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let mut wide = state.into();
    for word in words {
        wide = _mm_crc32_u64(wide, u64::from_le_bytes(*word));
    }
    let mut state = wide as u32;
    for byte in rest {
        state = _mm_crc32_u8(state, *byte);
    }
    state
}

#[inline]
#[target_feature(enable = "avx2")]
fn load(bytes: &[u8; 32]) -> __m256i {
    let (words, word) = (bytes.as_chunks().0, i64::from_le_bytes);
    _mm256_setr_epi64x(word(words[0]), word(words[1]), word(words[2]), word(words[3]))
}

/// What each half of `sum` amounts to, `BYTES` further on.
#[inline]
#[target_feature(enable = "avx2,vpclmulqdq")]
fn advance<const BYTES: usize>(sum: __m256i) -> __m256i {
    let (early, late) =
        const { (x_to_the(8 * BYTES + 31) as i64, x_to_the(8 * BYTES - 33) as i64) };
    let factors = _mm256_setr_epi64x(early, late, early, late);
    let early = _mm256_clmulepi64_epi128::<0x00>(sum, factors);
    _mm256_xor_si256(early, _mm256_clmulepi64_epi128::<0x11>(sum, factors))
}

/// The state after the 64 bytes of `sums`.
#[inline]
#[target_feature(enable = "avx2,vpclmulqdq")]
fn reduce([early, late]: [__m256i; 2]) -> u32 {
    let sum = _mm256_xor_si256(advance::<32>(early), late);
    let early = _mm256_castsi256_si128(advance::<16>(sum));
    let sum = _mm_xor_si128(early, _mm256_extracti128_si256::<1>(sum));
    let state = _mm_crc32_u64(0, _mm_cvtsi128_si64(sum).cast_unsigned());
    _mm_crc32_u64(state, _mm_extract_epi64::<1>(sum).cast_unsigned()) as u32
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_another_implementation() {
        match super::method() {
            Some(method) => crate::tests::agrees_with_another_implementation(method),
            None => eprintln!("NOT RUN: this CPU lacks VPCLMULQDQ, so it never uses this code"),
        }
    }
}
