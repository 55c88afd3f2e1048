//! What the startup frames settle (RFC 5044 §7.1, RFC 6581 §9, §10).

use std::time::Instant;

use hex_literal::hex;
use iwarp_cm::{Config, End, ReadDepths, RequestReader, Revision, Rtr};
use iwarp_mpa::Error;

use crate::{
    endpoint::{Endpoint, Hangup, config},
    script::*,
};

fn depths(endpoint: &Endpoint) -> (u16, u16) {
    let ReadDepths { ird, ord } = endpoint.connection.agreement().unwrap().read_depths;
    (ird, ord)
}

#[test]
fn a_responder_answers_in_kind() {
    let config = config(|it| it.read_depths = ReadDepths { ird: 4, ord: 8 });
    let cases: [(&[u8], &[u8], _); 7] = [
        (&hex!("00 01 0000"), &hex!("40 01 0000"), (4, 8)),
        (&hex!("4f 02 0000"), &hex!("40 02 0000"), (4, 8)),
        (&hex!("50 02 0004 4002 c009"), &hex!("50 02 0004 0004 0002"), (4, 2)),
        (&hex!("50 02 0004 0000 0000"), &hex!("50 02 0004 0004 0000"), (4, 0)),
        (&hex!("50 02 0004 3fff 0001"), &hex!("50 02 0004 0004 3fff"), (4, 8)),
        (&hex!("50 02 0004 0001 3fff"), &hex!("50 02 0004 3fff 0001"), (4, 1)),
        (&hex!("d0 02 0004 8010 4001"), &hex!("50 02 0004 8004 4008"), (4, 8)),
    ];
    for (offer, answer, expected) in cases {
        let (responder, reply) = Endpoint::answering(&config, offer);
        assert_eq!((&reply[..], depths(&responder)), (answer, expected));
    }
}

#[test]
fn an_initiator_adopts_the_responders_depths() {
    for (answer, expected) in [
        (hex!("50 02 0004 0002 0003"), (64, 2)),
        (hex!("50 02 0004 0100 0080"), (128, 64)),
        (hex!("50 02 0004 3fff 3fff"), (64, 64)),
    ] {
        assert_eq!(depths(&Endpoint::answered(&Config::default(), &answer)), expected);
    }
}

#[test]
fn an_initiator_terminates_on_terms_that_it_cannot_meet() {
    let config = config(|it| it.rtr = Rtr::Write.into());
    for (answer, code) in [(&hex!("50 02 0004 8001 bffe")[..], 6), (RTR_READ, 7)] {
        let mut initiator = Endpoint::answered(&config, answer);
        assert_eq!(initiator.said(), [terminate(&[0x20, code, 0, 0])]);
        assert!(!initiator.is_established());
    }
}

#[test]
fn a_responder_with_no_rtr_in_common_names_its_own_and_hears_the_terminate() {
    let config = config(|it| it.rtr = Rtr::Read.into());
    let (mut responder, answer) = Endpoint::answering(&config, RTR_WRITE);
    assert_eq!(answer, hex!("50 02 0004 8040 4002"));
    responder.hear(&terminate(&hex!("20070000")));
    assert!(matches!(responder.end(), End::TerminateReceived(_)) && !responder.is_established());
    assert_eq!(responder.output(), []);
}

#[test]
fn an_opening_read_needs_no_read_depth() {
    let config = config(|it| it.read_depths = ReadDepths { ird: 0, ord: 0 });
    for offer in [REVISION_1, RTR_READ] {
        let (mut responder, _) = Endpoint::answering(&config, offer);
        responder.hear(EMPTY_READ);
        assert_eq!(responder.said(), [EMPTY_RESPONSE]);
    }
}

#[test]
fn a_rejection_carries_private_data_and_depths() {
    let (config, now) = (Config::default(), Instant::now());
    let offer = request(&hex!("50 02 0006 8003 8005 6869"));
    let mut reader = RequestReader::new(&config, now);
    assert_eq!(reader.wanted(), 20);
    assert!(reader.receive(&offer[..20]).unwrap().is_none());
    assert_eq!(reader.wanted(), 6);
    let offer = reader.receive(&offer[20..]).unwrap().unwrap();
    assert_eq!(offer.private_data(), b"hi");
    assert_eq!(offer.read_depths(), Some(ReadDepths { ird: 3, ord: 5 }));
    assert!(offer.reject(&config, &[0; 509], now).is_err());
    let lingering = offer.reject(&config, b"no", now).unwrap();
    assert_eq!(lingering.output(), reply(&hex!("70 02 0006 8040 8003 6e6f")));

    let mut initiator = Endpoint::calling(&config);
    initiator.feed(lingering.output());
    let End::Rejected { private_data, read_depths, .. } = initiator.end() else { panic!() };
    assert_eq!(private_data, b"no");
    assert_eq!(*read_depths, Some(ReadDepths { ird: 64, ord: 3 }));
}

#[test]
fn a_bad_reply_ends_the_attempt_in_silence() {
    let revision_1 = config(|it| it.revision = Revision::One);
    for (bytes, expected) in [
        (b"HTTP".to_vec(), Error::Key),
        (request(REVISION_1), Error::Key),
        (reply(RTR_WRITE), Error::Revision(2)),
    ] {
        let mut initiator = Endpoint::calling(&revision_1);
        initiator.feed(&bytes);
        assert!(matches!(initiator.end(), End::Mpa(error) if *error == expected));
        assert_eq!(initiator.output(), []);
    }
}

#[test]
fn a_close_within_the_reply_is_not_retried() {
    let mut initiator = Endpoint::calling(&Config::default());
    initiator.feed(b"MPA ID");
    initiator.hang_up(Hangup::Fin);
    assert!(matches!(initiator.end(), End::Interrupted(_)) && initiator.redials == 0);
}
