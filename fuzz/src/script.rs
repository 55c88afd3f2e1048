//! What the fuzzer's bytes mean. Keys, offsets and lengths are small, so that most are valid.
//!
//! The files in `seeds` are short scripts in this encoding, for exchanges that are slow to find.

use std::time::Duration;

use arbitrary::Arbitrary;
use iwarp_cm::{Config, Established, ReadDepths, Revision, RtrSet};
use iwarp_rdmap::{Atomic, Operation, Remote, Stag};

use crate::{endpoint::config, host::BASE};

/// The size of each region, and the bound of every [`Len`].
pub const MAX_LEN: usize = 4096;

#[derive(Debug, Arbitrary)]
pub struct Setup {
    /// Ends the run by measuring the connection's memory, in place of a disconnect.
    pub weighs: bool,
    no_crc: bool,
    markers: bool,
    revision_1: bool,
    awaits_first_frame: bool,
    needs_receives_ready: bool,
    refused_rtr: u8,
    read_depths: [u8; 2],
    pub hold_limit: Len,
    pub emss: Len,
    pub batch: Len,
    pub greeting: Greeting,
}

impl Setup {
    /// Whether an initiator follows InfiniBand, and its peer agrees to acknowledgements.
    pub fn acknowledges(&self) -> bool {
        self.refused_rtr >= 0x80
    }

    pub fn config(&self) -> Config {
        config(|it| {
            (it.crc, it.markers) = (!self.no_crc, self.markers);
            if self.revision_1 {
                it.revision = Revision::One;
            }
            if self.awaits_first_frame {
                it.established = Established::FirstFrame;
            }
            if self.needs_receives_ready {
                it.timeouts.no_receive = Duration::ZERO;
            }
            let kinds = RtrSet::ALL.iter();
            it.rtr = kinds.filter(|kind| self.refused_rtr >> *kind as u8 & 1 == 0).collect();
            let [ird, ord] = self.read_depths.map(|depth| (depth % 8).into());
            it.read_depths = ReadDepths { ird, ord };
            it.hold_limit = self.hold_limit.get();
        })
    }
}

/// The peer's startup frame.
#[derive(Debug, Clone, Copy, Arbitrary)]
pub struct Greeting {
    pub flags: u8,
    pub revision_1: bool,
    pub private_data: [u8; 4],
}

#[derive(Debug, Arbitrary)]
pub enum Step<'a> {
    // The peer.
    Message(Message),
    Flood(Message, u8),
    Segment(&'a [u8]),
    Noise(&'a [u8]),
    Greet(Greeting),
    HangUp { reset: bool },
    // The application.
    Post { work: Work, len: Len, fence: bool },
    PostReceive(Len),
    Deregister(Key),
    DeregisterBuffer(u8),
    Disconnect,
    Abort,
    // The transport and the clock.
    Pace { reads: bool, writes: bool },
    Read(Len),
    Write(Len),
    Wait(u16),
}

/// A segment that is in sequence, unless it is damaged before it gets its CRC.
#[derive(Debug, Arbitrary)]
pub struct Message {
    pub opcode: u8,
    pub continues: bool,
    pub len: Len,
    pub at: Place,
    /// An atomic's identifier, or a Terminate's control word.
    pub word: u32,
    /// The index of a byte, and the bits to flip in it.
    pub damage: Option<(u8, u8)>,
}

#[derive(Debug, Clone, Copy, Arbitrary)]
pub struct Len(u8, u8);

impl Len {
    /// Short as often as long.
    pub fn get(self) -> usize {
        let Self(low, high) = self;
        usize::from(u16::from_le_bytes([low, high.saturating_sub(128)])) % MAX_LEN
    }
}

#[derive(Debug, Clone, Copy, Arbitrary)]
pub struct Key(u8);

impl Key {
    pub fn get(self) -> Stag {
        Stag(u32::from(self.0 % 8) + 1)
    }
}

#[derive(Debug, Clone, Copy, Arbitrary)]
pub struct Place {
    key: Key,
    offset: Len,
    wraps: bool,
}

impl Place {
    pub fn get(self) -> Remote {
        let offset = self.offset.get() as u64;
        Remote { stag: self.key.get(), offset: if self.wraps { !offset } else { BASE + offset } }
    }
}

#[derive(Debug, Arbitrary)]
pub enum Work {
    Read,
    Atomic,
    Write,
    ConfirmedWrite,
    Send { solicited: bool, invalidates: bool },
    Immediate { solicited: bool, writes: bool },
    Local,
}

impl Work {
    /// The operation, and the length of its buffer: `len`, if it has a choice.
    pub fn operation(&self, len: usize) -> (Operation, usize) {
        let at = Remote { stag: Stag(1), offset: BASE };
        match *self {
            Self::Read => (Operation::Read(at), len),
            Self::Atomic => (Operation::Atomic(at, Atomic::FetchAdd { add: 1, mask: 0 }), 8),
            Self::Write => (Operation::Write(at), len),
            Self::ConfirmedWrite => (Operation::ConfirmedWrite(at), len),
            Self::Send { solicited, invalidates } => {
                (Operation::Send { solicited, invalidate: invalidates.then_some(at.stag) }, len)
            }
            Self::Immediate { solicited, writes: false } if len % 2 == 1 => {
                (Operation::SendImmediate { data: 2, solicited }, len)
            }
            Self::Immediate { solicited, writes } => {
                let write = writes.then_some(at);
                let len = if writes { len } else { 0 };
                (Operation::Immediate { write, data: [2; 8], solicited }, len)
            }
            Self::Local => (Operation::Local, 0),
        }
    }
}
