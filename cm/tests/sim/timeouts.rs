//! Every wait, from both sides of its limit.

use std::time::{Duration, Instant};

use hex_literal::hex;
use iwarp_cm::{Config, End, RequestReader, Wait};

use crate::{
    endpoint::{Endpoint, Hangup, config},
    script::*,
};

const TICK: Duration = Duration::from_millis(1);

#[track_caller]
fn ends_after(endpoint: &mut Endpoint, millis: u32) -> &End {
    endpoint.wait(TICK * (millis - 1));
    assert!(endpoint.host.end.is_none(), "ended early: {:?}", endpoint.host.end);
    endpoint.wait(TICK);
    endpoint.end()
}

#[test]
fn request() {
    let now = Instant::now();
    let mut reader = RequestReader::new(&Config::default(), now);
    reader.receive(b"MPA").unwrap();
    assert_eq!(reader.deadline(), now + Duration::from_secs(10));
}

#[test]
fn reply_however_it_trickles() {
    let mut initiator = Endpoint::calling(&Config::default());
    initiator.wait(TICK * 6000);
    initiator.feed(b"MPA");
    assert!(matches!(ends_after(&mut initiator, 4000), End::TimedOut(Wait::Reply)));
}

#[test]
fn first_frame() {
    let (mut responder, _) = Endpoint::answering(&Config::default(), RTR_WRITE);
    assert!(matches!(ends_after(&mut responder, 10_000), End::TimedOut(Wait::FirstFrame)));
    assert_eq!(responder.output(), []);
}

#[test]
fn rest_of_a_frame_counts_from_its_first_byte() {
    let mut endpoint = Endpoint::open(&Config::default());
    let two = fpdu(EMPTY_WRITE).repeat(2);
    for piece in [&two[..1], &two[1..21]] {
        endpoint.feed(piece);
        endpoint.wait(TICK * 20_000);
    }
    endpoint.feed(&two[21..25]);
    assert!(matches!(ends_after(&mut endpoint, 10_000), End::TimedOut(Wait::Frame)));
}

#[test]
fn disconnect() {
    let mut endpoint = Endpoint::open(&Config::default());
    endpoint.connection.disconnect(endpoint.now);
    assert!(matches!(ends_after(&mut endpoint, 5000), End::TimedOut(Wait::Disconnect)));
}

#[test]
fn no_receive_counts_from_the_last_delivery() {
    let mut endpoint = Endpoint::open(&Config::default());
    (1..=2).for_each(|msn| endpoint.hear(&send(msn, b"")));
    endpoint.wait(TICK * 4999);
    endpoint.post_receive(0);
    ends_after(&mut endpoint, 5000);
    let expected = [&hex!("1202c000 0012")[..], &send(2, b"")].concat();
    assert_eq!(endpoint.said(), [terminate(&expected)]);
}

#[test]
fn a_close_behind_held_sends_is_seen_after_a_last_call() {
    let mut endpoint = Endpoint::open(&Config::default());
    (1..=2).for_each(|msn| endpoint.hear(&send(msn, b"held")));
    endpoint.hang_up(Hangup::Fin);
    endpoint.wait(TICK * 249);
    endpoint.post_receive(4);
    assert!(matches!(ends_after(&mut endpoint, 250), End::Closed));
    assert_eq!(endpoint.received(), [b"held"]);
}

#[test]
fn a_silent_responder_is_nudged_four_times_and_one_that_spoke_never() {
    for (speaks, nudges) in [(false, 4), (true, 0)] {
        let mut initiator = Endpoint::answered(&Config::default(), RTR_WRITE);
        if speaks {
            initiator.hear(EMPTY_WRITE);
        }
        initiator.wait(Duration::from_secs(3600));
        assert_eq!(initiator.said(), vec![EMPTY_WRITE; 1 + nudges]);
        assert!(initiator.deadline().is_none() && initiator.host.end.is_none());
    }
}

#[test]
fn an_idle_connection_runs_no_timer() {
    assert_eq!(Endpoint::open(&Config::default()).deadline(), None);
    assert_eq!(Endpoint::answering(&Config::default(), REVISION_1).0.deadline(), None);
}

#[test]
fn the_longest_timeout_does_not_overflow() {
    let mut initiator = Endpoint::calling(&config(|it| it.timeouts.handshake = Duration::MAX));
    initiator.wait(Duration::from_secs(1 << 30));
    assert!(initiator.host.end.is_none());
}
