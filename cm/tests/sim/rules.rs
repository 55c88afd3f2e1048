//! The rules that every connection keeps.

use std::time::{Duration, Instant};

use fastrand::Rng;
use hex_literal::hex;
use iwarp_cm::{Config, End, Established, Revision, Rtr, RtrSet, Stage, Wait};
use iwarp_rdmap::{Operation, Outcome};

use crate::{
    endpoint::{Endpoint, Hangup, SEND, config},
    pair::Pair,
    script::*,
};

/// Each kind of Request, with the first FPDU that goes with it.
const OPENINGS: [(&[u8], &[u8]); 5] = [
    (REVISION_1, EMPTY_WRITE),
    (CLIENT_SERVER, EMPTY_WRITE),
    (RTR_WRITE, EMPTY_WRITE),
    (RTR_READ, EMPTY_READ),
    (RTR_SEND, EMPTY_SEND),
];

#[test]
fn gate_holds_a_responder_until_the_last_byte_of_the_first_fpdu() {
    for (offer, first) in OPENINGS {
        for established in [Established::Reply, Established::FirstFrame] {
            let config = config(|it| it.established = established);
            let (mut responder, _) = Endpoint::answering(&config, offer);
            responder.post(SEND, b"early");
            responder.wait(Duration::from_secs(9));
            for byte in fpdu(first) {
                assert_eq!(responder.output(), []);
                responder.feed(&[byte]);
            }
            assert_eq!(responder.said().last(), Some(&send(1, b"early")));
        }
    }
}

#[test]
fn gate_holds_markers_and_placement_too() {
    let (mut responder, _) = Endpoint::answering(&config(|it| it.crc = false), &hex!("80 01 0000"));
    responder.post(SEND, b"early");
    responder.post_receive(4000);
    let first = fpdu(&send(1, &[7; 4000]));
    responder.feed(&first[..100]);
    assert_eq!(responder.output(), []);
    assert_eq!(responder.host.receives[0], [0xEE; 4000]);
    responder.feed(&first[100..]);
    assert!(responder.output().starts_with(&hex!("00000000 0017 4143")));
}

#[test]
fn gate_answers_a_corrupt_first_fpdu_with_a_close_and_no_terminate() {
    for (offer, first) in OPENINGS {
        let (mut responder, _) = Endpoint::answering(&Config::default(), offer);
        responder.post(SEND, b"early");
        let mut corrupt = fpdu(first);
        corrupt[5] ^= 1;
        responder.feed(&corrupt);
        assert_eq!(responder.output(), []);
        assert!(responder.socket.half_closed);
        assert!(matches!(responder.end(), End::Mpa(iwarp_mpa::Error::Crc)));
        assert_eq!(responder.host.outcomes, [Outcome::Flushed]);
    }
}

#[test]
fn rtr_is_the_initiators_first_fpdu_and_has_no_completion() {
    for (answer, rtr) in &OPENINGS[2..] {
        let mut initiator = Endpoint::calling(&Config::default());
        initiator.post(SEND, b"first");
        initiator.feed(&reply(answer));
        let msn = if *rtr == EMPTY_SEND { 2 } else { 1 };
        assert_eq!(initiator.said(), [rtr.to_vec(), send(msn, b"first")]);
        if *rtr == EMPTY_READ {
            initiator.hear(EMPTY_RESPONSE);
        }
        assert_eq!(initiator.host.outcomes, [Outcome::Done]);
        assert_eq!(initiator.connection.stage(), Stage::Established);
    }
}

#[test]
fn rtr_establishes_the_responder_and_consumes_no_receive() {
    for (offer, rtr) in &OPENINGS[2..] {
        let (mut responder, _) = Endpoint::answering(&Config::default(), offer);
        responder.post_receive(8);
        assert!(!responder.is_established());
        responder.hear(rtr);
        assert!(!responder.host.agreement.as_ref().unwrap().peer_must_send_first);
        assert!(responder.received().is_empty());
        assert_eq!(
            responder.said(),
            Vec::from_iter((*rtr == EMPTY_READ).then_some(EMPTY_RESPONSE))
        );
        // The application's own empty Send is not hidden.
        responder.hear(&send(if *rtr == EMPTY_SEND { 2 } else { 1 }, b""));
        assert_eq!(responder.received(), [b""]);
    }
}

