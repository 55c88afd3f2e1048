//! DDP segments (RFC 5041 §4) and the RDMAP messages in them (RFC 5040 §4).

use bytes::Buf;
use iwarp::{Cause, Rtr};

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;

/// Where a segment's payload belongs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Place {
    Tagged { stag: u32, offset: u64 },
    Untagged { invalidate: u32, queue: u32, msn: u32, offset: u32 },
}

/// A segment. Nothing makes its fields agree.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Segment {
    pub last: bool,
    pub ddp_version: u8,
    pub rdmap_version: u8,
    pub opcode: u8,
    pub place: Place,
    pub payload: Vec<u8>,
}

impl Segment {
    /// The opcode of a Write.
    pub const WRITE: u8 = 0;
    /// The opcode of a Read Request.
    pub const READ_REQUEST: u8 = 1;
    /// The opcode of a Read Response.
    pub const READ_RESPONSE: u8 = 2;
    /// The opcode of a plain Send.
    pub const SEND: u8 = 3;
    /// The opcode of a Terminate.
    pub const TERMINATE: u8 = 7;

    fn whole(opcode: u8, place: Place, payload: &[u8]) -> Self {
        Self {
            last: true,
            ddp_version: 1,
            rdmap_version: 1,
            opcode,
            place,
            payload: payload.into(),
        }
    }

    /// A whole untagged message.
    pub fn untagged(opcode: u8, queue: u32, msn: u32, payload: &[u8]) -> Self {
        Self::whole(opcode, Place::Untagged { invalidate: 0, queue, msn, offset: 0 }, payload)
    }

    /// A whole Send.
    pub fn send(msn: u32, payload: &[u8]) -> Self {
        Self::untagged(Self::SEND, 0, msn, payload)
    }

    /// A whole Write.
    pub fn write(stag: u32, offset: u64, payload: &[u8]) -> Self {
        Self::whole(Self::WRITE, Place::Tagged { stag, offset }, payload)
    }

    /// A Read Request, whose sink is offset 0 of STag 1.
    pub fn read_request(msn: u32, stag: u32, offset: u64, len: u32) -> Self {
        let sink = [&1u32.to_be_bytes()[..], &[0; 8]].concat();
        let fields = [&sink[..], &len.to_be_bytes(), &stag.to_be_bytes(), &offset.to_be_bytes()];
        Self::untagged(Self::READ_REQUEST, 1, msn, &fields.concat())
    }

    /// An Atomic Request that adds 1 (RFC 7306 §5.2.1).
    pub fn increment(msn: u32, stag: u32, offset: u64) -> Self {
        let operands = [offset, 1, 0, 0, !0].map(u64::to_be_bytes);
        let fields = [&[0; 8][..], &stag.to_be_bytes(), operands.as_flattened()];
        Self::untagged(0xa, 1, msn, &fields.concat())
    }

    /// A whole, empty Send with Invalidate.
    pub fn invalidate(msn: u32, stag: u32) -> Self {
        Self::whole(4, Place::Untagged { invalidate: stag, queue: 0, msn, offset: 0 }, &[])
    }

    /// The same Read Request with another sink.
    pub fn with_sink(mut self, stag: u32, offset: u64) -> Self {
        self.payload.splice(..12, stag.to_be_bytes().into_iter().chain(offset.to_be_bytes()));
        self
    }

    /// This whole message in segments of up to `limit` bytes of payload.
    pub fn split(&self, limit: usize) -> impl Iterator<Item = Self> {
        self.payload.chunks(limit).enumerate().map(move |(index, part)| {
            let (start, mut place) = (index * limit, self.place);
            match &mut place {
                Place::Tagged { offset, .. } => *offset += start as u64,
                Place::Untagged { offset, .. } => *offset += start as u32,
            }
            let last = start + part.len() == self.payload.len();
            Self { last, ..Self::whole(self.opcode, place, part) }
        })
    }

    /// A ready-to-receive message.
    pub fn rtr(kind: Rtr) -> Self {
        match kind {
            Rtr::Send => Self::send(1, &[]),
            Rtr::Write => Self::write(1, 0, &[]),
            Rtr::Read => Self::read_request(1, 1, 0, 0),
        }
    }

    /// The whole Read Response to this Read Request.
    #[track_caller]
    pub fn response(&self, payload: &[u8]) -> Self {
        assert_eq!(self.opcode, Self::READ_REQUEST, "{self:?}");
        let mut sink = &self.payload[..];
        let place = Place::Tagged { stag: sink.get_u32(), offset: sink.get_u64() };
        Self::whole(Self::READ_RESPONSE, place, payload)
    }

    /// What this Terminate reports.
    #[track_caller]
    pub fn cause(&self) -> Cause {
        assert_eq!(self, &Self::untagged(Self::TERMINATE, 2, 1, &self.payload));
        Cause::new(self.payload[0] >> 4, self.payload[0] & 0xf, self.payload[1])
    }

    /// Whether it is an empty Write or Read Response, of which no application hears.
    pub fn is_empty_and_tagged(&self) -> bool {
        self.payload.is_empty() && matches!(self.place, Place::Tagged { .. })
    }

    /// Its bytes, without MPA's framing.
    pub fn encode(&self) -> Vec<u8> {
        let (tagged, place) = match self.place {
            Place::Tagged { stag, offset } => {
                (TAGGED, [&stag.to_be_bytes()[..], &offset.to_be_bytes()].concat())
            }
            Place::Untagged { invalidate, queue, msn, offset } => {
                (0, [invalidate, queue, msn, offset].map(u32::to_be_bytes).concat())
            }
        };
        let ddp = tagged | if self.last { LAST } else { 0 } | self.ddp_version;
        [&[ddp, self.rdmap_version << 6 | self.opcode][..], &place, &self.payload].concat()
    }

    pub(super) fn parse(mut bytes: &[u8]) -> Self {
        let (ddp, rdmap) = (bytes.get_u8(), bytes.get_u8());
        let place = if ddp & TAGGED != 0 {
            Place::Tagged { stag: bytes.get_u32(), offset: bytes.get_u64() }
        } else {
            let [invalidate, queue, msn, offset] = [(); 4].map(|()| bytes.get_u32());
            Place::Untagged { invalidate, queue, msn, offset }
        };
        Self {
            last: ddp & LAST != 0,
            ddp_version: ddp & 0x3f,
            rdmap_version: rdmap >> 6,
            ..Self::whole(rdmap & 0x3f, place, bytes)
        }
    }
}
