//! The Wireshark wiki's samples: a software stack of 2008, and SMB Direct on Windows.

use std::{env, path::Path};

use hex_literal::hex;
use iwarp_cm::{Config, Revision, Stage};
use iwarp_mpa::{Error, Framer, Framing};
use iwarp_rdmap::{
    Cause, Opcode, ReadRequest, Remote, Stag,
    ddp::{self, Header},
};

use crate::capture::{Capture, Segment, count};

const SMB_DIRECT: &str = "smb_direct/smb-direct-man-in-the-middle-02-reassemble-frames9";

fn open(name: &str) -> Capture {
    let folder = env::var_os("IWARP_CAPTURES").expect("IWARP_CAPTURES must name the captures");
    Capture::open(&Path::new(&folder).join(format!("{name}.pcap")))
}

/// Opens a capture of the 2008 stack, and checks its startup frames.
fn open_2008(name: &str, crc: bool, markers: bool) -> Capture {
    let capture = open(name);
    for (frame, data) in capture.startup().iter().zip([&b"active\0"[..], b"passive\0"]) {
        assert_eq!((frame.revision, frame.crc, frame.markers), (Revision::One, crc, markers));
        assert_eq!(frame.private_data, data);
    }
    assert_eq!(capture.startup()[1].rejected, name.ends_with("reject"));
    capture
}

fn check_msns(segments: &[Segment]) -> Result<(), ddp::Error> {
    let mut receiver = ddp::Receiver::<2>::new();
    for segment in segments {
        if let Header::Untagged(header) = &segment.header {
            receiver.untagged(header, segment.payload.len() as u32, Some(u32::MAX))?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs IWARP_CAPTURES"]
fn startup_only() {
    for name in ["C00_M00", "C00_M00_reject", "C00_M11", "C11_M00", "C11_M11"] {
        let (crc, markers) = (name.contains("C11"), name.contains("M11"));
        assert!(open_2008(&format!("iwarp_connect/{name}"), crc, markers).segments().is_empty());
    }
}

#[test]
#[ignore = "needs IWARP_CAPTURES"]
fn sends() {
    for (suffix, opcode) in [
        ("", Opcode::Send),
        ("_crc", Opcode::Send),
        ("_mrkr", Opcode::Send),
        ("_crc_mrkr", Opcode::Send),
        ("_inv", Opcode::SendInvalidate),
        ("_se", Opcode::SendSolicited),
        ("_se_inv", Opcode::SendSolicitedInvalidate),
    ] {
        let name = format!("iwarp_send_recv/snd_recv{suffix}");
        let capture = open_2008(&name, suffix.contains("crc"), suffix.contains("mrkr"));
        let segments = capture.segments();
        assert_eq!(Vec::from_iter(segments.iter().map(|it| it.opcode)), [Opcode::Send, opcode]);
        // Against RFC 5044 §7.1.2, rule 4, this stack's responder speaks first.
        assert_eq!(capture.try_segments(1).unwrap()[0].packet, segments[0].packet);
    }
}

#[test]
#[ignore = "needs IWARP_CAPTURES"]
fn writes_and_reads() {
    for (name, writes, reads) in
        [("write", 1, 0), ("write_crc", 1, 0), ("read", 1, 1), ("read_write_long_run", 20, 20)]
    {
        let capture = open_2008(&format!("iwarp_rdma/{name}"), name.contains("crc"), false);
        let segments = capture.segments();
        let opcodes = [Opcode::Send, Opcode::Write, Opcode::ReadRequest, Opcode::ReadResponse];
        assert_eq!(opcodes.map(|opcode| count(&segments, opcode)), [3, writes, reads, reads]);
        assert_eq!(segments.len(), 3 + writes + 2 * reads);
        // Against RFC 5041 §4.3, one counter serves all of this stack's queues.
        let msns = (0..2).try_for_each(|side| check_msns(&capture.try_segments(side).unwrap()));
        assert_eq!(msns.err().map(Cause::from), (reads > 0).then_some(Cause::INVALID_MSN));
    }
}

#[test]
#[ignore = "needs IWARP_CAPTURES"]
fn misplaced_markers_are_refused() {
    let capture = open_2008("iwarp_rdma/read_write_long_run_mrkr", false, true);
    assert_eq!([0, 1].map(|side| capture.try_segments(side).err()), [Some(Error::Marker); 2]);
}

/// The answer to the opening Read, which the capture lacks.
fn empty_read_response() -> Vec<u8> {
    let mut fpdu = Vec::new();
    Framer::initiator(Framing { crc: true, markers: false })
        .frame(&hex!("c142 00000001 0000000000000001"), &mut fpdu);
    fpdu
}

#[test]
#[ignore = "needs IWARP_CAPTURES"]
fn smb_direct_decodes() {
    let mut capture = open(SMB_DIRECT);
    assert_eq!(
        [0, 1].map(|side| capture.framing(side)),
        [Framing { crc: true, markers: false }; 2]
    );
    let lost = &mut capture.flows[1].bytes[28..48];
    assert_eq!(lost, [0; 20]);
    lost.copy_from_slice(&empty_read_response());

    let segments = capture.segments();
    assert_eq!(segments.len(), 26 + 1);
    for packet in [10, 23] {
        assert_eq!(segments.iter().filter(|it| it.packet == packet).count(), 2);
    }
    let one = Remote { stag: Stag(1), offset: 1 };
    let opening = ReadRequest { sink: one, len: 0, source: one };
    assert_eq!(ReadRequest::parse(&segments[0].payload), Some(opening));
    (0..2).for_each(|side| check_msns(&capture.try_segments(side).unwrap()).unwrap());
}

#[test]
#[ignore = "needs IWARP_CAPTURES"]
fn smb_directs_initiator_is_accepted_by_a_responder() {
    let capture = open(SMB_DIRECT);
    let sends = &capture.try_segments(0).unwrap()[1..];
    assert!(!sends.is_empty() && count(sends, Opcode::Send) == sends.len());

    let responder = capture.replay(&Config::default(), &[8192; 32]);
    assert_eq!(responder.connection.stage(), Stage::Established, "{:?}", responder.host.end);
    let received = responder.host.deliveries.iter().map(|(_, bytes)| bytes);
    assert!(received.eq(sends.iter().map(|send| &send.payload)));
    let reply = [&b"MPA ID Rep Frame"[..], &hex!("40 01 0000"), &empty_read_response()].concat();
    assert_eq!(responder.socket.outbox, reply);
}
