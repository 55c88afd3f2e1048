//! The four bytes that RFC 6581 §9 puts in front of the private data.

use std::fmt;

/// A kind of ready-to-receive message: a zero-length operation that opens the responder's gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rtr {
    /// A zero-length RDMA Write.
    Write,
    /// A zero-length RDMA Read.
    Read,
    /// A zero-length Send.
    Send,
}

impl fmt::Display for Rtr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Write => "write",
            Self::Read => "read",
            Self::Send => "send",
        })
    }
}

/// A set of [`Rtr`] kinds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RtrSet(u8);

impl RtrSet {
    /// No kind.
    pub const NONE: Self = Self(0);
    /// All three kinds.
    pub const ALL: Self = Self(0b111);

    /// Whether the set holds `kind`.
    pub fn contains(self, kind: Rtr) -> bool {
        self.intersection(kind.into()) != Self::NONE
    }

    /// The kinds that both sets hold.
    #[must_use]
    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// The kinds, from the one that uses up least at the peer: Write, Read, Send.
    pub fn iter(self) -> impl Iterator<Item = Rtr> {
        [Rtr::Write, Rtr::Read, Rtr::Send].into_iter().filter(move |kind| self.contains(*kind))
    }
}

impl From<Rtr> for RtrSet {
    fn from(kind: Rtr) -> Self {
        Self(1 << kind as u8)
    }
}

impl FromIterator<Rtr> for RtrSet {
    fn from_iter<I: IntoIterator<Item = Rtr>>(kinds: I) -> Self {
        Self(kinds.into_iter().fold(0, |bits, kind| bits | Self::from(kind).0))
    }
}

impl fmt::Display for RtrSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.iter().map(|kind| kind.to_string()).collect();
        f.write_str(&if names.is_empty() { "none".into() } else { names.join(",") })
    }
}

impl fmt::Debug for RtrSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

/// An IRD or ORD field: how many Reads may be outstanding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Depth(u16);

impl Depth {
    /// Leaves the value to the applications (RFC 6581 §9.1).
    pub const UNNEGOTIATED: Self = Self(0x3FFF);

    /// A depth of `reads`, or the largest that the field can hold.
    pub fn new(reads: u16) -> Self {
        Self(reads.min(Self::UNNEGOTIATED.0 - 1))
    }

    /// The number, unless it is [`UNNEGOTIATED`](Self::UNNEGOTIATED).
    pub fn get(self) -> Option<u16> {
        (self != Self::UNNEGOTIATED).then_some(self.0)
    }
}

/// The parameters of enhanced connection setup.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Enhanced {
    /// In peer-to-peer mode, the RTR kinds on offer; `None` in client-server mode.
    pub peer_to_peer: Option<RtrSet>,
    /// How many of the peer's Reads the sender of the frame accepts at once.
    pub ird: Depth,
    /// How many Reads it issues at once.
    pub ord: Depth,
}

const PEER_TO_PEER: u32 = 1 << 31;
const RTR_BITS: [(Rtr, u32); 3] =
    [(Rtr::Send, 1 << 30), (Rtr::Write, 1 << 15), (Rtr::Read, 1 << 14)];
const IRD_SHIFT: u32 = 16;

impl Enhanced {
    pub(crate) const LEN: usize = 4;

    pub(crate) fn to_wire(self) -> [u8; Self::LEN] {
        let mut word = u32::from(self.ird.0) << IRD_SHIFT | u32::from(self.ord.0);
        if let Some(offer) = self.peer_to_peer {
            let offered = RTR_BITS.iter().filter(|(kind, _)| offer.contains(*kind));
            word |= offered.fold(PEER_TO_PEER, |bits, (_, bit)| bits | bit);
        }
        word.to_be_bytes()
    }

    pub(crate) fn from_wire(bytes: [u8; Self::LEN]) -> Self {
        let word = u32::from_be_bytes(bytes);
        let offered = RTR_BITS.iter().filter(|(_, bit)| word & bit != 0).map(|(kind, _)| *kind);
        let depth = |field: u32| Depth(field as u16 & Depth::UNNEGOTIATED.0);
        Self {
            // RFC 6581 §9.2: the RTR bits mean nothing in client-server mode.
            peer_to_peer: (word & PEER_TO_PEER != 0).then(|| offered.collect()),
            ird: depth(word >> IRD_SHIFT),
            ord: depth(word),
        }
    }
}
