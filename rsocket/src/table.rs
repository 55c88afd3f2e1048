//! The table that a peer writes: slots for its buffers, and behind them slots for its mappings.

use crate::terms::Place;

/// One for each half of a ring.
pub(crate) const BUFFER_SLOTS: u32 = 2;
/// An address, a key and a length.
pub(crate) const BUFFER_LEN: usize = 16;
/// An offset, and the same.
pub(crate) const MAP_LEN: usize = 8 + BUFFER_LEN;

/// This side's table, in aligned little-endian words. The peer may change it at any time.
pub trait Table {
    /// The word at `offset`.
    fn load(&self, offset: usize) -> u64;

    /// Sets the word at `offset` to zero.
    fn clear(&self, offset: usize);
}

/// The length of this side's table, if it has so many slots for mappings.
pub fn table_len(map_slots: u16) -> usize {
    BUFFER_SLOTS as usize * BUFFER_LEN + usize::from(map_slots) * MAP_LEN
}

/// Key and length are written last, and so are read first.
fn place_at(table: &impl Table, offset: usize) -> Place {
    let key_and_len = table.load(offset + 8);
    Place { address: table.load(offset), key: key_and_len as u32, len: (key_and_len >> 32) as u32 }
}

/// Empties the slot, if it has a buffer.
pub(crate) fn take_buffer(table: &impl Table, slot: u32) -> Option<Place> {
    let offset = slot as usize * BUFFER_LEN;
    Some(place_at(table, offset)).filter(|it| it.len > 0).inspect(|_| table.clear(offset + 8))
}

/// The offset by which writers name a mapping, and its place.
pub(crate) fn mapping(table: &impl Table, slot: u16) -> (u64, Place) {
    let offset = table_len(slot);
    let place = place_at(table, offset + 8);
    (table.load(offset), place)
}

pub(crate) fn encode_buffer(place: Place) -> [u8; BUFFER_LEN] {
    let (len, key) = (u128::from(place.len), u128::from(place.key));
    (len << 96 | key << 64 | u128::from(place.address)).to_le_bytes()
}

pub(crate) fn encode_mapping(offset: u64, place: Place) -> [u8; MAP_LEN] {
    let mut entry = [0; MAP_LEN];
    entry[..8].copy_from_slice(&offset.to_le_bytes());
    entry[8..].copy_from_slice(&encode_buffer(place));
    entry
}
