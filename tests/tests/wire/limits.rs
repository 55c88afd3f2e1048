//! What one peer, or one listener's peers, can make the device keep.

use std::{iter, time::Duration};

use iwarp::{Access, Capacity, Cause, End, Wait, Work};
use iwarp_tests::{
    Endpoint, PATIENCE, any_port, device,
    peer::{Peer, Segment, Startup, fpdu},
};

use crate::{resources::*, support::*};

const BACKLOG: usize = 8;

#[test]
fn the_oldest_silent_peer_makes_way() {
    capped("limits::the_oldest_silent_peer_makes_way", || {
        let listener = device().listen(any_port(), &config(|it| it.backlog = BACKLOG)).unwrap();
        let peers = [(); 3 * BACKLOG].map(|()| Peer::dial(listener.address()));
        let (old, young) = peers.split_at(2 * BACKLOG);
        assert!(old.iter().all(Peer::is_closed) && young.iter().all(Peer::hears_nothing));
        assert_serves(&listener);
    });
}

#[test]
fn undecided_requests_wait_in_the_kernel() {
    capped("limits::undecided_requests_wait_in_the_kernel", || {
        let listener = device().listen(any_port(), &config(|it| it.backlog = BACKLOG)).unwrap();
        let request = || {
            let mut peer = Peer::dial(listener.address());
            peer.send_startup(&Startup::basic());
            peer
        };
        let next = || listener.requests().next_timeout(PATIENCE).unwrap();
        let undecided = [(); BACKLOG].map(|()| (request(), next()));
        let _waiting = request();
        assert_comes_to_rest();
        assert!(listener.requests().try_next().is_none());
        drop(undecided);
        next();
    });
}

#[test]
fn private_data_is_refused_by_its_stated_length() {
    capped("limits::private_data_is_refused_by_its_stated_length", || {
        let frame = |len| Startup { private_data: vec![7; len], ..Startup::basic() };
        let listener = device().listen(any_port(), &patient()).unwrap();
        for len in [513, 65_535] {
            let mut peer = Peer::dial(listener.address());
            peer.send_bytes(&frame(len).encode()[..20]);
            assert!(peer.is_closed() && listener.requests().try_next().is_none());

            let (client, listener) = dialing(&patient());
            let mut peer = Peer::accept(&listener);
            peer.send_bytes(&frame(len).into_reply().encode()[..20]);
            assert!(matches!(connect_failed(&client), End::Mpa { .. }));
        }
        let mut peer = Peer::dial(listener.address());
        peer.send_startup(&frame(512));
        assert_eq!(listener.requests().next_timeout(PATIENCE).unwrap().private_data(), [7; 512]);
    });
}

#[test]
fn queues_are_as_deep_as_stated_and_no_deeper() {
    capped("limits::queues_are_as_deep_as_stated_and_no_deeper", || {
        const DEPTH: u32 = 1 << 16;
        let it = Endpoint::new(Capacity::new(DEPTH, DEPTH));
        for posted in 0..=DEPTH {
            let accepted = [it.pair.post(Work::send(b"x")), it.pair.post_receive(0, ())];
            assert_eq!(accepted.map(|it| it.is_ok()), [posted < DEPTH; 2]);
        }
        for capacity in [Capacity::new(DEPTH + 1, 1), Capacity::new(1, u32::MAX)] {
            let error = it.domain.queue_pair(&it.sends, &it.receives, capacity).unwrap_err();
            assert!(error.to_string().contains("the limit is 65536"), "{error}");
        }
        device().completion_queue(1 << 22).unwrap();
        device().completion_queue((1 << 22) + 1).unwrap_err();
    });
}

/// Sends all but the end of `bytes`, far faster than any timeout, until the connection is closed.
#[track_caller]
fn dribble_until_closed(peer: &mut Peer, bytes: &[u8]) {
    let is_closed = bytes[..bytes.len() - 1].chunks(1).any(|byte| {
        std::thread::sleep(BRIEF / 10);
        !peer.try_send_bytes(byte)
    });
    assert!(is_closed, "each byte has bought more time");
}

