//! What this side may send: the peer's credits and buffers.

use std::collections::VecDeque;

use crate::{
    table::{self, BUFFER_SLOTS, Table},
    terms::{Place, Terms},
    word::{MAX_NUMBER, Violation},
};

/// QUIRK(rsocket-spare-credits): these are never spent. librdmacm has a receive for each credit and none for the words that
/// cost none, since InfiniBand would retry those. On iWARP they would end the connection. At most
/// so many are unread: two for buffers, two for credits, and two for the end.
pub(crate) const SPARE_CREDITS: u16 = 6;

#[derive(Debug)]
pub(crate) struct Sender {
    window: u16,
    /// How many words with a cost it has sent, and how many more the peer allows.
    spent: u64,
    credits: u16,
    /// How many words without a cost the peer has sent.
    updates: u64,
    /// What is left of the peer's buffers, to be filled in order.
    buffers: VecDeque<Place>,
    next_slot: u32,
}

impl Sender {
    pub(crate) fn new(peers: &Terms) -> Self {
        let (window, buffers) = (peers.credits, [peers.first_buffer].into());
        Self { window, spent: 0, credits: window, updates: 0, buffers, next_slot: 1 }
    }

    /// The peer returns credits only when half are spent, so fewer than half are kept back.
    pub(crate) fn has_credit(&self) -> bool {
        self.credits > SPARE_CREDITS.min((self.window - 1) / 2)
    }

    pub(crate) fn spend(&mut self) {
        (self.spent, self.credits) = (self.spent + 1, self.credits - 1);
    }

    /// The longest next Write.
    pub(crate) fn room(&self) -> u32 {
        self.buffers.front().filter(|_| self.has_credit()).map_or(0, |it| it.len.min(MAX_NUMBER))
    }

    /// Where `len` bytes go, for which there is room.
    pub(crate) fn write(&mut self, len: u32) -> Place {
        self.spend();
        let buffer = self.buffers[0];
        self.buffers[0] = buffer.part(len.into(), buffer.len - len);
        self.buffers.pop_front_if(|rest| rest.len == 0);
        buffer.part(0, len)
    }

    /// Notes a word without a cost. Each that this side sends can earn a buffer and credits, so a peer
    /// that sends many more only wastes its time.
    pub(crate) fn count_update(&mut self) -> Result<(), Violation> {
        self.updates += 1;
        match self.updates <= 2 * self.spent + u64::from(SPARE_CREDITS) {
            true => Ok(()),
            false => Err(Violation("it sends updates for which there is no cause")),
        }
    }

    pub(crate) fn update(&mut self, limit: u16, table: &impl Table) -> Result<(), Violation> {
        let credits = limit.wrapping_sub(self.spent as u16);
        if !(self.credits..=self.window).contains(&credits) {
            return Err(Violation("it takes credits back, or gives more than it has receives"));
        }
        self.credits = credits;
        if self.buffers.len() < BUFFER_SLOTS as usize
            && let Some(buffer) = table::take_buffer(table, self.next_slot)
        {
            self.buffers.push_back(buffer);
            self.next_slot = (self.next_slot + 1) % BUFFER_SLOTS;
        }
        Ok(())
    }
}
