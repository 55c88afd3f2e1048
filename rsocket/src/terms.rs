//! The private data of the Request and of the Reply.

use crate::table::BUFFER_SLOTS;

const VERSION: u8 = 1;
const IS_BIG_ENDIAN: u8 = 1 << 0;
const HAS_MAPS: u8 = 1 << 1;
/// Our own. librdmacm ignores it.
const LINGERS: u8 = 1 << 7;
const LEN: usize = 40;

/// librdmacm states no fewer.
pub const MIN_CREDITS: u16 = 16;
/// The length of a Write has to fit into a word.
pub const MAX_RING: u32 = 1 << 29;
/// The most that one byte can state.
pub const MAX_MAP_SLOTS: u16 = 0x7F << 8;
/// Up to this, the byte is the number itself. Above, it counts by 256 from here.
const EXACT_MAP_SLOTS: u8 = 0x80;

/// Memory that is open to a Write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// That of its first byte.
    pub address: u64,
    /// Its rkey.
    pub key: u32,
    /// In bytes, except in [`Terms::table`].
    pub len: u32,
}

impl Place {
    /// `len` bytes from `offset` on. A peer that names an address which wraps refuses the Write.
    pub(crate) fn part(self, offset: u64, len: u32) -> Self {
        Self { address: self.address.wrapping_add(offset), key: self.key, len }
    }

    fn to_be_bytes(self) -> [u8; 16] {
        let (address, key) = (u128::from(self.address), u128::from(self.key));
        (address << 64 | key << 32 | u128::from(self.len)).to_be_bytes()
    }

    fn from_be_bytes(bytes: [u8; 16]) -> Self {
        let all = u128::from_be_bytes(bytes);
        Self { address: (all >> 64) as u64, key: (all >> 32) as u32, len: all as u32 }
    }
}

/// What one side offers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Terms {
    /// How many words that cost a credit the peer may send at first.
    pub credits: u16,
    /// How many of the peer's mappings its table has room for.
    pub map_slots: u16,
    /// Its table, whose length counts the slots for buffers.
    pub table: Place,
    /// The first half of its ring.
    pub first_buffer: Place,
    /// Whether what it has sent survives its close, whatever the peer sends meanwhile.
    pub lingers: bool,
}

/// Why there can be no stream with a peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Its private data is something else.
    #[error("the peer is not an rsocket of version 1")]
    Foreign,
    /// On iWARP, librdmacm's words are in the byte order of each host.
    #[error("the peer is a big-endian rsocket, which cannot talk to a little-endian one on iWARP")]
    BigEndian,
    /// With these, nothing could ever be sent.
    #[error("the peer offers no credits, no buffer or too small a table")]
    Unusable,
}

impl Terms {
    /// For a side whose `ring` has an even length, and whose table is at the start of `table`. The
    /// number of `map_slots` is rounded down to one that can be stated.
    pub fn new(credits: u16, map_slots: u16, table: Place, ring: Place) -> Self {
        let map_slots = map_slots_in(map_slots_as_byte(map_slots.min(MAX_MAP_SLOTS)));
        let (table, first_buffer) = (table.part(0, BUFFER_SLOTS), ring.part(0, ring.len / 2));
        Self { credits, map_slots, table, first_buffer, lingers: false }
    }

    /// As private data.
    pub fn encode(&self) -> Vec<u8> {
        let [high, low] = self.credits.to_be_bytes();
        let flags = HAS_MAPS | if self.lingers { LINGERS } else { 0 };
        let head = [VERSION, flags, high, low, 0, 0, 0, map_slots_as_byte(self.map_slots)];
        [&head[..], &self.table.to_be_bytes(), &self.first_buffer.to_be_bytes()].concat()
    }

    /// From private data, which a device may have padded.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let (head, places) = bytes.first_chunk::<LEN>().ok_or(Refusal::Foreign)?.split_at(8);
        let (&[VERSION, flags, high, low, _, _, _, maps], &[table, first_buffer]) =
            (head, places.as_chunks().0)
        else {
            return Err(Refusal::Foreign);
        };
        let terms = Self {
            credits: u16::from_be_bytes([high, low]),
            map_slots: if flags & HAS_MAPS == 0 { 0 } else { map_slots_in(maps) },
            table: Place::from_be_bytes(table),
            first_buffer: Place::from_be_bytes(first_buffer),
            lingers: flags & LINGERS != 0,
        };
        if flags & IS_BIG_ENDIAN != 0 {
            return Err(Refusal::BigEndian);
        }
        let is_usable =
            terms.credits > 0 && terms.table.len >= BUFFER_SLOTS && terms.first_buffer.len > 0;
        if is_usable { Ok(terms) } else { Err(Refusal::Unusable) }
    }
}

fn map_slots_as_byte(count: u16) -> u8 {
    match count.to_be_bytes() {
        [0, count] => count.min(EXACT_MAP_SLOTS),
        [scaled, _] => EXACT_MAP_SLOTS | scaled,
    }
}

fn map_slots_in(byte: u8) -> u16 {
    if byte <= EXACT_MAP_SLOTS { byte.into() } else { u16::from(byte - EXACT_MAP_SLOTS) << 8 }
}
