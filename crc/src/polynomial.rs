//! Arithmetic modulo the CRC's polynomial, bit-reflected as the CPU has it: the top bit is x⁰.

const POLYNOMIAL: u32 = 0x82F6_3B78;

const fn times_x(value: u32) -> u32 {
    (value >> 1) ^ ((value & 1) * POLYNOMIAL)
}

pub(crate) const fn x_to_the(mut power: usize) -> u32 {
    let mut value = 1 << 31;
    while power > 0 {
        (value, power) = (times_x(value), power - 1);
    }
    value
}

/// The factor that moves a CRC past `bytes` more. A carry-less multiplication adds x¹ to it, and
/// the reduction by the CRC instruction x³².
pub(crate) const fn factor_for(bytes: usize) -> u32 {
    x_to_the(8 * bytes - 33)
}

pub(crate) const fn multiply(mut left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    while left != 0 {
        product ^= (left >> 31) * right;
        (left, right) = (left << 1, times_x(right));
    }
    product
}
