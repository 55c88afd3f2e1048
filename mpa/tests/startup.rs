//! The Request and the Reply (RFC 5044 §7.1.1, RFC 6581 §6, §9).

use hex_literal::hex;
use iwarp_mpa::{Depth, Enhanced, Error, Kind, Parsed, Revision, Rtr, RtrSet, Startup};

const PLAIN: Startup = Startup {
    revision: Revision::One,
    markers: false,
    crc: false,
    rejected: false,
    enhanced: None,
    private_data: Vec::new(),
};

fn bytes(kind: Kind, rest: &[u8]) -> Vec<u8> {
    [if kind == Kind::Request { b"MPA ID Req Frame" } else { b"MPA ID Rep Frame" }, rest].concat()
}

fn parse(rest: &[u8]) -> Result<Startup, Error> {
    match Startup::parse(Kind::Request, &bytes(Kind::Request, rest))? {
        Parsed::Frame { frame, .. } => Ok(frame),
        Parsed::Incomplete { needed } => panic!("it wants {needed} bytes"),
    }
}

fn enhanced(peer_to_peer: Option<RtrSet>, ird: Depth, ord: Depth) -> Startup {
    Startup {
        revision: Revision::Two,
        enhanced: Some(Enhanced { peer_to_peer, ird, ord }),
        ..PLAIN
    }
}

#[track_caller]
fn check(kind: Kind, frame: Startup, rest: &[u8]) {
    let wire = bytes(kind, rest);
    assert_eq!(frame.encode(kind).unwrap(), wire);
    for cut in 0..wire.len() {
        let needed = if cut < 20 { 20 } else { wire.len() };
        assert_eq!(Startup::parse(kind, &wire[..cut]), Ok(Parsed::Incomplete { needed }));
    }
    let followed = [&wire[..], b"next"].concat();
    assert_eq!(Startup::parse(kind, &followed), Ok(Parsed::Frame { frame, len: wire.len() }));
}

#[test]
fn flags_and_private_data() {
    check(Kind::Request, Startup { markers: true, ..PLAIN }, &hex!("80 01 0000"));
    check(Kind::Request, Startup { crc: true, ..PLAIN }, &hex!("40 01 0000"));
    check(Kind::Reply, Startup { rejected: true, ..PLAIN }, &hex!("20 01 0000"));
    check(Kind::Reply, Startup { revision: Revision::Two, ..PLAIN }, &hex!("00 02 0000"));
    check(Kind::Reply, Startup { private_data: vec![1, 2], ..PLAIN }, &hex!("00 01 0002 0102"));
}

#[test]
fn the_enhanced_word() {
    for (peer_to_peer, word) in [
        (None, hex!("0123 0456")),
        (Some(RtrSet::NONE), hex!("8123 0456")),
        (Some(Rtr::Send.into()), hex!("c123 0456")),
        (Some(Rtr::Write.into()), hex!("8123 8456")),
        (Some(Rtr::Read.into()), hex!("8123 4456")),
        (Some(RtrSet::ALL), hex!("c123 c456")),
    ] {
        let frame = enhanced(peer_to_peer, Depth::new(0x123), Depth::new(0x456));
        let frame = Startup { private_data: vec![9], ..frame };
        check(Kind::Request, frame, &[&hex!("10 02 0005")[..], &word, &[9]].concat());
    }
}

#[test]
fn a_large_depth_never_reads_as_unnegotiated() {
    let frame = enhanced(None, Depth::UNNEGOTIATED, Depth::new(u16::MAX));
    check(Kind::Reply, frame, &hex!("10 02 0004 3fff 3ffe"));
    assert_eq!(Depth::UNNEGOTIATED.get(), None);
}

#[test]
fn bits_without_a_meaning_are_ignored() {
    assert_eq!(parse(&hex!("3f 01 0000")), Ok(PLAIN));
    let client_server = enhanced(None, Depth::new(1), Depth::new(2));
    assert_eq!(parse(&hex!("10 02 0004 4001 c002")), Ok(client_server));
}

#[test]
fn malformed_frames() {
    assert_eq!(Startup::parse(Kind::Request, b"G"), Err(Error::Key));
    assert_eq!(Startup::parse(Kind::Request, b"MPA ID Rep"), Err(Error::Key));
    assert_eq!(parse(&hex!("00 00 0000")), Err(Error::Revision(0)));
    assert_eq!(parse(&hex!("00 03 0000")), Err(Error::Revision(3)));
    assert_eq!(parse(&hex!("00 01 0201")), Err(Error::PrivateDataTooLong { len: 513, max: 512 }));
    assert_eq!(parse(&hex!("10 02 0003 000000")), Err(Error::Enhanced));
}

#[test]
fn the_enhanced_word_counts_towards_the_private_data_limit() {
    for (frame, max) in [(PLAIN, 512), (enhanced(None, Depth::new(1), Depth::new(1)), 508)] {
        let with = |len| Startup { private_data: vec![7; len], ..frame.clone() };
        assert_eq!(parse(&with(max).encode(Kind::Request).unwrap()[16..]), Ok(with(max)));
        let too_long = Error::PrivateDataTooLong { len: max + 1, max };
        assert_eq!(with(max + 1).encode(Kind::Request), Err(too_long));
    }
}
