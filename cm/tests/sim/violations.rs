//! Each violation, and the bytes of the Terminate that it draws (RFC 5040 §4.8, §7).

use hex_literal::hex;
use iwarp_cm::{Config, End};
use iwarp_rdmap::{Atomic, Cause, Operation, Outcome, Stag};

use crate::{
    endpoint::{Endpoint, SEND, config},
    host::BASE,
    script::*,
};

const GRANTED: u32 = 1;
const NO_RIGHTS: u32 = 2;
const FOREIGN: u32 = 3;
const SHARED: u32 = 4;
const UNKNOWN: u32 = 5;
const SINK: u32 = 0x5151_5151;

/// An endpoint with regions and a receive of 16 bytes each, and an IRD of 1.
fn target() -> Endpoint {
    let mut endpoint = Endpoint::open(&config(|it| it.read_depths.ird = 1));
    let host = &mut endpoint.host;
    host.register(Stag(GRANTED), vec![0; 16]);
    host.register(Stag(FOREIGN), vec![0; 16]).buffer.associated = false;
    host.register(Stag(SHARED), vec![0; 16]).shared = true;
    let it = host.register(Stag(NO_RIGHTS), vec![0; 16]);
    (it.buffer.writable, it.readable, it.atomic, it.invalidable) = (false, false, false, false);
    endpoint.post_receive(16);
    endpoint
}

fn read(msn: u32, stag: u32, offset: u64, len: u32) -> Vec<u8> {
    let sink = hex!("00000009 0000000000000000");
    let fields = [&sink[..], &len.to_be_bytes(), &stag.to_be_bytes(), &offset.to_be_bytes()];
    untagged(0x4141, [0, 1, msn, 0], &fields.concat())
}

fn atomic(code: u32, stag: u32, offset: u64) -> Vec<u8> {
    let words = [code, 0, stag].map(u32::to_be_bytes);
    untagged(
        0x414A,
        [0, 1, 1, 0],
        &[words.as_flattened(), &offset.to_be_bytes(), &[1; 32]].concat(),
    )
}

/// Sends `segment` and a valid Write behind it. `control` begins the Terminate that must follow.
#[track_caller]
fn refuses(mut endpoint: Endpoint, segment: &[u8], control: u32) -> Endpoint {
    let header_len = if segment[0] & 0x80 == 0 { 18 } else { 14 };
    let mut expected = control.to_be_bytes().to_vec();
    if control & 0x4000 != 0 {
        expected.extend((segment.len() as u16).to_be_bytes());
        expected.extend(&segment[..header_len + if control & 0x2000 != 0 { 28 } else { 0 }]);
    }
    endpoint.feed(&[fpdu(segment), fpdu(&tagged(0xC140, GRANTED, BASE, b"late"))].concat());
    assert_eq!(endpoint.said(), [terminate(&expected)]);
    assert!(matches!(endpoint.end(), End::TerminateSent(_)) && endpoint.socket.half_closed);
    assert!(endpoint.received().is_empty());
    assert_eq!(endpoint.host.regions.len(), 4);
    assert!(endpoint.host.regions.values().all(|region| region.bytes == [0; 16]));
    endpoint
}

#[test]
fn tagged_segments() {
    refuses(target(), &tagged(0xC140, UNKNOWN, BASE, b"x"), 0x1100_C000);
    refuses(target(), &tagged(0xC140, NO_RIGHTS, BASE, b"x"), 0x1100_C000);
    refuses(target(), &tagged(0xC140, GRANTED, BASE - 1, b"xx"), 0x1101_C000);
    refuses(target(), &tagged(0xC140, GRANTED, BASE + 15, b"xx"), 0x1101_C000);
    refuses(target(), &tagged(0xC140, FOREIGN, BASE, b"x"), 0x1102_C000);
    refuses(target(), &tagged(0xC140, GRANTED, u64::MAX, b"xx"), 0x1103_C000);
    refuses(target(), &tagged(0xC240, GRANTED, BASE, b"x"), 0x1104_C000);
}

#[test]
fn untagged_segments() {
    refuses(target(), &untagged(0x4143, [0, 4, 1, 0], b"x"), 0x1201_C000);
    refuses(target(), &send(0, b"x"), 0x1203_C000);
    refuses(target(), &send(2, b"x"), 0x1203_C000);
    refuses(target(), &untagged(0x0143, [0, 0, 1, 17], b"x"), 0x1204_C000);
    refuses(target(), &send(1, &[1; 17]), 0x1205_C000);
    refuses(target(), &untagged(0x4043, [0, 0, 1, 0], b"x"), 0x1206_C000);
    refuses(target(), &EMPTY_SEND[..17], 0x1000_0000);
}

#[test]
fn a_send_with_a_gap() {
    refuses(target(), &untagged(0x4143, [0, 0, 1, 15], b"x"), 0x1204_C000);
}

#[test]
fn opcodes_and_versions() {
    refuses(target(), &untagged(0x4183, [0, 0, 1, 0], b"x"), 0x0205_C000);
    refuses(target(), &untagged(0x414C, [0, 0, 1, 0], b"x"), 0x0206_C000);
    refuses(target(), &untagged(0x4140, [0, 0, 1, 0], b"x"), 0x0206_C000);
    refuses(target(), &untagged(0x4143, [0, 1, 1, 0], b"x"), 0x0206_C000);
    refuses(target(), &tagged(0xC143, GRANTED, BASE, b"x"), 0x0206_C000);
    refuses(target(), &tagged(0xC142, GRANTED, BASE, b"x"), 0x0206_C000);
}

