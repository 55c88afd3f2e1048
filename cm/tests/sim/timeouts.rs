//! Every wait, from both sides of its limit.

use std::time::{Duration, Instant};

use hex_literal::hex;
use iwarp_cm::{Config, End, RequestReader, Stage, Wait, Warning};

use crate::{
    endpoint::{Endpoint, Hangup, SEND, config},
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

/// An endpoint whose peer has sent three messages that found no receive, and has left.
fn left_with_held_sends(no_receive: Duration) -> Endpoint {
    let mut endpoint = Endpoint::open(&config(|it| it.timeouts.no_receive = no_receive));
    endpoint.host.takes_late_deliveries = true;
    (1..=3).for_each(|msn| endpoint.hear(&send(msn, &[msn as u8])));
    endpoint.hang_up(Hangup::Fin);
    endpoint
}

#[test]
fn held_sends_delay_the_news_of_a_close_and_then_outlive_it() {
    let mut endpoint = left_with_held_sends(Duration::MAX);
    endpoint.wait(TICK * 1999);
    endpoint.post_receive(1);
    assert!(matches!(ends_after(&mut endpoint, 2000), End::Closed));
    for _ in 0..2 {
        endpoint.wait(Duration::from_secs(86_400));
        endpoint.post_receive(1);
    }
    assert_eq!(endpoint.received(), [[1], [2], [3]]);
    assert!(!endpoint.connection.awaits_receive());
}

#[test]
fn the_receive_timeout_applies_after_a_close_too() {
    for timeout in [1000, 5000] {
        let mut endpoint = left_with_held_sends(TICK * timeout);
        for wait in [timeout - 1, timeout + 1] {
            endpoint.wait(TICK * wait);
            endpoint.post_receive(1);
        }
        endpoint.settle();
        assert!(matches!(endpoint.end(), End::Closed));
        assert_eq!(endpoint.received(), [[1]]);
        assert_eq!(endpoint.warnings, [Warning::HeldMessagesDropped]);
    }
}

#[test]
fn a_disconnect_gives_up_held_sends() {
    for before in [0, 3000] {
        let mut endpoint = left_with_held_sends(Duration::MAX);
        endpoint.wait(TICK * before);
        endpoint.connection.disconnect(endpoint.now);
        endpoint.wait(TICK * 250);
        assert!(matches!(endpoint.end(), End::Closed));
        assert!(!endpoint.connection.awaits_receive());
    }
}

#[test]
fn a_shared_receive_queue_gets_every_held_send_before_the_end() {
    let mut endpoint = Endpoint::open(&config(|it| it.timeouts.no_receive = Duration::MAX));
    endpoint.connection.deliver_before_ending();
    endpoint.hear(&send(1, b"held"));
    endpoint.hang_up(Hangup::Fin);
    endpoint.wait(Duration::from_secs(86_400));
    assert_eq!(endpoint.warnings, [Warning::NoReceive]);
    endpoint.post_receive(4);
    endpoint.settle();
    assert_eq!(endpoint.received(), [b"held"]);
    assert!(matches!(endpoint.end(), End::Closed));
}

#[test]
fn a_refusal_counts_at_once_or_after_half_a_second() {
    for (is_patient, redials, millis) in [(false, 0, 0), (true, 9, 500)] {
        let mut initiator = Endpoint::calling(&Config::default());
        let start = initiator.now;
        if is_patient {
            initiator.connection.await_late_listener();
        }
        initiator.hang_up(Hangup::Refusal);
        while initiator.host.end.is_none() {
            let wait = initiator.deadline().unwrap() - initiator.now;
            initiator.wait(wait);
            assert_eq!(initiator.output()[17], 2, "it still offers revision 2");
            initiator.hang_up(Hangup::Refusal);
        }
        assert_eq!((initiator.redials, initiator.now - start), (redials, TICK * millis));
    }
}

#[test]
fn the_fin_keeps_its_distance_from_the_last_fpdu_of_a_slow_remote_peer() {
    for (answer, delay) in [(1, 32), (50, 200)] {
        let (mut responder, _) = Endpoint::answering(&Config::default(), RTR_WRITE);
        responder.connection.peer_is_remote(responder.now);
        responder.wait(TICK * answer);
        (0..2).for_each(|_| responder.hear(EMPTY_WRITE));
        responder.connection.disconnect(responder.now);
        responder.wait(TICK * (delay - 1));
        responder.hear(EMPTY_WRITE);
        assert!(!responder.socket.half_closed);
        responder.wait(TICK);
        assert!(responder.socket.half_closed);
    }
}

#[test]
fn a_disconnect_can_wait_for_the_connection_to_come_up() {
    let (mut responder, _) = Endpoint::answering(&Config::default(), RTR_WRITE);
    responder.post(SEND, b"last");
    responder.connection.disconnect_when_up(responder.now);
    responder.wait(TICK * 9000);
    assert!(responder.connection.stage() == Stage::Connecting && !responder.socket.half_closed);
    responder.hear(EMPTY_WRITE);
    assert_eq!(responder.said(), [send(1, b"last")]);
    assert!(responder.socket.half_closed);
    assert!(matches!(ends_after(&mut responder, 5000), End::TimedOut(Wait::Disconnect)));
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
