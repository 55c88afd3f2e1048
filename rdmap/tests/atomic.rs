//! Atomic operations and their headers (RFC 7306 §5).

use hex_literal::hex;
use iwarp_rdmap::{Atomic, AtomicRequest, AtomicResponse, Remote, Stag};

#[test]
fn request_headers() {
    let at = Remote { stag: Stag(0x0A0B_0C0D), offset: 0x18 };
    let add = hex!(
        "00000000 00000007 0a0b0c0d 0000000000000018"
        "0000000000000001 0000000000000002 0000000000000000 ffffffffffffffff"
    );
    let swap = hex!(
        "00000002 00000007 0a0b0c0d 0000000000000018"
        "0000000000000001 0000000000000002 0000000000000003 0000000000000004"
    );
    for (operation, mut bytes) in [
        (Atomic::FetchAdd { add: 1, mask: 2 }, add),
        (Atomic::CompareSwap { swap: 1, swap_mask: 2, compare: 3, compare_mask: 4 }, swap),
    ] {
        let request = AtomicRequest { id: 7, at, operation };
        assert_eq!(request.encode(), bytes);
        bytes[..3].fill(0xFF);
        bytes[3] |= 0xF0;
        assert_eq!(AtomicRequest::parse(&bytes), Ok(request), "reserved bits are ignored");
        assert!(AtomicRequest::parse(&bytes[..51]).is_err());
    }
}

#[test]
fn response_header() {
    let (response, bytes) =
        (AtomicResponse { id: 7, original: 0x0102 }, hex!("00000007 0000000000000102"));
    assert_eq!(response.encode(), bytes);
    assert_eq!(AtomicResponse::parse(&bytes), Some(response));
    assert_eq!(AtomicResponse::parse(&bytes[..11]), None);
}

#[test]
fn fetch_add_drops_the_carry_of_each_field() {
    assert_eq!(Atomic::FetchAdd { add: 2, mask: 0 }.apply(u64::MAX), 1);
    assert_eq!(Atomic::FetchAdd { add: 0x0101, mask: 0x80 }.apply(0x01FF), 0x0200);

    let mut rng = fastrand::Rng::with_seed(7306);
    for _ in 0..2000 {
        let (original, add, mask) = (rng.u64(..), rng.u64(..), rng.u64(..) & rng.u64(..));
        let (mut expected, mut carry) = (0, 0);
        for bit in 0..64 {
            let sum = carry + (original >> bit & 1) + (add >> bit & 1);
            expected |= (sum & 1) << bit;
            carry = sum >> 1 & !(mask >> bit) & 1;
        }
        assert_eq!(Atomic::FetchAdd { add, mask }.apply(original), expected);
    }
}

#[test]
fn compare_swap_looks_at_and_changes_only_masked_bits() {
    let operation =
        Atomic::CompareSwap { compare: 0xFF34, compare_mask: 0xFF, swap: 0xABCD, swap_mask: 0xFF0 };
    assert_eq!(operation.apply(0x1234), 0x1BC4);
    assert_eq!(operation.apply(0x1235), 0x1235);
}
