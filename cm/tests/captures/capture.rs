//! From a capture file to the two streams of its connection, and their segments.

use std::{fs::File, path::Path, time::Instant};

use etherparse::{SlicedPacket, TransportSlice};
use iwarp_cm::Config;
use iwarp_mpa::{Deframed, Deframer, Error, Framing, Kind, Parsed, Startup};
use iwarp_rdmap::{Opcode, ddp::Header};
use pcap_file::pcap::PcapReader;

use crate::endpoint::Endpoint;

/// What one side sent.
#[derive(Default)]
pub struct Flow {
    /// Zeros stand for what was not captured.
    pub bytes: Vec<u8>,
    /// Where in the stream each packet ends, and its number in the file.
    packets: Vec<(usize, usize)>,
    port: u16,
    first_sequence: u32,
}

pub struct Segment {
    pub header: Header,
    pub opcode: Opcode,
    pub payload: Vec<u8>,
    /// The number of the packet that completed it.
    pub packet: usize,
}

pub struct Capture {
    /// The initiator's, then the responder's.
    pub flows: [Flow; 2],
}

impl Capture {
    pub fn open(path: &Path) -> Self {
        let file = File::open(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let mut reader = PcapReader::new(file).unwrap();
        let mut flows: Vec<Flow> = Vec::new();
        for number in 1.. {
            let Some(packet) = reader.next_packet().transpose().unwrap() else { break };
            let sliced = SlicedPacket::from_ethernet(packet.data()).unwrap();
            let Some(TransportSlice::Tcp(tcp)) = sliced.transport else { continue };
            let (port, sequence, payload) =
                (tcp.source_port(), tcp.sequence_number(), tcp.payload());
            if payload.is_empty() {
                continue;
            }
            if flows.iter().all(|flow| flow.port != port) {
                flows.push(Flow { port, first_sequence: sequence, ..Flow::default() });
            }
            let flow = flows.iter_mut().find(|flow| flow.port == port).unwrap();
            let start = sequence.wrapping_sub(flow.first_sequence) as usize;
            // A keep-alive repeats a sequence number, but not its byte.
            let seen = flow.bytes.len().saturating_sub(start);
            if seen < payload.len() {
                flow.bytes.resize(start + seen, 0);
                flow.bytes.extend(&payload[seen..]);
                flow.packets.push((flow.bytes.len(), number));
            }
        }
        Self { flows: flows.try_into().ok().expect("the file holds one connection") }
    }

    fn startup_and_len(&self, side: usize) -> (Startup, usize) {
        match Startup::parse([Kind::Request, Kind::Reply][side], &self.flows[side].bytes).unwrap() {
            Parsed::Frame { frame, len } => (frame, len),
            Parsed::Incomplete { .. } => panic!("the startup frame is cut short"),
        }
    }

    /// The Request and the Reply.
    pub fn startup(&self) -> [Startup; 2] {
        [0, 1].map(|side| self.startup_and_len(side).0)
    }

    pub fn framing(&self, side: usize) -> Framing {
        let startup = self.startup();
        Framing { crc: startup[0].crc || startup[1].crc, markers: startup[1 - side].markers }
    }

    pub fn try_segments(&self, side: usize) -> Result<Vec<Segment>, Error> {
        let flow = &self.flows[side];
        let (mut bytes, mut at) = (flow.bytes.clone(), self.startup_and_len(side).1);
        let (mut deframer, mut segments) = (Deframer::new(self.framing(side)), Vec::new());
        while at < bytes.len() {
            let Deframed::Fpdu(fpdu) = deframer.next(&mut bytes[at..])? else {
                panic!("the stream ends within an FPDU");
            };
            at += fpdu.wire_len();
            let header = Header::parse(fpdu.ulpdu()).unwrap();
            segments.push(Segment {
                header,
                opcode: Opcode::parse(header.ulp_control()).unwrap(),
                payload: fpdu.ulpdu()[header.wire_len()..].to_vec(),
                packet: flow.packets.iter().find(|(end, _)| *end >= at).unwrap().1,
            });
        }
        Ok(segments)
    }

    /// Both sides' segments, in the order of capture.
    pub fn segments(&self) -> Vec<Segment> {
        let mut all: Vec<_> = (0..2).flat_map(|side| self.try_segments(side).unwrap()).collect();
        all.sort_by_key(|segment| segment.packet);
        all
    }

    /// A responder with `receives` posted, that has been sent all that the initiator sent.
    pub fn replay(&self, config: &Config, receives: &[usize]) -> Endpoint {
        let mut responder = Endpoint::responder(config, Instant::now());
        receives.iter().for_each(|capacity| responder.post_receive(*capacity));
        let mut start = 0;
        for (end, _) in &self.flows[0].packets {
            responder.socket.inbox.extend(&self.flows[0].bytes[start..*end]);
            responder.settle();
            start = *end;
        }
        responder
    }
}

pub fn count(segments: &[Segment], opcode: Opcode) -> usize {
    segments.iter().filter(|segment| segment.opcode == opcode).count()
}
