//! The Terminate message (RFC 5040 §4.8).

use hex_literal::hex;
use iwarp_rdmap::{Cause, ReadRequest, Remote, Stag, Terminate};

const SEND: [u8; 18] = hex!("4143 00000000 00000000 00000001 00000000");
const REFUSED_READ: [u8; 52] = hex!(
    "0101e000 002e 4141 00000000 00000001 00000001 00000000"
    "00000001 0000000000000002 00000003 00000004 0000000000000005"
);

#[track_caller]
fn parse_and_encode(bytes: &[u8]) -> Terminate {
    let terminate = Terminate::parse(bytes).unwrap();
    assert_eq!(terminate.encode()[..], *bytes);
    assert!(!terminate.misencoded);
    terminate
}

#[test]
fn layer_is_the_high_nibble() {
    assert_eq!(parse_and_encode(&hex!("20070000")), Cause::NO_MATCHING_RTR.into());
    assert_eq!(parse_and_encode(&hex!("02060000")), Cause::UNEXPECTED_OPCODE.into());
}

#[test]
fn echoed_ddp_headers_have_14_or_18_bytes_behind_a_length() {
    let offender =
        parse_and_encode(&[&hex!("1205c000 0022")[..], &SEND].concat()).offender.unwrap();
    assert_eq!((&offender.header[..], offender.len), (&SEND[..], Some(34)));
    let without_m = parse_and_encode(&hex!("11014000 0000 c140 00000001 0000000000000002"));
    let offender = without_m.offender.unwrap();
    assert_eq!((offender.header.len(), offender.len), (14, None));
}

#[test]
fn an_echoed_read_request_follows_the_ddp_header() {
    let at = |stag, offset| Remote { stag: Stag(stag), offset };
    let read = ReadRequest { sink: at(1, 2), len: 3, source: at(4, 5) };
    assert_eq!(parse_and_encode(&REFUSED_READ).read, Some(read));
}

#[test]
fn a_cut_message_keeps_its_cause() {
    for len in 0..REFUSED_READ.len() {
        let parsed = Terminate::parse(&REFUSED_READ[..len]);
        let parsed = parsed.map(|it| (it.cause, it.offender.is_some(), it.read));
        assert_eq!(parsed, (len >= 4).then_some((Cause::BOUNDS, len >= 24, None)));
    }
}

#[test]
fn siws_bit_order_is_understood() {
    let terminate = Terminate::parse(&[&hex!("21020300 0010")[..], &SEND].concat()).unwrap();
    assert_eq!((terminate.cause, terminate.misencoded), (Cause::NO_BUFFER, true));
    assert_eq!(terminate.offender.unwrap().header[..], SEND);

    let read = Terminate::parse(&[&hex!("10010700")[..], &REFUSED_READ[4..]].concat()).unwrap();
    assert_eq!((read.cause, read.read.unwrap().len), (Cause::BOUNDS, 3));
    assert_eq!(Terminate::parse(&hex!("02020000")).unwrap().cause, Cause::CRC);
}

#[test]
fn a_cause_that_the_rfcs_define_is_never_taken_for_siws() {
    for [kind, code] in (0..=u16::MAX).map(u16::to_be_bytes) {
        let cause = Cause::new(kind >> 4, kind, code);
        let parsed = Terminate::parse(&[kind, code, 0, 0]).unwrap();
        assert!(parsed.cause == cause || cause.to_string().contains("unknown code"));
        assert_eq!(Terminate::parse(&[kind, code, 0xC0, 0]).unwrap().cause, cause);
    }
}

#[test]
fn causes_display_in_words() {
    let text = "DDP untagged buffer error: no buffer available (1/2/2)";
    assert_eq!(Cause::NO_BUFFER.to_string(), text);
    assert_eq!(Cause::new(9, 9, 9).to_string(), "unknown error: unknown code (9/9/9)");
}
