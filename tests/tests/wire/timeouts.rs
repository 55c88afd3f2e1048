//! A peer that stalls is given up, though the application makes no call.

use std::time::Instant;

use iwarp::{Access, End, Rtr, Status, Wait};
use iwarp_tests::{
    Endpoint, PATIENCE, any_port, device,
    peer::{Peer, Segment, Startup, fpdu},
};

use crate::support::*;

#[track_caller]
fn assert_timed_out(end: End, wait: Wait, start: Instant) {
    assert!(matches!(end, End::TimedOut(what) if what == wait), "{end:?}");
    assert!(start.elapsed() >= BRIEF);
}

#[test]
fn a_request_that_stalls() {
    let listener =
        device().listen(any_port(), &config(|it| it.timeouts.handshake = BRIEF)).unwrap();
    for len in [0, 19] {
        let (start, mut peer) = (Instant::now(), Peer::dial(listener.address()));
        peer.send_bytes(&Startup::basic().encode()[..len]);
        assert_eq!(peer.rest(), []);
        assert!(start.elapsed() >= BRIEF && listener.requests().try_next().is_none());
    }
}

#[test]
fn a_reply_that_never_comes() {
    let start = Instant::now();
    let (client, _listener) = dialing(&config(|it| it.timeouts.handshake = BRIEF));
    assert_timed_out(connect_failed(&client), Wait::Reply, start);
}

#[test]
fn an_rtr_that_never_comes() {
    let (server, listener) =
        (Endpoint::default(), device().listen(any_port(), &patient()).unwrap());
    let (start, mut peer) = (Instant::now(), Peer::dial(listener.address()));
    peer.send_startup(&Startup::enhanced(Some(Rtr::Write)));
    let mut request = listener.requests().next_timeout(PATIENCE).unwrap();
    request.config_mut().timeouts.handshake = BRIEF;
    server.pair.accept(&mut request, &[]).unwrap();
    peer.startup();
    assert_eq!(peer.rest(), []);
    assert_timed_out(connect_failed(&server), Wait::FirstFrame, start);
}

#[test]
fn a_frame_that_stalls() {
    for (crc, len) in [(true, 1), (true, 100), (false, 1), (false, 100)] {
        let server = Endpoint::default();
        post_receive(&server, 16);
        let region = server.domain.region(20_000, Access::REMOTE_WRITE).unwrap();
        let write = Segment::write(region.remote().key.0, region.remote().address, &[1; 20_000]);
        let config = config(|it| (it.crc, it.timeouts.frame) = (crc, BRIEF));
        let mut peer = Peer::connected_to(&server, &config);
        let start = Instant::now();
        peer.send_bytes(&fpdu(&write.encode())[..len]);
        assert_timed_out(disconnected(&server), Wait::Frame, start);
        assert_eq!(server.received().status, Status::Flushed);
    }
}

#[test]
fn a_disconnect_that_is_not_answered() {
    let server = Endpoint::default();
    let mut peer = Peer::connected_to(&server, &config(|it| it.timeouts.linger = BRIEF));
    let start = Instant::now();
    server.pair.disconnect();
    assert_eq!(peer.rest(), []);
    assert_timed_out(disconnected(&server), Wait::Disconnect, start);
}

#[test]
fn a_message_that_stalls_between_frames() {
    let server = Endpoint::default();
    post_receive(&server, 16);
    let mut peer = Peer::connected_to(&server, &config(|it| it.timeouts.frame = BRIEF));
    let start = Instant::now();
    peer.send(&Segment::send(1, &[1; 16]).split(8).next().unwrap());
    assert_timed_out(disconnected(&server), Wait::Frame, start);
    assert_eq!(server.received().status, Status::Flushed);
}
