//! One endpoint, and a peer whose every byte the test spells out.

use std::{mem, time::Instant};

use hex_literal::hex;
use iwarp_cm::Config;
use iwarp_mpa::{Deframed, Deframer, Framer, Framing};
use iwarp_rdmap::{Remote, Stag};

use crate::{
    endpoint::{Endpoint, Hangup},
    host::BASE,
};

/// What follows the key in a startup frame: flags, revision, length, and RFC 6581's word.
pub const REVISION_1: &[u8] = &hex!("40 01 0000");
pub const CLIENT_SERVER: &[u8] = &hex!("50 02 0004 0002 0002");
pub const RTR_WRITE: &[u8] = &hex!("50 02 0004 8002 8002");
pub const RTR_READ: &[u8] = &hex!("50 02 0004 8002 4002");
pub const RTR_SEND: &[u8] = &hex!("50 02 0004 c002 0002");

pub const EMPTY_WRITE: &[u8] = &hex!("c140 00000001 0000000000000000");
pub const EMPTY_SEND: &[u8] = &hex!("4143 00000000 00000000 00000001 00000000");
pub const EMPTY_READ: &[u8] = &hex!(
    "4141 00000000 00000001 00000001 00000000"
    "51515151 0000000000000000 00000000 00000001 0000000000000000"
);
pub const EMPTY_RESPONSE: &[u8] = &hex!("c142 51515151 0000000000000000");

pub const SOMEWHERE: Remote = Remote { stag: Stag(0x77), offset: BASE };

pub fn request(rest: &[u8]) -> Vec<u8> {
    [b"MPA ID Req Frame", rest].concat()
}

pub fn reply(rest: &[u8]) -> Vec<u8> {
    [b"MPA ID Rep Frame", rest].concat()
}

/// `control` is DDP's control byte and RDMAP's; `words` are Invalidate STag, QN, MSN and MO.
pub fn untagged(control: u16, words: [u32; 4], payload: &[u8]) -> Vec<u8> {
    [&control.to_be_bytes(), words.map(u32::to_be_bytes).as_flattened(), payload].concat()
}

pub fn tagged(control: u16, stag: u32, offset: u64, payload: &[u8]) -> Vec<u8> {
    [&control.to_be_bytes()[..], &stag.to_be_bytes(), &offset.to_be_bytes(), payload].concat()
}

pub fn send(msn: u32, payload: &[u8]) -> Vec<u8> {
    untagged(0x4143, [0, 0, msn, 0], payload)
}

pub fn terminate(payload: &[u8]) -> Vec<u8> {
    untagged(0x4147, [0, 2, 1, 0], payload)
}

/// With a CRC, which an endpoint that negotiated none ignores.
pub fn fpdu(segment: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    Framer::initiator(Framing { crc: true, markers: false }).frame(segment, &mut bytes);
    bytes
}

impl Endpoint {
    /// A responder that has answered a Request, and the rest of its Reply.
    pub fn answering(config: &Config, offer: &[u8]) -> (Self, Vec<u8>) {
        let mut responder = Self::responder(config, Instant::now());
        responder.feed(&request(offer));
        let rest = responder.output().strip_prefix(b"MPA ID Rep Frame").unwrap().to_vec();
        (responder, rest)
    }

    /// An initiator whose Request is out.
    pub fn calling(config: &Config) -> Self {
        let mut initiator = Self::initiator(config, Instant::now());
        assert!(initiator.output().starts_with(b"MPA ID Req Frame"));
        initiator
    }

    /// An initiator that has received a Reply.
    pub fn answered(config: &Config, answer: &[u8]) -> Self {
        let mut initiator = Self::calling(config);
        initiator.feed(&reply(answer));
        initiator
    }

    /// An established responder with an open gate, CRC on, and an ORD of 2.
    pub fn open(config: &Config) -> Self {
        let (mut responder, _) = Self::answering(config, RTR_WRITE);
        responder.hear(EMPTY_WRITE);
        responder
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.socket.inbox.extend_from_slice(bytes);
        self.settle();
    }

    pub fn hear(&mut self, segment: &[u8]) {
        self.feed(&fpdu(segment));
    }

    pub fn hang_up(&mut self, how: Hangup) {
        self.socket.hangup = Some(how);
        self.settle();
    }

    /// The bytes sent since the last call.
    pub fn output(&mut self) -> Vec<u8> {
        self.settle();
        mem::take(&mut self.socket.outbox)
    }

    /// The segments sent since the last call.
    pub fn said(&mut self) -> Vec<Vec<u8>> {
        let mut output = self.output();
        let mut deframer = Deframer::new(Framing { crc: true, markers: false });
        let mut segments = Vec::new();
        while !output.is_empty() {
            let Ok(Deframed::Fpdu(fpdu)) = deframer.next(&mut output) else { panic!("bad FPDU") };
            segments.push(fpdu.ulpdu().to_vec());
            let len = fpdu.wire_len();
            output.drain(..len);
        }
        segments
    }

    pub fn received(&self) -> Vec<&[u8]> {
        self.host.deliveries.iter().map(|(_, bytes)| &bytes[..]).collect()
    }

    pub fn is_established(&self) -> bool {
        self.host.agreement.is_some()
    }
}
