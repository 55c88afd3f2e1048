//! Sends that arrive before their receives.

use std::time::{Duration, Instant};

use iwarp::{Cause, End, RemoteRegion, Work};
use iwarp_tests::{
    Endpoint, pattern,
    peer::{Peer, Segment, fpdu},
};

use crate::support::*;

/// A server that has been sent a message for which it has no receive.
fn holding() -> (Endpoint, Peer) {
    let server = Endpoint::default();
    let mut peer = Peer::connected_to(&server, &patient());
    peer.send(&Segment::send(1, b"held"));
    (server, peer)
}

#[test]
fn a_read_response_passes_a_held_send() {
    let (server, mut peer) = holding();
    let source = RemoteRegion::from_bytes(&[1; RemoteRegion::LEN]).unwrap().slice(..4).unwrap();
    server.pair.post(Work::read(server.domain.buffer(4).unwrap(), source)).unwrap();
    let response = peer.message().response(b"read");
    peer.send(&response);
    assert_eq!(&server.sent().into_buffer().unwrap()[..], b"read");
    post_receive(&server, 16);
    assert_eq!(message(&server), b"held");
}

#[test]
fn a_fin_is_seen_behind_a_held_send() {
    let (server, peer) = holding();
    peer.half_close();
    let end = disconnected(&server);
    assert!(matches!(end, End::Closed), "{end:?}");
}

#[test]
fn beyond_the_cap_tcp_pushes_back_and_nothing_is_lost() {
    const LEN: usize = 60_000;
    // Far more than the cap and both sockets' buffers take.
    const FLOOD: u32 = 2000;
    for crc in [true, false] {
        let server = Endpoint::default();
        let mut peer = Peer::connected_to(&server, &config(|it| it.crc = crc));
        let sends = (1..FLOOD).map(|msn| Segment::send(msn, &pattern(msn.into(), LEN)));
        for msn in 1..=peer.send_until_blocked(sends) {
            post_receive(&server, LEN);
            assert!(message(&server) == pattern(msn as u64, LEN), "message {msn}");
        }
    }
}

#[test]
fn a_send_is_held_only_for_the_set_time() {
    for (timeout, hold_limit) in [(BRIEF, 1 << 20), (BRIEF, 0), (Duration::ZERO, 1 << 20)] {
        let server = Endpoint::default();
        let config = config(|it| (it.timeouts.no_receive, it.hold_limit) = (timeout, hold_limit));
        let mut peer = Peer::connected_to(&server, &config);
        let start = Instant::now();
        peer.send(&Segment::send(1, b"unwanted"));
        assert_terminates(&server, &mut peer, Cause::NO_BUFFER);
        assert!(start.elapsed() >= timeout);
    }
}

#[test]
fn with_no_time_to_wait_nothing_behind_the_send_is_looked_at() {
    let server = Endpoint::default();
    let config = config(|it| it.timeouts.no_receive = Duration::ZERO);
    let mut peer = Peer::connected_to(&server, &config);
    let wrong_crc = vec![0; 8];
    peer.send_bytes(&[fpdu(&Segment::send(1, b"unwanted").encode()), wrong_crc].concat());
    assert_terminates(&server, &mut peer, Cause::NO_BUFFER);
}
