//! Mappings: memory that the peer may write at any time, outside the stream.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{
    table::{self, Table},
    terms::{Place, Terms},
    word::Violation,
};

/// Where one of this side's mappings stands in the peer's table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MapSlot(pub(crate) u16);

#[derive(Debug)]
pub(crate) struct Maps {
    own_slots: u16,
    peers_slots: u16,
    /// The peer's mappings by their slots in this side's table, each with its offset.
    peers: BTreeMap<u16, (u64, Place)>,
    /// The slots of this side's in the peer's table.
    taken: BTreeSet<u16>,
    pub(crate) unannounced: VecDeque<(MapSlot, u64, Place)>,
}

impl Maps {
    pub(crate) fn new(own: &Terms, peers: &Terms) -> Self {
        let (own_slots, peers_slots) = (own.map_slots, peers.map_slots);
        let (peers, taken, unannounced) = Default::default();
        Self { own_slots, peers_slots, peers, taken, unannounced }
    }

    /// No word withdraws a mapping. Taking the first free slot replaces a stale one soonest.
    pub(crate) fn add(&mut self, offset: u64, place: Place) -> Option<MapSlot> {
        let slot = (0..self.peers_slots).find(|slot| self.taken.insert(*slot)).map(MapSlot)?;
        self.unannounced.push_back((slot, offset, place));
        Some(slot)
    }

    pub(crate) fn remove(&mut self, slot: MapSlot) {
        self.taken.remove(&slot.0);
        self.unannounced.retain(|(waiting, ..)| *waiting != slot);
    }

    pub(crate) fn announced(&mut self, slot: u16, table: &impl Table) -> Result<(), Violation> {
        if slot >= self.own_slots {
            return Err(Violation("it announces a mapping beyond the table"));
        }
        self.peers.insert(slot, table::mapping(table, slot));
        Ok(())
    }

    /// What is left of the peer's first mapping that holds `offset`.
    pub(crate) fn locate(&self, offset: u64) -> Option<Place> {
        self.peers.values().find_map(|(start, place)| {
            let within = offset.checked_sub(*start).filter(|it| *it < place.len.into())?;
            Some(place.part(within, place.len - within as u32))
        })
    }
}
