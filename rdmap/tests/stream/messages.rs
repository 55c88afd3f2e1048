//! Each message, as it is sent and as it is received.

use hex_literal::hex;
use iwarp_rdmap::{Operation, Outcome};

use crate::{
    ADD, READ, SEND, THERE, atomic_request,
    harness::{Harness, REGION},
    read_request,
};

#[test]
fn the_four_sends() {
    for (solicited, invalidate, segment) in [
        (false, None, hex!("4143 00000000 00000000 00000001 00000000 6869")),
        (false, Some(REGION), hex!("4144 000000aa 00000000 00000001 00000000 6869")),
        (true, None, hex!("4145 00000000 00000000 00000001 00000000 6869")),
        (true, Some(REGION), hex!("4146 000000aa 00000000 00000001 00000000 6869")),
    ] {
        let mut it = Harness::new();
        it.post(Operation::Send { solicited, invalidate }, b"hi");
        assert_eq!(it.said(), [segment]);
        assert_eq!(it.memory.outcomes, [Outcome::Done]);

        it.hear(&segment).unwrap();
        let [got] = it.memory.deliveries[..] else { panic!("one delivery") };
        assert_eq!((got.len, got.solicited, got.invalidated), (2, solicited, invalidate));
        assert_eq!(it.memory.receive[..2], *b"hi");
        assert_eq!(it.memory.region.is_none(), invalidate.is_some());
    }
}

#[test]
fn a_send_is_delivered_by_its_last_segment_and_an_empty_one_too() {
    let segments = [
        &hex!("0143 00000000 00000000 00000001 00000000 0102")[..],
        &hex!("4143 00000000 00000000 00000001 00000002 03"),
        &hex!("4143 00000000 00000000 00000002 00000000"),
    ];
    let mut it = Harness::new();
    it.mulpdu = 20;
    it.post(SEND, &[1, 2, 3]);
    it.post(SEND, &[]);
    assert_eq!(it.said(), segments);
    for (index, segment) in segments.iter().enumerate() {
        it.hear(segment).unwrap();
        assert_eq!(it.stream.is_mid_message(), index == 0);
    }
    assert_eq!(Vec::from_iter(it.memory.deliveries.iter().map(|got| got.len)), [3, 0]);
}

#[test]
fn write() {
    let mut it = Harness::new();
    it.post(Operation::Write(THERE), b"hi");
    assert_eq!(it.said(), [hex!("c140 000000cc 0000000100000008 6869")]);
    it.hear(&hex!("c140 000000aa 000000000000000e 6869")).unwrap();
    assert_eq!(it.memory.region.unwrap()[13..], hex!("0d 6869"));
    assert_eq!(it.memory.deliveries, []);
}

#[test]
fn read_as_requester() {
    let mut it = Harness::new();
    it.post(READ, b"...");
    let request = hex!(
        "4141 00000000 00000001 00000001 00000000"
        "000000bb 0000000000000000 00000003 000000cc 0000000100000008"
    );
    assert_eq!(it.said(), [request]);
    it.hear(&hex!("8142 000000bb 0000000000000000 0102")).unwrap();
    assert_eq!(it.memory.outcomes, []);
    it.hear(&hex!("c142 000000bb 0000000000000002 03")).unwrap();
    assert_eq!(it.memory.outcomes, [Outcome::Done]);
    assert_eq!(it.memory.buffers[0], [1, 2, 3]);
}

#[test]
fn read_as_responder() {
    let mut it = Harness::new();
    it.mulpdu = 17;
    it.hear(&read_request(1)).unwrap();
    let response = [
        &hex!("8142 000000dd 0000000000000020 08090a")[..],
        &hex!("c142 000000dd 0000000000000023 0b"),
    ];
    assert_eq!(it.said(), response);
}

/// RFC 5040 §5.2.1.
#[test]
fn an_empty_read_is_answered_whatever_its_source() {
    let mut it = Harness::new();
    let mut request = read_request(1);
    request[30..].copy_from_slice(&hex!("00000000 deadbeef ffffffffffffffff"));
    it.hear(&request).unwrap();
    assert_eq!(it.said(), [hex!("c142 000000dd 0000000000000020")]);
}

/// RFC 5040 §4.8.
#[test]
fn a_read_that_loses_its_source_echoes_what_remains() {
    let mut it = Harness::new();
    it.mulpdu = 17;
    it.hear(&read_request(1)).unwrap();
    it.frame().unwrap();
    it.memory.region = None;
    let terminate = it.frame().unwrap_err();
    let expected = hex!(
        "4147 00000000 00000002 00000001 00000000 0100e000"
        "002e 4141 00000000 00000001 00000001 00000000"
        "000000dd 0000000000000023 00000001 000000aa 000000000000000b"
    );
    assert_eq!(it.stream.terminate_message(&terminate)[..], expected);
}

/// RFC 7306 §6.3.
#[test]
fn immediate_data_is_a_message_of_its_own() {
    let data = hex!("0102030405060708");
    let mut it = Harness::new();
    it.post(Operation::Immediate { write: Some(THERE), data, solicited: false }, b"hi");
    it.post(Operation::Immediate { write: None, data, solicited: true }, b"");
    let segments = [
        &hex!("c140 000000cc 0000000100000008 6869")[..],
        &hex!("4148 00000000 00000000 00000001 00000000 0102030405060708"),
        &hex!("4149 00000000 00000000 00000002 00000000 0102030405060708"),
    ];
    assert_eq!(it.said(), segments);

    it.hear(&hex!("c140 000000aa 0000000000000000 6869")).unwrap();
    segments[1..].iter().for_each(|segment| it.hear(segment).unwrap());
    let got = it.memory.deliveries.iter().map(|got| (got.len, got.solicited, got.immediate));
    assert_eq!(Vec::from_iter(got), [(2, false, Some(data)), (0, true, Some(data))]);
    assert_eq!(it.memory.receive, [0; 32]);
}

/// RFC 7306 §5.2.
#[test]
fn atomics_share_queue_1_and_are_answered_on_queue_3() {
    let mut it = Harness::new();
    it.post(READ, b"");
    it.post(ADD, &[0; 8]);
    let request = it.said().remove(1);
    assert_eq!(request[..22], hex!("414a 00000000 00000001 00000002 00000000 00000000"));
    let header = hex!("414b 00000000 00000003 00000001 00000000");
    it.hear(&[&header[..], &request[22..26], &hex!("0000000000000102")].concat()).unwrap();
    assert_eq!(it.memory.buffers[1], 0x0102_u64.to_ne_bytes());

    it.hear(&atomic_request(1)).unwrap();
    let original = u64::from_ne_bytes(hex!("08090a0b0c0d0e0f")).to_be_bytes();
    assert_eq!(it.said(), [[&header[..], &hex!("00000063"), &original].concat()]);
    assert_eq!(it.memory.region.unwrap()[8..], hex!("f7f6f5f4f3f2f1f0"));
}
