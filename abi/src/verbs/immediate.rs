//! The 32 bits of verbs in the 64 of RFC 7306.
//!
//! QUIRK(immediate-halves): Chelsio's driver puts them first, and Intel's probably last.

pub(super) fn widen(immediate: u32) -> [u8; 8] {
    let [a, b, c, d] = immediate.to_ne_bytes();
    [a, b, c, d, a, b, c, d]
}

/// A sender that uses one half, as version 0.1.0 did, leaves the other zero.
pub(super) fn narrow([a, b, c, d, last @ ..]: [u8; 8]) -> u32 {
    match u32::from_ne_bytes([a, b, c, d]) {
        0 => u32::from_ne_bytes(last),
        first => first,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_half_serves() {
        let immediate = u32::from_ne_bytes(*b"abcd");
        assert_eq!(&widen(immediate), b"abcdabcd");
        assert_eq!([*b"abcdabcd", *b"abcd\0\0\0\0", *b"\0\0\0\0abcd"].map(narrow), [immediate; 3]);
    }
}
