//! Linux's siw, talking to itself.

use std::path::Path;

use iwarp_cm::{Config, Revision, Rtr, RtrSet};
use iwarp_mpa::{Depth, Enhanced};
use iwarp_rdmap::{
    Cause, Opcode, Stag, Terminate,
    ddp::{Header, Tagged},
};

use crate::capture::{Capture, count};

fn open(name: &str) -> Capture {
    Capture::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures/siw").join(name))
}

#[test]
fn rping_decodes_in_every_mode() {
    for (name, revision, crc, fpdus, rounds) in [
        ("rping-default.pcap", Revision::Two, false, 21, 3),
        ("rping-p2p-crc.pcap", Revision::Two, true, 22, 3),
        ("rping-rev1-crc.pcap", Revision::One, true, 21, 3),
        ("rping-multi-segment.pcap", Revision::Two, true, 27, 2),
    ] {
        let capture = open(name);
        for frame in capture.startup() {
            assert_eq!((frame.revision, frame.crc, frame.markers), (revision, crc, false));
            assert_eq!(frame.enhanced.is_some(), revision == Revision::Two);
            assert_eq!(frame.private_data, []);
        }
        let segments = capture.segments();
        assert_eq!(segments.len(), fpdus, "{name}");
        assert_eq!(count(&segments, Opcode::Send), 4 * rounds);
        assert_eq!(count(&segments, Opcode::ReadRequest), rounds);
        // rping writes back what it has read.
        let [read, written] = [Opcode::ReadResponse, Opcode::Write].map(|opcode| {
            let of_kind = segments.iter().filter(|segment| segment.opcode == opcode);
            of_kind.flat_map(|segment| segment.payload.clone()).collect::<Vec<_>>()
        });
        assert!(read.starts_with(b"rdma-ping-0: ") && read == written);
        assert_eq!(read.len(), rounds * if rounds == 2 { 5001 } else { 64 });
    }
}

#[test]
fn the_default_is_client_server_with_depths_of_one() {
    let expected = Enhanced { peer_to_peer: None, ird: Depth::new(1), ord: Depth::new(1) };
    assert_eq!(open("rping-default.pcap").startup().map(|it| it.enhanced), [Some(expected); 2]);
}

#[test]
fn peer_to_peer_settles_on_a_write() {
    let capture = open("rping-p2p-crc.pcap");
    let offered = RtrSet::from_iter([Rtr::Write, Rtr::Read]);
    let sets = capture.startup().map(|it| it.enhanced.unwrap().peer_to_peer);
    assert_eq!(sets, [Some(offered), Some(Rtr::Write.into())]);
    let rtr = Tagged { last: true, ulp_control: 0x40, stag: Stag(1), offset: 0 };
    assert_eq!(capture.segments()[0].header, Header::Tagged(rtr));
}

#[test]
fn siws_terminate_is_understood_and_ours_is_the_rfcs() {
    let capture = open("terminate-send-too-long.pcap");
    let segments = capture.segments();
    let [_, send, terminate] = &segments[..] else { panic!("three FPDUs") };
    assert_eq!(terminate.payload[..4], [0x21, 0x02, 0x03, 0x00]);
    let terminate = Terminate::parse(&terminate.payload).unwrap();
    assert_eq!((terminate.cause, terminate.misencoded), (Cause::NO_BUFFER, true));
    assert_eq!(terminate.offending_header(), Some(send.header));
    assert_eq!(terminate.offender.unwrap().len, Some(16));

    let responder = capture.replay(&Config::default(), &[8]);
    let ours = responder.end().terminate().unwrap();
    assert_eq!(ours.encode()[..6], [0x12, 0x05, 0xC0, 0x00, 0, 34]);
}
