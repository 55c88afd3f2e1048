//! The startup frames, and the initiator's first FPDU.

use iwarp::{Access, Config, End, Revision, Rtr, RtrSet, Wait, Work};
use iwarp_tests::{
    Endpoint, PATIENCE, any_port, pattern,
    peer::{Peer, Segment, Startup, fpdu},
};

use crate::support::*;

#[test]
fn the_default_request_offers_every_rtr_and_asks_for_crcs() {
    let (_client, listener) = dialing(&Config::default());
    let request = Peer::accept(&listener).startup();
    assert_eq!(request.encode(), b"MPA ID Req Frame\x50\x02\x00\x04\xc0\x40\xc0\x40");
}

#[test]
fn the_default_reply_prefers_write_then_read_then_send() {
    for (offered, chosen) in [(0xc0, Rtr::Write), (0x40, Rtr::Read), (0, Rtr::Send)] {
        let mut request = Startup::enhanced(Some(Rtr::Send)).without_crc();
        request.private_data[2] = offered;
        let (_, mut reply) = Peer::requesting(&Endpoint::default(), &Config::default(), &request);
        // How many Reads it accepts is its own affair.
        reply.private_data[1] = request.private_data[1];
        assert_eq!(reply, Startup::enhanced(Some(chosen)).into_reply());
    }
}

#[test]
fn the_initiator_opens_the_gate_unseen_by_its_application() {
    let negotiated = RtrSet::ALL.iter().map(|rtr| (Startup::enhanced(Some(rtr)), rtr));
    let unnegotiated = [(Startup::basic(), Rtr::Write), (Startup::enhanced(None), Rtr::Write)];
    for (reply, rtr) in negotiated.chain(unnegotiated) {
        let (client, listener) = dialing(&patient());
        client.pair.post(Work::send(b"hello").id(7)).unwrap();
        post_receive(&client, 16);
        let mut peer = Peer::accept(&listener);
        peer.startup();
        assert!(peer.hears_nothing());
        peer.send_startup(&reply.into_reply());

        let (first, model) = (peer.segment(), Segment::rtr(rtr));
        assert_eq!((first.opcode, first.payload.len()), (model.opcode, model.payload.len()));
        if rtr == Rtr::Read {
            peer.send(&first.response(&[]));
        }
        assert_eq!(peer.message(), Segment::send(if rtr == Rtr::Send { 2 } else { 1 }, b"hello"));
        peer.send(&Segment::send(1, b"answer"));
        assert_eq!(message(&client), b"answer");
        assert_eq!(client.sent().id, 7);
        assert!(client.sends.poll().is_none());
    }
}

#[test]
fn an_initiator_without_rtr_sends_nothing_hidden() {
    let (client, listener) = dialing(&config(|it| it.rtr = RtrSet::NONE));
    let mut peer = Peer::accept(&listener);
    peer.startup();
    peer.send_startup(&Startup::enhanced(None).into_reply());
    established(&client);
    client.pair.post(Work::send(b"hello")).unwrap();
    assert_eq!(peer.segment(), Segment::send(1, b"hello"));
}

#[test]
fn a_request_that_meets_a_close_or_reset_is_repeated_at_revision_1() {
    for hang_up in [drop, Peer::reset] {
        let (client, listener) = dialing(&patient());
        client.pair.post(Work::send(b"hello")).unwrap();
        let mut peer = Peer::accept(&listener);
        assert_eq!(peer.startup().revision, 2);
        hang_up(peer);

        let mut peer = Peer::accept(&listener);
        assert_eq!(peer.startup(), Startup::basic());
        peer.send_startup(&Startup::basic().into_reply());
        assert_eq!(established(&client).wire.unwrap().revision, Revision::One);
        assert_eq!(peer.message(), Segment::send(1, b"hello"));
    }
}

#[test]
fn a_request_is_repeated_only_once() {
    let (client, listener) = dialing(&patient());
    assert_eq!([(); 2].map(|()| Peer::accept(&listener).startup().revision), [2, 1]);
    let end = connect_failed(&client);
    assert!(matches!(end, End::Interrupted(Wait::Reply)), "{end:?}");
}

#[test]
fn a_stream_may_arrive_byte_by_byte() {
    for crc in [true, false] {
        let server = Endpoint::default();
        let config = config(|it| it.crc = crc);
        let listener = server.domain.device().listen(any_port(), &config).unwrap();
        let mut peer = Peer::dial(listener.address());
        let mut request = Startup::enhanced(Some(Rtr::Write)).without_crc();
        request.private_data.extend(b"greeting");
        request.encode().chunks(1).for_each(|byte| peer.send_bytes(byte));
        let mut request = listener.requests().next_timeout(PATIENCE).unwrap();
        assert_eq!(request.private_data(), b"greeting");
        server.pair.accept(&mut request, &[]).unwrap();
        peer.startup();

        // Long enough to be read straight into place when there is no CRC.
        let (written, sent) = (pattern(1, 9001), pattern(2, 99));
        let access = Access::REMOTE_WRITE | Access::REMOTE_READ;
        let region = server.domain.region(written.len(), access).unwrap();
        let (stag, address) = (region.remote().key.0, region.remote().address);
        let read = Segment::read_request(1, stag, address, 9001);
        post_receive(&server, sent.len());
        let script = [
            &Segment::rtr(Rtr::Write),
            &Segment::write(stag, address, &written),
            &read,
            &Segment::send(1, &sent),
        ];
        for byte in script.iter().flat_map(|segment| fpdu(&segment.encode())) {
            // Each poll reads what has come, so the bytes do not pile up.
            assert!(server.receives.poll().is_none());
            peer.send_bytes(&[byte]);
        }
        assert_eq!(message(&server), sent);
        assert_eq!(peer.message(), read.response(&written));
    }
}
