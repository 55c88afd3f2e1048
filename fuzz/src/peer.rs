//! A peer that keeps CRCs, markers and sequence numbers right, so that the fuzzer gets past them.

use iwarp_mpa::{Framer, Framing, Kind};
use iwarp_rdmap::{
    Atomic, AtomicRequest, AtomicResponse, Opcode, ReadRequest, Remote,
    ddp::{Header, Msn, QueueNumber, Tagged, Untagged},
};

use crate::{
    endpoint::SINK,
    script::{Greeting, Message},
};

pub struct Peer {
    kind: Kind,
    framer: Framer,
    /// Each queue's next MSN and message offset.
    queues: [(u32, u32); 4],
    response_offset: u64,
    /// What follows the private data of its greeting.
    pub offer: &'static [u8],
}

impl Peer {
    pub fn new(kind: Kind, markers: bool) -> Self {
        // An endpoint that negotiated no CRC ignores it.
        let framer = Framer::initiator(Framing { crc: true, markers });
        Self { kind, framer, queues: [(1, 0); 4], response_offset: 0, offer: &[] }
    }

    /// The bytes of FPDUs since the greeting.
    pub fn sent(&self) -> usize {
        self.framer.position() as usize
    }

    pub fn greet(&mut self, greeting: &Greeting, out: &mut Vec<u8>) {
        *self = Self { offer: self.offer, ..Self::new(self.kind, self.framer.framing().markers) };
        out.extend(match self.kind {
            Kind::Request => b"MPA ID Req Frame",
            Kind::Reply => b"MPA ID Rep Frame",
        });
        out.extend([greeting.flags, if greeting.revision_1 { 1 } else { 2 }, 0, 4 + self.offer.len() as u8]);
        out.extend(greeting.private_data.iter().chain(self.offer));
    }

    pub fn frame(&mut self, segment: &[u8], out: &mut Vec<u8>) {
        self.framer.frame(segment, out);
    }

    pub fn say(&mut self, message: &Message, out: &mut Vec<u8>) {
        let opcode = match message.opcode {
            0xC0..0xD0 => Opcode::SendImmediate,
            0xD0.. => Opcode::Acknowledge,
            standard => Opcode::parse(Opcode::Write.control() | (standard % 12)).unwrap(),
        };
        let payload = payload(opcode, message);
        let header = self.header(opcode, message, payload.len() as u32);
        let mut segment = [&header.encode()[..], &payload].concat();
        if let Some((at, flips)) = message.damage {
            let at = usize::from(at) % segment.len();
            segment[at] ^= flips;
        }
        self.frame(&segment, out);
    }

    fn header(&mut self, opcode: Opcode, message: &Message, len: u32) -> Header {
        let (last, ulp_control) = (!message.continues, opcode.control());
        let Remote { mut stag, mut offset } = message.at.get();
        if let Some(queue) = opcode.queue() {
            let next = &mut self.queues[queue.0 as usize];
            let (msn, offset) = *next;
            *next = if last { (msn + 1, 0) } else { (msn, offset + len) };
            let (ulp_data, msn) = (stag.0, Msn(msn));
            return Header::Untagged(Untagged { last, ulp_control, ulp_data, queue, msn, offset });
        }
        if opcode == Opcode::Acknowledge {
            offset = message.len.get() as u64;
        } else if opcode == Opcode::ReadResponse {
            (stag, offset) = (SINK, self.response_offset);
            self.response_offset = if last { 0 } else { offset + u64::from(len) };
        }
        Header::Tagged(Tagged { last, ulp_control, stag, offset })
    }
}

fn payload(opcode: Opcode, message: &Message) -> Vec<u8> {
    let (at, len, id) = (message.at.get(), message.len.get(), message.word);
    match opcode {
        Opcode::ReadRequest => {
            ReadRequest { sink: at, len: len as u32, source: at }.encode().to_vec()
        }
        Opcode::AtomicRequest => {
            let operation = Atomic::FetchAdd { add: 1, mask: 0 };
            AtomicRequest { id, at, operation }.encode().to_vec()
        }
        Opcode::AtomicResponse => AtomicResponse { id, original: 3 }.encode().to_vec(),
        Opcode::Immediate | Opcode::ImmediateSolicited => vec![4; 8],
        Opcode::Acknowledge => Vec::new(),
        Opcode::Terminate => {
            let (last, ulp_control) = (true, Opcode::ReadRequest.control());
            let (queue, msn) = (QueueNumber(1), Msn(len as u32));
            let offender = if message.len.get() == 0 {
                Header::Tagged(Tagged { last, ulp_control, stag: at.stag, offset: at.offset })
            } else {
                Header::Untagged(Untagged { last, ulp_control, ulp_data: 0, queue, msn, offset: 0 })
            };
            [&id.to_be_bytes()[..], &[0; 2], &offender.encode(), &[0; ReadRequest::LEN]].concat()
        }
        _ => vec![5; len],
    }
}