#[test]
fn rtr_is_sent_even_by_an_initiator_that_gave_up_before_the_reply() {
    let mut initiator = Endpoint::calling(&Config::default());
    initiator.connection.disconnect(initiator.now);
    initiator.settle();
    assert!(matches!(initiator.end(), End::Aborted) && !initiator.socket.half_closed);
    reply(RTR_WRITE).iter().for_each(|byte| initiator.feed(&[*byte]));
    assert_eq!(initiator.said(), [EMPTY_WRITE]);
    assert!(initiator.socket.half_closed);
}

#[test]
fn defaults_offer_revision_2_with_every_rtr_and_crc() {
    let mut initiator = Endpoint::initiator(&Config::default(), Instant::now());
    assert_eq!(initiator.output(), request(&hex!("50 02 0004 c040 c040")));
}

#[test]
fn defaults_pick_write_then_read_then_send() {
    for (offer, answer) in [
        (hex!("50 02 0004 c040 c040"), hex!("50 02 0004 8040 8040")),
        (hex!("50 02 0004 c040 4040"), hex!("50 02 0004 8040 4040")),
        (hex!("50 02 0004 c040 0040"), hex!("50 02 0004 c040 0040")),
        (hex!("50 02 0004 8040 0040"), hex!("50 02 0004 8040 8040")),
    ] {
        assert_eq!(Endpoint::answering(&Config::default(), &offer).1, answer);
    }
}

#[test]
fn defaults_accept_a_revision_1_reply() {
    let initiator = Endpoint::answered(&Config::default(), REVISION_1);
    let agreement = initiator.host.agreement.unwrap();
    assert_eq!((agreement.revision, agreement.rtr), (Revision::One, None));
}

#[test]
fn defaults_retry_once_with_revision_1() {
    for how in [Hangup::Fin, Hangup::Reset] {
        let mut initiator = Endpoint::calling(&Config::default());
        initiator.post(SEND, b"kept");
        initiator.hang_up(how);
        assert_eq!(initiator.output(), request(REVISION_1));
        assert_eq!(initiator.host.outcomes, []);
        initiator.hang_up(how);
        assert_eq!(initiator.redials, 1);
        assert!(matches!(initiator.end(), End::Interrupted(Wait::Reply) | End::Transport(_)));
    }
}

#[test]
fn defaults_retry_is_unmoved_by_what_the_old_transport_still_reports() {
    let mut initiator = Endpoint::initiator(&Config::default(), Instant::now());
    initiator.write(10);
    (0..2).for_each(|_| initiator.connection.input_closed(None, initiator.now));
    assert_eq!(initiator.output(), request(REVISION_1));
    initiator.post(SEND, b"kept");
    initiator.feed(&reply(REVISION_1));
    initiator.connection.disconnect(initiator.now);
    assert_eq!(initiator.said(), [EMPTY_WRITE, &send(1, b"kept")]);
    assert!(initiator.socket.half_closed);
}

#[test]
fn unnegotiated_initiator_opens_the_gate_as_configured() {
    for answer in [REVISION_1, CLIENT_SERVER] {
        for (rtr, first) in [
            (RtrSet::ALL, Some(EMPTY_WRITE)),
            (Rtr::Read.into(), Some(EMPTY_WRITE)),
            (Rtr::Send.into(), Some(EMPTY_SEND)),
            (RtrSet::NONE, None),
        ] {
            let mut initiator = Endpoint::answered(&config(|it| it.rtr = rtr), answer);
            assert_eq!(initiator.said(), Vec::from_iter(first));
        }
    }
}

#[test]
fn unnegotiated_send_is_hidden_only_if_so_configured() {
    for (rtr, deliveries) in [(RtrSet::ALL, 1), (Rtr::Send.into(), 0)] {
        let (mut responder, _) = Endpoint::answering(&config(|it| it.rtr = rtr), REVISION_1);
        responder.post_receive(8);
        responder.hear(EMPTY_SEND);
        assert_eq!(responder.received().len(), deliveries);
    }
}

