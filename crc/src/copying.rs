//! A copy and its CRC32c in one pass, for x86-64.
//!
//! Each step copies a piece of one block, and checksums a piece of the copy of the block before,
//! which is still in the first-level cache. The two use different parts of the CPU, so together
//! they take little longer than either. The source is read once, in ascending order.
#![allow(unsafe_code)]

use std::{
    arch::{asm, x86_64::*},
    sync::atomic::AtomicU64,
};

use crate::polynomial::factor_for;

/// What one step copies, and checksums in three lanes.
const STEP: usize = 96;
const STEPS: usize = 16;
const LANE: usize = STEPS * STEP / 3;
const BLOCK: usize = 3 * LANE;

/// See [`crate::copy_and_append`].
pub(crate) fn copy_and_append(crc: u32, source: &[AtomicU64], out: &mut Vec<u8>) -> u32 {
    let blocks = size_of_val(source) / BLOCK;
    if blocks < 2 || !is_x86_feature_detected!("avx") || !is_x86_feature_detected!("pclmulqdq") {
        return crc;
    }
    out.reserve(blocks * BLOCK);
    // SAFETY: the CPU has the features. The source holds the blocks, and the room reserved for
    // them is all written before it counts.
    unsafe {
        let state = run(!crc, source.as_ptr().cast(), out.as_mut_ptr().add(out.len()), blocks);
        out.set_len(out.len() + blocks * BLOCK);
        !state
    }
}

/// # Safety
/// `from` is `blocks` blocks of atomic words, `to` has room for as many, and there is one at least.
#[target_feature(enable = "avx,pclmulqdq")]
unsafe fn run(mut state: u32, from: *const u8, to: *mut u8, blocks: usize) -> u32 {
    // SAFETY: every offset lies within the blocks, and each block is copied before it is read.
    unsafe {
        for step in 0..STEPS {
            copy_step(from.add(step * STEP), to.add(step * STEP));
        }
        for block in 1..=blocks {
            let (copied, mut lanes) = (to.add((block - 1) * BLOCK), [state.into(), 0, 0]);
            for step in 0..STEPS {
                if block < blocks {
                    let at = block * BLOCK + step * STEP;
                    copy_step(from.add(at), to.add(at));
                }
                for word in 0..STEP / 3 / 8 {
                    for (lane, state) in lanes.iter_mut().enumerate() {
                        let at = lane * LANE + step * STEP / 3 + word * 8;
                        let word = copied.add(at).cast::<u64>().read_unaligned();
                        *state = _mm_crc32_u64(*state, word);
                    }
                }
            }
            state = join(lanes);
        }
    }
    state
}

/// # Safety
/// `from` is [`STEP`] bytes of atomic words, and `to` has room for them.
#[inline]
#[target_feature(enable = "avx")]
unsafe fn copy_step(from: *const u8, to: *mut u8) {
    // SAFETY: it stays within the step. No vector ends inside a word of the source, so it acts as
    // relaxed atomic loads of those words.
    unsafe {
        asm!(
            "vmovdqu {a}, [{from}]",
            "vmovdqu {b}, [{from} + 32]",
            "vmovdqu {c}, [{from} + 64]",
            "vmovdqu [{to}], {a}",
            "vmovdqu [{to} + 32], {b}",
            "vmovdqu [{to} + 64], {c}",
            from = in(reg) from, to = in(reg) to,
            a = out(ymm_reg) _, b = out(ymm_reg) _, c = out(ymm_reg) _,
            options(nostack, preserves_flags),
        );
    }
}

/// The state after a block, from those of its lanes.
#[inline]
#[target_feature(enable = "avx,pclmulqdq")]
fn join([first, second, third]: [u64; 3]) -> u32 {
    let factors = const { [factor_for(LANE) as i64, factor_for(2 * LANE) as i64] };
    let (states, factors) = (
        _mm_set_epi64x(second.cast_signed(), first.cast_signed()),
        _mm_set_epi64x(factors[0], factors[1]),
    );
    let sum = _mm_xor_si128(
        _mm_clmulepi64_si128::<0x00>(states, factors),
        _mm_clmulepi64_si128::<0x11>(states, factors),
    );
    (_mm_crc32_u64(0, _mm_cvtsi128_si64(sum).cast_unsigned()) ^ third) as u32
}
