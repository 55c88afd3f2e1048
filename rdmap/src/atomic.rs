//! Atomic operations and their headers (RFC 7306 §5).

use crate::{
    Cause, Remote,
    wire::{self, Fields},
};

const FETCH_ADD: u32 = 0;
const COMPARE_SWAP: u32 = 2;
const OPERATION_MASK: u32 = 0x0F;

/// An operation on an aligned 64-bit word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Atomic {
    /// Adds, field by field (RFC 7306 §5.1.1).
    FetchAdd {
        /// The addend.
        add: u64,
        /// Each set bit is the top of a field; its carry is dropped. Zero for a plain add.
        mask: u64,
    },
    /// Replaces bits if other bits match (RFC 7306 §5.1.2).
    CompareSwap {
        /// The expected value.
        compare: u64,
        /// The bits to compare.
        compare_mask: u64,
        /// The new value.
        swap: u64,
        /// The bits to replace.
        swap_mask: u64,
    },
}

impl Atomic {
    /// The size and alignment of the word.
    pub const WIDTH: u32 = 8;

    /// What the operation makes of `original`.
    pub fn apply(&self, original: u64) -> u64 {
        match *self {
            // With each field's top bit left out of the sum, no carry can leave the field.
            Self::FetchAdd { add, mask } => {
                (original & !mask).wrapping_add(add & !mask) ^ ((original ^ add) & mask)
            }
            Self::CompareSwap { compare, compare_mask, swap, swap_mask } => {
                let matches = (original ^ compare) & compare_mask == 0;
                if matches { original & !swap_mask | swap & swap_mask } else { original }
            }
        }
    }
}

/// The header of an Atomic Request (RFC 7306 §5.2.1).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AtomicRequest {
    /// Echoed by the response.
    pub id: u32,
    /// The word.
    pub at: Remote,
    /// What to do to it.
    pub operation: Atomic,
}

impl AtomicRequest {
    /// The header's length.
    pub const LEN: usize = 52;

    /// The header as it is sent.
    pub fn encode(&self) -> [u8; Self::LEN] {
        let (code, operands) = match self.operation {
            Atomic::FetchAdd { add, mask } => (FETCH_ADD, [add, mask, 0, u64::MAX]),
            Atomic::CompareSwap { compare, compare_mask, swap, swap_mask } => {
                (COMPARE_SWAP, [swap, swap_mask, compare, compare_mask])
            }
        };
        wire::join(&[
            &code.to_be_bytes(),
            &self.id.to_be_bytes(),
            &wire::remote(self.at),
            operands.map(u64::to_be_bytes).as_flattened(),
        ])
    }

    /// Reads the header at the front of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self, Cause> {
        let mut fields = Fields(bytes);
        let mut read = || {
            let head = (fields.u32()?, fields.u32()?, fields.remote()?);
            Some((head, [fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?]))
        };
        let ((code, id, at), [data, mask, compare, compare_mask]) =
            read().ok_or(Cause::STREAM_CATASTROPHE)?;
        let operation = match code & OPERATION_MASK {
            FETCH_ADD => Atomic::FetchAdd { add: data, mask },
            COMPARE_SWAP => {
                Atomic::CompareSwap { compare, compare_mask, swap: data, swap_mask: mask }
            }
            _ => return Err(Cause::UNEXPECTED_OPCODE),
        };
        Ok(Self { id, at, operation })
    }
}

/// The header of an Atomic Response (RFC 7306 §5.2.2).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AtomicResponse {
    /// The request's identifier.
    pub id: u32,
    /// The word before the operation.
    pub original: u64,
}

impl AtomicResponse {
    /// The header's length.
    pub const LEN: usize = 12;

    /// The header as it is sent.
    pub fn encode(&self) -> [u8; Self::LEN] {
        wire::join(&[&self.id.to_be_bytes(), &self.original.to_be_bytes()])
    }

    /// Reads the header at the front of `bytes`, if it is all there.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        Some(Self { id: fields.u32()?, original: fields.u64()? })
    }
}