#[test]
fn unnegotiated_responder_is_established_by_its_reply_or_the_first_frame() {
    let mut responder = Endpoint::responder(&Config::default(), Instant::now());
    responder.socket.inbox = request(REVISION_1);
    responder.read(20);
    responder.write(19);
    assert!(!responder.is_established());
    responder.write(1);
    let agreement = responder.host.agreement.unwrap();
    assert!(agreement.peer_must_send_first);
    assert_eq!(agreement.read_depths, Config::default().read_depths);

    let late = config(|it| it.established = Established::FirstFrame);
    let (mut responder, _) = Endpoint::answering(&late, REVISION_1);
    assert!(!responder.is_established());
    responder.hear(EMPTY_WRITE);
    assert!(!responder.host.agreement.unwrap().peer_must_send_first);
}

#[test]
fn early_posts_are_held_in_order() {
    let mut pair = Pair::new(&Default::default(), Rng::with_seed(0));
    for side in &mut pair.sides {
        for message in [b"one", b"two"] {
            side.post(SEND, message);
            side.post_receive(3);
        }
    }
    pair.settle();
    pair.sides.iter().for_each(|side| assert_eq!(side.received(), [b"one", b"two"]));
}

#[test]
fn early_posts_are_flushed_if_the_connection_fails() {
    let mut initiator = Endpoint::calling(&Config::default());
    initiator.post(SEND, b"one");
    initiator.post(SEND, b"two");
    initiator.feed(&reply(&hex!("60 01 0000")));
    initiator.post(SEND, b"late");
    assert_eq!(initiator.host.outcomes, [Outcome::Flushed; 3]);
    assert_eq!(initiator.output(), []);
}

// The host itself checks that ESTABLISHED, deliveries and the one end come in that order.
#[test]
fn event_order_holds_when_everything_arrives_at_once() {
    let mut responder = Endpoint::responder(&Config::default(), Instant::now());
    responder.post_receive(8);
    responder.socket.inbox = [request(RTR_WRITE), fpdu(&send(1, b"hello"))].concat();
    responder.hang_up(Hangup::Reset);
    assert_eq!(responder.received(), [b"hello"]);
    assert!(matches!(responder.end(), End::Transport(_)));
    responder.connection.close(None, responder.now, &mut responder.host);
}

#[test]
fn event_order_holds_when_the_first_fpdu_is_half_a_terminate() {
    let offer = hex!("10 02 0004 8002 8002");
    let (mut responder, _) = Endpoint::answering(&config(|it| it.crc = false), &offer);
    responder.post_receive(4000);
    responder.hear(&untagged(0x0147, [0, 2, 1, 0], b""));
    fpdu(&send(1, &[7; 4000])).chunks(100).for_each(|chunk| responder.feed(chunk));
    assert_eq!(responder.received(), [[7; 4000]]);
}

#[test]
fn disconnect_sends_what_was_posted_then_half_closes_and_still_receives() {
    let mut endpoint = Endpoint::open(&Config::default());
    endpoint.post(SEND, b"last words");
    endpoint.post_receive(8);
    endpoint.connection.disconnect(endpoint.now);
    endpoint.write(1);
    endpoint.act();
    assert!(!endpoint.socket.half_closed);
    assert_eq!(endpoint.said(), [send(1, b"last words")]);
    assert!(endpoint.socket.half_closed);
    assert_eq!(endpoint.connection.stage(), Stage::Closing);
    endpoint.hear(&send(1, b"answer"));
    endpoint.hang_up(Hangup::Fin);
    assert_eq!(endpoint.received(), [b"answer"]);
    assert!(matches!(endpoint.end(), End::Closed));
}

#[test]
fn a_request_after_a_disconnect_is_flushed_and_does_not_delay_the_half_close() {
    let mut endpoint = Endpoint::open(&Config::default());
    endpoint.post(SEND, b"in time");
    endpoint.connection.disconnect(endpoint.now);
    endpoint.post(SEND, b"too late");
    assert_eq!(endpoint.connection.pending(), 2);
    assert_eq!(endpoint.said(), [send(1, b"in time")]);
    assert!(endpoint.socket.half_closed);
    endpoint.hang_up(Hangup::Fin);
    assert_eq!(endpoint.host.outcomes, [Outcome::Done, Outcome::Flushed]);
    assert!(matches!(endpoint.end(), End::Closed));
}

