//! The messages of RFC 7306, byte for byte, and peers that lack them.

use iwarp::{Access, Atomic, Cause, End, RemoteRegion, Rtr, Stag, Status, Work};
use iwarp_tests::{
    Endpoint,
    peer::{Peer, Segment, Startup},
};

use crate::support::*;

const TARGET: RemoteRegion =
    RemoteRegion { address: 0x1122_3344_5566_7788, len: 8, key: Stag(0xa1a2_a3a4) };

fn connected() -> (Endpoint, Peer) {
    let server = Endpoint::default();
    let peer = Peer::connected_to(&server, &patient());
    (server, peer)
}

/// A whole untagged message with this RDMAP control byte (§4.1).
fn untagged(control: u8, queue: u8, msn: u8, payload: &[u8]) -> Vec<u8> {
    [&[0x41, control, 0, 0, 0, 0, 0, 0, 0, queue, 0, 0, 0, msn, 0, 0, 0, 0], payload].concat()
}

/// An Atomic Request's header (§5.2.1). `operands` are the add or swap data and mask, then the
/// compare data and mask.
fn atomic_request(code: u8, id: &[u8], target: RemoteRegion, operands: [u64; 4]) -> Vec<u8> {
    let (stag, offset) = (target.key.0.to_be_bytes(), target.address.to_be_bytes());
    [&[0, 0, 0, code], id, &stag, &offset, operands.map(u64::to_be_bytes).as_flattened()].concat()
}

fn terminate(code: u8) -> Segment {
    Segment::untagged(Segment::TERMINATE, 2, 1, &[0x20, code, 0, 0])
}

#[test]
fn immediate_data_is_sent_only_when_posted_and_counts_among_the_sends() {
    let (server, mut peer) = connected();
    let works = [
        Work::write(b"plain", TARGET),
        Work::send(b"plain"),
        Work::immediate(*b"12345678"),
        Work::immediate(*b"abcdefgh").solicited(),
        Work::write_with_immediate(b"data", TARGET, *b"ABCDEFGH"),
    ];
    server.pair.post_all(works).unwrap();
    assert_eq!(peer.message(), Segment::write(TARGET.key.0, TARGET.address, b"plain"));
    assert_eq!(peer.message(), Segment::send(1, b"plain"));
    assert_eq!(peer.message().encode(), untagged(0x48, 0, 2, b"12345678"));
    assert_eq!(peer.message().encode(), untagged(0x49, 0, 3, b"abcdefgh"));
    assert_eq!(peer.message(), Segment::write(TARGET.key.0, TARGET.address, b"data"));
    assert_eq!(peer.message().encode(), untagged(0x48, 0, 4, b"ABCDEFGH"));
    server.pair.disconnect();
    assert_eq!(peer.rest(), []);
}

#[test]
fn atomic_requests_follow_the_figure() {
    let (server, mut peer) = connected();
    let add = Atomic::FetchAdd { add: 1, mask: 2 };
    let swap = Atomic::CompareSwap { swap: 1, swap_mask: 2, compare: 3, compare_mask: 4 };
    for (msn, operation, code, operands) in [(1, add, 0, [1, 2, 0, !0]), (2, swap, 2, [1, 2, 3, 4])]
    {
        server
            .pair
            .post(Work::atomic(server.domain.buffer(8).unwrap(), TARGET, operation))
            .unwrap();
        let request = peer.message();
        let id = &request.payload[4..8];
        assert_eq!(
            request.encode(),
            untagged(0x4a, 1, msn, &atomic_request(code, id, TARGET, operands))
        );
        peer.send(&Segment::untagged(
            0xb,
            3,
            msn.into(),
            &[id, &[1, 2, 3, 4, 5, 6, 7, 8]].concat(),
        ));
        assert_eq!(
            server.sent().into_buffer().unwrap()[..],
            0x0102_0304_0506_0708_u64.to_ne_bytes()
        );
    }
}

#[test]
fn atomic_responses_follow_the_figure() {
    let (server, mut peer) = connected();
    let word = server.domain.region(8, Access::REMOTE_ATOMIC).unwrap();
    word.store_u64(0, 0x0102).unwrap();
    peer.send(&Segment::untagged(
        0xa,
        1,
        1,
        &atomic_request(0, b"name", word.remote(), [1, 0, 0, !0]),
    ));
    assert_eq!(peer.message().encode(), untagged(0x4b, 3, 1, b"name\0\0\0\0\0\0\x01\x02"));
    assert_eq!(word.load_u64(0).unwrap(), 0x0103);
}

#[test]
fn siws_refusal_is_not_taken_for_an_error_of_setup() {
    for (code, cause) in [(6, Cause::UNEXPECTED_OPCODE), (5, Cause::RDMAP_VERSION)] {
        let (server, mut peer) = connected();
        server.pair.post(Work::fetch_add(server.domain.buffer(8).unwrap(), TARGET, 1)).unwrap();
        peer.message();
        peer.send(&terminate(code));
        let end = disconnected(&server);
        assert!(matches!(end, End::TerminateReceived { cause: it, .. } if it == cause), "{end:?}");
        assert_eq!(server.sent().status, Status::Flushed);
    }
}

#[test]
fn during_setup_the_same_bytes_mean_what_they_say() {
    for (code, cause) in [(6, Cause::INSUFFICIENT_IRD), (5, Cause::MPA_CATASTROPHE)] {
        let server = Endpoint::default();
        let (mut peer, _) =
            Peer::requesting(&server, &patient(), &Startup::enhanced(Some(Rtr::Write)));
        peer.send(&terminate(code));
        let end = connect_failed(&server);
        assert!(matches!(end, End::TerminateReceived { cause: it, .. } if it == cause), "{end:?}");
    }
}

#[test]
fn a_send_with_immediate_does_not_succeed_on_a_peer_that_is_not_ours() {
    let (server, mut peer) = connected();
    server.pair.post(Work::send_with_immediate(b"hi", 0)).unwrap();
    assert_eq!(peer.message().encode(), untagged(0x6F, 0, 1, b"hi"));
    peer.send(&terminate(6));
    assert_eq!(server.sent().status, Status::Refused(Cause::UNEXPECTED_OPCODE));
}
