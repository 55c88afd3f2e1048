//! A violation gives the right Terminate, a flush and an event, and touches no memory.

use iwarp::{Access, Cause, End, Status, Work};
use iwarp_tests::{
    Endpoint, connected,
    peer::{Peer, Segment, fpdu},
};

use crate::support::*;

/// Long enough to be read straight into place when there is no CRC.
const LEN: usize = 20_000;

/// Sends what `offence` makes of the STag and address of a region that may only be written.
#[track_caller]
fn assert_refused(crc: bool, cause: Cause, offence: impl Fn(u32, u64) -> Vec<u8>) {
    let server = Endpoint::default();
    let region = server.domain.region(LEN, Access::REMOTE_WRITE).unwrap();
    post_receive(&server, 16);
    post_receive(&server, 16);
    let mut peer = Peer::connected_to(&server, &config(|it| it.crc = crc));
    for part in offence(region.remote().key.0, region.remote().address).chunks(1000) {
        assert!(server.sends.poll().is_none());
        peer.send_bytes(part);
    }
    assert_terminates(&server, &mut peer, cause);
    let first = if cause == Cause::MESSAGE_TOO_LONG { Status::TooLong } else { Status::Flushed };
    assert_eq!([(); 2].map(|()| server.receives.poll().unwrap().status), [first, Status::Flushed]);
    assert!(region.to_vec() == [0; LEN] && server.pair.events().try_next().is_none());
}

#[test]
fn bad_segments_end_their_connection_only() {
    type Offence = fn(u32, u64) -> Segment;
    let offences: [(Cause, Offence); 10] = [
        (Cause::TAGGED_INVALID_STAG, |stag, at| Segment::write(stag ^ 1, at, &[1; LEN])),
        (Cause::TAGGED_BOUNDS, |stag, at| Segment::write(stag, at + 1, &[1; LEN])),
        (Cause::ACCESS_RIGHTS, |stag, at| Segment::read_request(1, stag, at, 8)),
        (Cause::INVALID_STAG, |stag, at| Segment::read_request(1, stag ^ 1, at, 8)),
        (Cause::MESSAGE_TOO_LONG, |_, _| Segment::send(1, &[1; 17])),
        (Cause::INVALID_MSN, |_, _| Segment::send(0, b"old")),
        (Cause::INVALID_QUEUE, |_, _| Segment::untagged(Segment::SEND, 9, 1, b"lost")),
        (Cause::UNEXPECTED_OPCODE, |_, _| Segment::untagged(15, 0, 1, b"odd")),
        (Cause::UNTAGGED_VERSION, |_, _| Segment { ddp_version: 2, ..Segment::send(1, b"new") }),
        (Cause::RDMAP_VERSION, |_, _| Segment { rdmap_version: 2, ..Segment::send(1, b"new") }),
    ];
    let (client, server) = connected();
    for (cause, offence) in offences {
        for crc in [true, false] {
            assert_refused(crc, cause, |stag, at| fpdu(&offence(stag, at).encode()));
        }
    }
    post_receive(&server, 16);
    client.pair.post(Work::send(b"unharmed")).unwrap();
    assert_eq!(message(&server), b"unharmed");
}

#[test]
fn a_write_with_a_wrong_crc_places_nothing() {
    assert_refused(true, Cause::CRC, |stag, at| {
        let mut frame = fpdu(&Segment::write(stag, at, &[1; LEN]).encode());
        frame[LEN / 2] ^= 2;
        frame
    });
}

#[test]
fn a_terminate_is_reported_and_not_answered() {
    let server = Endpoint::default();
    post_receive(&server, 16);
    let mut peer = Peer::connected_to(&server, &patient());
    peer.send(&Segment::untagged(Segment::TERMINATE, 2, 1, &[0x12, 2, 0, 0]));
    assert_eq!(peer.rest(), []);
    let end = disconnected(&server);
    assert!(matches!(end, End::TerminateReceived { cause: Cause::NO_BUFFER, .. }), "{end:?}");
    assert_eq!(server.received().status, Status::Flushed);
}

#[test]
fn a_repeated_segment_does_not_pass_for_a_missing_one() {
    for is_read in [false, true] {
        let server = Endpoint::default();
        let mut peer = Peer::connected_to(&server, &patient());
        let (whole, cause) = if is_read {
            let source = iwarp::RemoteRegion { address: 0, len: 24, key: iwarp::Stag(1) };
            server.pair.post(iwarp::Work::read(server.domain.buffer(24).unwrap(), source)).unwrap();
            (peer.segment().response(&[1; 24]), Cause::STREAM_CATASTROPHE)
        } else {
            post_receive(&server, 24);
            (Segment::send(1, &[1; 24]), Cause::INVALID_MESSAGE_OFFSET)
        };
        let parts: Vec<_> = whole.split(8).collect();
        [0, 0, 2].iter().for_each(|index| peer.send(&parts[*index]));
        assert_terminates(&server, &mut peer, cause);
    }
}