#[test]
fn rdmaps_reserved_bits_and_an_unused_stag_field_are_ignored() {
    let mut endpoint = Endpoint::open(&Config::default());
    endpoint.post_receive(8);
    endpoint.hear(&untagged(0x4173, [u32::MAX, 0, 1, 0], b"data"));
    assert_eq!(endpoint.received(), [b"data"]);
    assert_eq!(endpoint.host.deliveries[0].0.invalidated, None);
    assert_eq!(endpoint.connection.stage(), Stage::Established);
}

#[test]
fn abort_lingers_until_the_peer_closes_but_not_for_ever() {
    let mut endpoint = Endpoint::open(&Config::default());
    endpoint.connection.fail(End::Aborted);
    endpoint.settle();
    let (now, lingering) = (endpoint.now, endpoint.lingering.as_mut().unwrap());
    assert!(lingering.wants_input() && !lingering.is_over(now + Duration::from_millis(4999)));
    assert!(lingering.is_over(now + Duration::from_secs(5)));
    lingering.input_closed();
    assert!(lingering.is_over(now));
}

#[test]
fn finished_requests_are_never_flushed_and_unfinished_ones_are() {
    let mut endpoint = Endpoint::open(&Config::default());
    endpoint.host.batch = 1000;
    (0..2).for_each(|_| endpoint.post(SEND, b"data"));
    endpoint.write(2 * fpdu(&send(1, b"data")).len() - 1);
    endpoint.connection.fail(End::Aborted);
    endpoint.act();
    assert_eq!(endpoint.host.outcomes, [Outcome::Done, Outcome::Flushed]);
    assert_eq!(endpoint.connection.pending(), 0);
}

#[test]
fn no_receive_holds_the_send_and_lets_a_read_response_pass() {
    let mut endpoint = Endpoint::open(&Config::default());
    endpoint.post(Operation::Read(SOMEWHERE), b"....");
    endpoint.hear(&send(1, b"one"));
    endpoint.hear(&send(2, b"two"));
    endpoint.hear(&tagged(0xC142, 0x5151_5151, 0, b"data"));
    assert_eq!(endpoint.host.outcomes, [Outcome::Done]);
    assert!(endpoint.connection.awaits_receive());
    (0..2).for_each(|_| endpoint.post_receive(3));
    assert_eq!(endpoint.received(), [b"one", b"two"]);
    assert_eq!(endpoint.deadline(), None);
}

#[test]
fn no_receive_stops_reading_beyond_the_cap_even_for_empty_sends() {
    let mut endpoint = Endpoint::open(&config(|it| it.hold_limit = 100));
    (1..=20).for_each(|msn| endpoint.hear(&send(msn, b"")));
    assert!(!endpoint.connection.wants_input() && !endpoint.socket.inbox.is_empty());
    (0..20).for_each(|_| endpoint.post_receive(0));
    endpoint.settle();
    assert_eq!(endpoint.received().len(), 20);
}

#[test]
fn no_receive_terminates_at_once_when_strict() {
    let mut endpoint = Endpoint::open(&config(|it| it.timeouts.no_receive = Duration::ZERO));
    endpoint.socket.inbox = [fpdu(&send(1, b"")), fpdu(&terminate(&[0; 4]))].concat();
    assert_eq!(endpoint.said(), [terminate(&[&hex!("1202c000 0012"), EMPTY_SEND].concat())]);
}

#[test]
fn a_close_within_a_message_is_not_orderly() {
    let part_of_a_send = untagged(0x0143, [0, 0, 1, 0], b"part");
    for (bytes, is_held) in [
        (fpdu(&send(1, b"whole"))[..9].to_vec(), false),
        (fpdu(&part_of_a_send), false),
        (fpdu(&part_of_a_send), true),
        (fpdu(&tagged(0x8140, 1, 0, b"")), false),
        (fpdu(&tagged(0x8142, 0x5151_5151, 0, b"da")), false),
    ] {
        let mut endpoint = Endpoint::open(&Config::default());
        endpoint.post(Operation::Read(SOMEWHERE), b"....");
        if !is_held {
            endpoint.post_receive(8);
        }
        endpoint.settle();
        endpoint.feed(&bytes);
        endpoint.hang_up(Hangup::Fin);
        endpoint.post_receive(8);
        endpoint.settle();
        assert!(matches!(endpoint.end(), End::Interrupted(Wait::Frame)), "{bytes:02x?} {is_held}");
        assert!(endpoint.received().is_empty());
    }
}
