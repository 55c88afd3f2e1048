//! Cutting a connection's two byte streams into frames, for an onlooker.

use std::mem;

use crate::{
    Kind,
    fpdu::{self, LENGTH_FIELD},
    marker::Layout,
    startup::{FLAGS_AT, HEADER_LEN, MARKERS},
};

/// Finds where frames end. It reads only lengths, so faulty frames are found like any other.
///
/// A direction is named by the [`Kind`] of frame that begins it.
#[derive(Debug, Default)]
pub struct Splitter([Direction; 2]);

#[derive(Debug, Default)]
struct Direction {
    unfinished: Vec<u8>,
    phase: Phase,
    has_markers: bool,
}

#[derive(Debug, Default, Clone, Copy)]
enum Phase {
    #[default]
    Startup,
    /// With the stream position of the next FPDU.
    Fpdus(u64),
    NotMpa,
}

impl Splitter {
    /// Hands `emit` each frame that `bytes` complete. What is not MPA passes as it comes.
    pub fn split(&mut self, direction: Kind, bytes: &[u8], mut emit: impl FnMut(&[u8])) {
        let [own, reverse] = self.starting_with(direction);
        own.unfinished.extend_from_slice(bytes);
        let mut rest = &own.unfinished[..];
        while !rest.is_empty() {
            let len = match own.phase {
                Phase::Startup if !direction.may_begin(rest) => {
                    own.phase = Phase::NotMpa;
                    continue;
                }
                Phase::Startup => {
                    length_at(rest, HEADER_LEN - LENGTH_FIELD).map(|len| HEADER_LEN + len)
                }
                Phase::Fpdus(position) if own.has_markers => {
                    let layout = Layout::at(position);
                    length_at(rest, layout.leading_len())
                        .map(|len| layout.wire_len(fpdu::unmarked_len(len)))
                }
                Phase::Fpdus(_) => length_at(rest, 0).map(fpdu::unmarked_len),
                Phase::NotMpa => Some(rest.len()),
            };
            let Some((frame, after)) = len.and_then(|len| rest.split_at_checked(len)) else {
                break;
            };
            match &mut own.phase {
                Phase::Startup => {
                    reverse.has_markers = frame[FLAGS_AT] & MARKERS != 0;
                    own.phase = Phase::Fpdus(0);
                }
                Phase::Fpdus(position) => *position += frame.len() as u64,
                Phase::NotMpa => {}
            }
            emit(frame);
            rest = after;
        }
        own.unfinished = rest.to_vec();
    }

    /// Takes the bytes of a frame that has not ended.
    pub fn take_unfinished(&mut self, direction: Kind) -> Vec<u8> {
        mem::take(&mut self.starting_with(direction)[0].unfinished)
    }

    fn starting_with(&mut self, direction: Kind) -> [&mut Direction; 2] {
        let [request, reply] = &mut self.0;
        if direction == Kind::Request { [request, reply] } else { [reply, request] }
    }
}

fn length_at(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Framer, Framing};

    #[test]
    fn frames_are_found_however_the_stream_is_cut() {
        for (markers, cut) in [(false, 1), (true, 1), (false, 7000), (true, 7000)] {
            let mut framer = Framer::initiator(Framing { crc: true, markers });
            let mut sent = vec![b"MPA ID Req Frame\x40\x01\x00\x02hi".to_vec()];
            for len in (1..1100).step_by(if cut == 1 { 97 } else { 1 }) {
                sent.push(Vec::new());
                framer.frame(&vec![7; len], sent.last_mut().unwrap());
            }
            let (mut splitter, mut found) = (Splitter::default(), Vec::new());
            let reply = [&b"MPA ID Rep Frame"[..], &[u8::from(markers) << 7, 1, 0, 0]].concat();
            splitter.split(Kind::Reply, &reply, |frame| assert_eq!(frame, reply));
            for part in sent.concat().chunks(cut) {
                splitter.split(Kind::Request, part, |frame| found.push(frame.to_vec()));
            }
            assert!(found == sent, "markers {markers}, cut every {cut}");
        }
    }
}