#[test]
fn read_requests() {
    refuses(target(), &read(1, UNKNOWN, BASE, 1), 0x0100_E000);
    refuses(target(), &read(1, GRANTED, BASE, 17), 0x0101_E000);
    refuses(target(), &read(1, NO_RIGHTS, BASE, 1), 0x0102_E000);
    refuses(target(), &read(1, FOREIGN, BASE, 1), 0x0103_E000);
    refuses(target(), &read(1, GRANTED, u64::MAX, 2), 0x0104_E000);
    refuses(target(), &read(1, GRANTED, BASE, 1)[..45], 0x0207_C000);

    let mut full = target();
    full.socket.inbox = fpdu(&read(1, GRANTED, BASE, 1));
    refuses(full, &read(2, GRANTED, BASE, 1), 0x1202_C000);
}

#[test]
fn read_responses() {
    for (segment, control) in [
        (tagged(0xC142, GRANTED, BASE, b"data"), 0x1100_C000),
        (tagged(0xC140, SINK, 0, b"data"), 0x1100_C000),
        (tagged(0xC142, SINK, 1, b"data"), 0x1101_C000),
        (tagged(0xC142, SINK, 0, b"dat"), 0x0207_C000),
    ] {
        let mut endpoint = target();
        endpoint.post(Operation::Read(SOMEWHERE), b"....");
        endpoint.output();
        assert_eq!(refuses(endpoint, &segment, control).host.outcomes, [Outcome::Flushed]);
    }
}

#[test]
fn invalidations() {
    for (stag, code) in [(UNKNOWN, 0), (FOREIGN, 9), (NO_RIGHTS, 9), (SHARED, 9)] {
        refuses(target(), &untagged(0x4144, [stag, 0, 1, 0], b"x"), 0x0100_C000 | code << 16);
    }
}

#[test]
fn atomics_and_immediate_data() {
    refuses(target(), &atomic(0, GRANTED, BASE + 4), 0x0207_C000);
    refuses(target(), &atomic(1, GRANTED, BASE), 0x0206_C000);
    refuses(target(), &atomic(0, GRANTED, BASE + 16), 0x0101_C000);
    refuses(target(), &atomic(2, NO_RIGHTS, BASE), 0x0102_C000);
    refuses(target(), &untagged(0x4148, [0, 0, 1, 0], &[0; 7]), 0x0207_C000);
    refuses(target(), &untagged(0x4148, [0, 0, 1, 0], &[0; 9]), 0x1205_C000);

    let stray = untagged(0x414B, [0, 3, 1, 0], &[9; 12]);
    refuses(target(), &stray, 0x1202_C000);
    let mut waiting = target();
    waiting.post(Operation::Atomic(SOMEWHERE, Atomic::FetchAdd { add: 1, mask: 0 }), &[0; 8]);
    waiting.output();
    refuses(waiting, &stray, 0x0207_C000);
}

#[test]
fn a_wrong_crc_places_nothing() {
    let mut endpoint = target();
    let mut bytes = fpdu(&tagged(0xC140, GRANTED, BASE, b"data"));
    bytes[17] ^= 1;
    endpoint.feed(&bytes);
    assert_eq!(endpoint.said(), [terminate(&hex!("20020000"))]);
    assert_eq!(endpoint.host.regions[&GRANTED].bytes, [0; 16]);
}

#[test]
fn nothing_is_delivered_after_a_wrong_crc() {
    let mut endpoint = target();
    endpoint.post_receive(16);
    let mut corrupt = fpdu(&tagged(0xC140, GRANTED, BASE, b"data"));
    corrupt[17] ^= 1;
    endpoint.feed(&[fpdu(&send(1, b"before")), corrupt, fpdu(&send(2, b"after"))].concat());
    assert_eq!(endpoint.said(), [terminate(&hex!("20020000"))]);
    assert_eq!(endpoint.received(), [b"before"]);
}

#[test]
fn a_wrong_marker() {
    let (mut endpoint, _) = Endpoint::answering(
        &config(|it| (it.crc, it.markers) = (false, true)),
        &hex!("00 01 0000"),
    );
    endpoint.feed(&[&[0; 4][..], &fpdu(EMPTY_WRITE), &fpdu(&send(1, &[1; 600])), &[0; 4]].concat());
    assert_eq!(endpoint.output()[2..24], terminate(&hex!("20030000")));
}

#[test]
fn a_terminate_is_never_answered_however_malformed() {
    for segment in [
        terminate(&hex!("12020000")),
        terminate(b""),
        terminate(&[0xFF; 200]),
        untagged(0x4147, [0, 2, 7, 0], &hex!("12020000")),
    ] {
        let mut endpoint = target();
        endpoint.post(SEND, b"unsent");
        endpoint.hear(&segment);
        assert_eq!(endpoint.output(), [], "{segment:02x?}");
        assert!(matches!(endpoint.end(), End::TerminateReceived(_)));
        assert_eq!(endpoint.host.outcomes, [Outcome::Flushed]);
    }
}

#[test]
fn a_read_without_an_ord_fails_locally() {
    let (mut endpoint, _) = Endpoint::answering(&Config::default(), &hex!("50 02 0004 8000 8000"));
    endpoint.hear(EMPTY_WRITE);
    endpoint.post(Operation::Read(SOMEWHERE), b"....");
    endpoint.post(SEND, b"behind");
    assert_eq!(endpoint.said(), [terminate(&[0; 4])]);
    assert_eq!(endpoint.end().terminate().unwrap().cause, Cause::LOCAL_CATASTROPHE);
    assert_eq!(endpoint.host.outcomes, [Outcome::LocalFailure, Outcome::Flushed]);
}
