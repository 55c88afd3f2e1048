//! Cutting the two byte streams into MPA frames, since Wireshark finds them best one to a packet.
//!
//! Only lengths are read, so that frames with faults in them are recorded like any other.

use std::mem;

use super::Side;

/// RFC 5044 §7.1.1.
const KEY_PREFIX: &[u8] = b"MPA ID Re";
const FLAGS_AT: usize = 16;
const MARKER_FLAG: u8 = 0x80;
const STARTUP_HEADER: usize = 20;
/// RFC 5044 §4.1 and §4.3.
const LENGTH_FIELD: usize = 2;
const CRC: usize = 4;
const MARKER: usize = 4;
const MARKER_INTERVAL: usize = 512;

#[derive(Debug, Default)]
pub(super) struct Frames([Stream; 2]);

#[derive(Debug, Default)]
struct Stream {
    unfinished: Vec<u8>,
    phase: Phase,
    has_markers: bool,
}

#[derive(Debug, Default, Clone, Copy)]
enum Phase {
    #[default]
    Startup,
    /// With how far the next FPDU begins into a marker interval.
    Fpdus(usize),
    NotMpa,
}

impl Frames {
    /// Hands `emit` each frame that `bytes` complete.
    pub(super) fn split(&mut self, from: Side, bytes: &[u8], mut emit: impl FnMut(&[u8])) {
        let [stream, reverse] =
            self.0.get_disjoint_mut([from as usize, from.other() as usize]).expect("two sides");
        stream.unfinished.extend_from_slice(bytes);
        let mut rest = &stream.unfinished[..];
        while !rest.is_empty() {
            let len = match stream.phase {
                Phase::Startup if !rest.iter().zip(KEY_PREFIX).all(|(a, b)| a == b) => {
                    stream.phase = Phase::NotMpa;
                    continue;
                }
                Phase::Startup => {
                    length_at(rest, STARTUP_HEADER - LENGTH_FIELD).map(|len| STARTUP_HEADER + len)
                }
                Phase::Fpdus(start) => fpdu_len(rest, stream.has_markers.then_some(start)),
                Phase::NotMpa => Some(rest.len()),
            };
            let Some((frame, after)) = len.and_then(|len| rest.split_at_checked(len)) else {
                break;
            };
            match &mut stream.phase {
                Phase::Startup => {
                    reverse.has_markers = frame[FLAGS_AT] & MARKER_FLAG != 0;
                    stream.phase = Phase::Fpdus(0);
                }
                Phase::Fpdus(start) => *start = (*start + frame.len()) % MARKER_INTERVAL,
                Phase::NotMpa => {}
            }
            emit(frame);
            rest = after;
        }
        stream.unfinished = rest.to_vec();
    }

    pub(super) fn take_unfinished(&mut self, from: Side) -> Vec<u8> {
        mem::take(&mut self.0[from as usize].unfinished)
    }
}

fn length_at(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

/// The length on the wire of the FPDU that `bytes` begin, `start` bytes into a marker interval.
fn fpdu_len(bytes: &[u8], start: Option<usize>) -> Option<usize> {
    let ulpdu = length_at(bytes, if start == Some(0) { MARKER } else { 0 })?;
    let plain = (LENGTH_FIELD + ulpdu).next_multiple_of(4) + CRC;
    let markers = start.map_or(0, |start| {
        let before_first = (MARKER_INTERVAL - start) % MARKER_INTERVAL;
        plain.saturating_sub(before_first).div_ceil(MARKER_INTERVAL - MARKER)
    });
    Some(plain + markers * MARKER)
}

#[cfg(test)]
mod tests {
    use iwarp_mpa::{Framer, Framing};

    use super::*;

    #[test]
    fn frames_are_found_however_the_stream_is_cut() {
        for (markers, cut) in [(false, 1), (true, 1), (false, 7000), (true, 7000)] {
            let mut framer = Framer::initiator(Framing { crc: true, markers });
            let mut sent = vec![b"MPA ID Req Frame\x40\x01\x00\x02hi".to_vec()];
            for len in (1..1100).step_by(if cut == 1 { 97 } else { 1 }) {
                sent.push(Vec::new());
                framer.frame(&vec![7; len], sent.last_mut().unwrap());
            }
            let (mut frames, mut found) = (Frames::default(), Vec::new());
            let reply = [&b"MPA ID Rep Frame"[..], &[u8::from(markers) << 7, 1, 0, 0]].concat();
            frames.split(Side::Responder, &reply, |frame| assert_eq!(frame, reply));
            for part in sent.concat().chunks(cut) {
                frames.split(Side::Initiator, part, |frame| found.push(frame.to_vec()));
            }
            assert!(found == sent, "markers {markers}, cut every {cut}");
        }
    }
}
