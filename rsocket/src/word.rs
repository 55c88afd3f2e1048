//! The four bytes of each Send: a kind in the top three bits, and a number.

const NUMBER_BITS: u32 = 29;
pub(crate) const MAX_NUMBER: u32 = (1 << NUMBER_BITS) - 1;

const DATA: u32 = 0;
const CREDITS: u32 = 4;
const MAPPED: u32 = 6;
const CONTROL: u32 = 7;

/// What a peer has done that no rsocket does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the peer has broken the rsocket protocol: {0}")]
pub struct Violation(pub(crate) &'static str);

/// The payload of a Send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Word {
    /// So many more bytes are in the ring. It costs a credit.
    Data(u32),
    /// The count of words with a cost, from the start and modulo 2^16, that the peer may reach. The
    /// table may have a new buffer too.
    Credits(u16),
    /// This slot of the table has a new mapping. It costs a credit.
    Mapped(u16),
    /// The sender neither writes nor reads any more.
    Disconnect,
    /// Nothing.
    Keepalive,
    /// The sender writes no more.
    Shutdown,
}

impl Word {
    /// Its length on the wire.
    pub const LEN: usize = 4;

    /// As a payload.
    #[inline]
    pub fn encode(self) -> [u8; Self::LEN] {
        let (kind, number) = match self {
            Self::Data(len) => (DATA, len),
            Self::Credits(limit) => (CREDITS, limit.into()),
            Self::Mapped(slot) => (MAPPED, slot.into()),
            Self::Disconnect => (CONTROL, 0),
            Self::Keepalive => (CONTROL, 1),
            Self::Shutdown => (CONTROL, 2),
        };
        (kind << NUMBER_BITS | number).to_le_bytes()
    }

    /// From a payload.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, Violation> {
        let word = bytes.try_into().map_err(|_| Violation("a Send does not have four bytes"))?;
        let word = u32::from_le_bytes(word);
        Ok(match (word >> NUMBER_BITS, word & MAX_NUMBER) {
            (DATA, len) => Self::Data(len),
            // librdmacm lets its sum run into the next bit.
            (CREDITS, limit) => Self::Credits(limit as u16),
            (MAPPED, slot) => Self::Mapped(slot as u16),
            (CONTROL, 0) => Self::Disconnect,
            (CONTROL, 1) => Self::Keepalive,
            (CONTROL, 2) => Self::Shutdown,
            _ => return Err(Violation("a word is of an unknown kind")),
        })
    }
}
