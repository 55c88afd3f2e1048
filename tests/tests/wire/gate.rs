//! A responder is silent until the first FPDU is whole and valid (RFC 5044 §7.1.2).

use std::{fmt, sync::mpsc};

use iwarp::{End, Established, Event, Rtr, RtrSet, Status, Work};
use iwarp_tests::{
    Endpoint, PATIENCE,
    child::{self, Child},
    peer::{Peer, Segment, Startup, fpdu},
};
use tracing::{Level, Metadata, field::Field, span};

use crate::support::*;

/// Each way to connect: the Request, and the kind of the first FPDU.
fn openings() -> impl Iterator<Item = (Startup, Rtr)> {
    let negotiated = RtrSet::ALL.iter().map(|rtr| (Startup::enhanced(Some(rtr)), rtr));
    let unnegotiated = [Startup::basic(), Startup::enhanced(None)]
        .into_iter()
        .flat_map(|request| [(request.clone(), Rtr::Write), (request, Rtr::Read)]);
    negotiated.chain(unnegotiated)
}

/// A responder with a Send posted before it accepted and one after, and a peer that has its Reply.
fn eager_responder(request: &Startup) -> (Endpoint, Peer) {
    let server = Endpoint::default();
    post_receive(&server, 16);
    server.pair.post(Work::send(b"early")).unwrap();
    let (peer, _) = Peer::requesting(&server, &config(|it| it.crc = false), request);
    server.pair.post(Work::send(b"late")).unwrap();
    (server, peer)
}

#[track_caller]
fn assert_all_flushed(server: &Endpoint) {
    let completions = [server.sent(), server.sent(), server.received()];
    assert_eq!(completions.map(|it| it.status), [Status::Flushed; 3]);
}

#[test]
fn the_last_byte_of_the_first_frame_opens_the_gate() {
    for (request, rtr) in openings() {
        let (server, mut peer) = eager_responder(&request);
        for byte in fpdu(&Segment::rtr(rtr).encode()) {
            // A poll does the engine's work, so what it would send has been sent.
            assert!(server.sends.poll().is_none() && peer.hears_nothing(), "{request:?} {rtr}");
            peer.send_bytes(&[byte]);
        }
        assert_eq!(peer.message(), Segment::send(1, b"early"));
        assert_eq!(peer.message(), Segment::send(2, b"late"));

        // The first FPDU has taken no receive.
        peer.send(&Segment::send(if rtr == Rtr::Send { 2 } else { 1 }, b"answer"));
        assert_eq!(message(&server), b"answer");
    }
}

#[test]
fn a_first_frame_that_is_cut_short_meets_silence_to_the_end() {
    let without_crc = openings().map(|(request, rtr)| (request.without_crc(), rtr));
    for (request, rtr) in openings().chain(without_crc) {
        let frame = fpdu(&Segment::rtr(rtr).encode());
        for len in [0, 2, frame.len() - 4, frame.len() - 1] {
            let (server, mut peer) = eager_responder(&request);
            peer.send_bytes(&frame[..len]);
            peer.half_close();
            assert_eq!(peer.rest(), [], "{request:?} {rtr} cut at {len}");
            assert_all_flushed(&server);
        }
    }
}

#[test]
fn a_corrupt_first_frame_gets_a_close_and_no_terminate() {
    for (request, rtr) in openings() {
        let (server, mut peer) = eager_responder(&request);
        let mut frame = fpdu(&Segment::rtr(rtr).encode());
        *frame.last_mut().unwrap() ^= 1;
        peer.send_bytes(&frame);
        assert_eq!(peer.rest(), [], "{request:?} {rtr}");
        assert_all_flushed(&server);
        let end = server.pair.wait_ended();
        assert!(matches!(&end, End::Mpa { reason, .. } if reason.contains("wrong CRC")), "{end:?}");
    }
}

#[test]
fn with_an_rtr_the_responder_is_established_by_it() {
    for rtr in RtrSet::ALL.iter() {
        let (server, mut peer) = eager_responder(&Startup::enhanced(Some(rtr)));
        assert!(server.pair.events().try_next().is_none());
        peer.send(&Segment::rtr(rtr));
        let info = established(&server);
        assert_eq!((info.wire.unwrap().rtr, info.peer_must_send_first), (Some(rtr), false));
    }
}

#[test]
fn without_an_rtr_the_responder_is_established_by_its_reply() {
    for request in [Startup::basic(), Startup::enhanced(None)] {
        let (server, peer) = eager_responder(&request);
        let info = established(&server);
        assert!(info.peer_must_send_first && peer.hears_nothing());
        assert!(info.read_depths.ird > 0 && info.read_depths.ord > 0);
    }
}

#[test]
fn the_responder_can_be_told_to_wait_for_the_first_frame() {
    let config = config(|it| it.established = Established::FirstFrame);
    for request in [Startup::basic(), Startup::enhanced(None)] {
        let server = Endpoint::default();
        drop(Peer::requesting(&server, &config, &request));
        let event = server.event();
        assert!(matches!(event, Event::ConnectFailed(_)), "{event:?}");

        let server = Endpoint::default();
        post_receive(&server, 16);
        let (mut peer, _) = Peer::requesting(&server, &config, &request);
        peer.send(&Segment::send(1, b"first"));
        assert_eq!(message(&server), b"first");
        assert!(matches!(server.pair.events().try_next(), Some(Event::Established(_))));
    }
}

#[test]
fn sends_that_stay_held_are_logged() {
    // A subscriber is global, and would hear the other tests.
    if child::argument().is_none() {
        let mut child = Child::spawn("gate::sends_that_stay_held_are_logged", "");
        let line = child.line();
        assert!(line.starts_with("peer 127.0.0.1:") && line.contains("sends are held"), "{line}");
        return child.join();
    }
    let (sender, warnings) = mpsc::channel();
    tracing::subscriber::set_global_default(Warnings(sender)).unwrap();
    let (_server, peer) = eager_responder(&Startup::basic());
    eprintln!("{}", warnings.recv_timeout(PATIENCE).unwrap());
    assert!(peer.hears_nothing());
}

struct Warnings(mpsc::Sender<String>);

impl tracing::Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| {
            let _ = self.0.send(format!("{value:?}"));
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
