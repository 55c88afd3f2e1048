//! A stream against segments spelled out from RFC 5040 and RFC 7306. Violations are tested with
//! their Terminates in `iwarp-cm`.

mod extensions;
mod harness;
mod messages;
mod ordering;

use iwarp_rdmap::{Atomic, Operation, Remote, Stag};

const THERE: Remote = Remote { stag: Stag(0xCC), offset: 0x1_0000_0008 };
const SEND: Operation = Operation::Send { solicited: false, invalidate: None };
const READ: Operation = Operation::Read(THERE);
const ADD: Operation = Operation::Atomic(THERE, Atomic::FetchAdd { add: 1, mask: 0 });

/// The peer reads four bytes at offset 8 of the region, into offset 0x20 of its STag 0xDD.
fn read_request(msn: u8) -> [u8; 46] {
    let mut segment = hex_literal::hex!(
        "4141 00000000 00000001 00000000 00000000"
        "000000dd 0000000000000020 00000004 000000aa 0000000000000008"
    );
    segment[13] = msn;
    segment
}

/// The peer flips every bit of the word at offset 8 of the region.
fn atomic_request(msn: u8) -> [u8; 70] {
    let mut segment = hex_literal::hex!(
        "414a 00000000 00000001 00000000 00000000 00000000 00000063 000000aa 0000000000000008"
        "ffffffffffffffff ffffffffffffffff 0000000000000000 ffffffffffffffff"
    );
    segment[13] = msn;
    segment
}