#[test]
fn dribbling_buys_no_time() {
    capped("limits::dribbling_buys_no_time", || {
        let hasty = config(|it| (it.timeouts.handshake, it.timeouts.linger) = (BRIEF, BRIEF));
        let request = Startup { private_data: vec![0; 512], ..Startup::basic() };
        let listener = device().listen(any_port(), &hasty).unwrap();
        dribble_until_closed(&mut Peer::dial(listener.address()), &request.encode());

        for crc in [true, false] {
            let server = Endpoint::default();
            post_receive(&server, 2000);
            let config = config(|it| (it.crc, it.timeouts.frame) = (crc, BRIEF));
            let mut peer = Peer::connected_to(&server, &config);
            let frame = fpdu(&Segment::send(1, &[0; 2000]).encode());
            peer.send_bytes(&frame[..100]);
            dribble_until_closed(&mut peer, &frame[100..]);
            assert!(matches!(disconnected(&server), End::TimedOut(Wait::Frame)));
        }

        let server = Endpoint::default();
        let mut peer = Peer::connected_to(&server, &config(|it| it.timeouts.linger = BRIEF));
        drop(server);
        dribble_until_closed(&mut peer, &[0; 2000]);
    });
}

#[test]
fn held_frames_are_bounded_whatever_their_size() {
    capped("limits::held_frames_are_bounded_whatever_their_size", || {
        for len in [0, 60_000] {
            let (server, before) = (Endpoint::default(), memory());
            let mut peer = Peer::connected_to(&server, &config(|it| it.hold_limit = 64 << 10));
            let flood = (1..1_000_000 / (1 + len / 1000) as u32)
                .map(|msn| Segment::send(msn, &vec![0; len]));
            peer.send_until_blocked(flood);
            assert!(memory() < before + (2 << 20), "{before} to {}", memory());
            // Nobody is reading the socket, so its error stays pending.
            peer.reset();
            assert_comes_to_rest();
        }
    });
}

#[test]
fn frames_that_achieve_nothing_leave_nothing() {
    capped("limits::frames_that_achieve_nothing_leave_nothing", || {
        let server = Endpoint::default();
        post_receive(&server, 16);
        let mut peer = Peer::connected_to(&server, &patient());
        let idle = [Segment::write(0, 0, &[]), Segment { last: false, ..Segment::send(1, &[]) }];
        let (flood, before) = (idle.map(|it| fpdu(&it.encode())).concat().repeat(1000), memory());
        iter::repeat_n(&flood, 50).for_each(|flood| peer.send_bytes(flood));
        peer.send(&Segment::send(1, b"at last"));
        assert_eq!(message(&server), b"at last");
        assert!(memory() < before + (1 << 20), "{before} to {}", memory());
        assert!(server.pair.events().try_next().is_none());
    });
}

#[test]
fn responses_that_nobody_reads_do_not_pile_up() {
    capped("limits::responses_that_nobody_reads_do_not_pile_up", || {
        let (server, listener) =
            (Endpoint::default(), device().listen(any_port(), &patient()).unwrap());
        let region = server.domain.region(1 << 20, Access::REMOTE_READ).unwrap();
        let (remote, before) = (region.remote(), memory());
        let mut peer = admit(&server, &listener, Peer::dial_with_small_window(listener.address()));
        for msn in 1..200 {
            peer.send(&Segment::read_request(msn, remote.key.0, remote.address, 1 << 20));
        }
        let end = disconnected(&server);
        assert!(matches!(end, End::TerminateSent { cause: Cause::NO_BUFFER, .. }), "{end:?}");
        assert_comes_to_rest();
        assert!(memory() < before + (2 << 20), "{before} to {}", memory());
    });
}

#[test]
fn a_window_that_stays_shut_is_not_death() {
    const LEN: usize = 8 << 20;
    let config = config(|it| it.timeouts.dead_peer = Duration::from_secs(1));
    let (server, listener) = (Endpoint::default(), device().listen(any_port(), &config).unwrap());
    let mut peer = admit(&server, &listener, Peer::dial_with_small_window(listener.address()));
    server.pair.post(Work::send(server.domain.buffer(LEN).unwrap())).unwrap();
    let event = server.pair.events().next_timeout(Duration::from_secs(4));
    assert!(event.is_none(), "{event:?}");
    assert_eq!(peer.message().payload.len(), LEN);
    server.sent().check().unwrap();
}
