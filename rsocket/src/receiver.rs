//! This side's ring, and the credits that it gives.
//!
//! The ring alone holds a writer back. Words are only counted, so their credits return on arrival.

use std::ops::Range;

use crate::{
    sender::SPARE_CREDITS,
    terms::{Place, Terms},
    word::Violation,
};

#[derive(Debug)]
pub(crate) struct Receiver {
    first_half: Place,
    /// Positions in the stream, up to which it has been read, has arrived, and may be written.
    consumed: u64,
    arrived: u64,
    offered: u64,
    window: u16,
    /// How many words with a cost have arrived, modulo 2^16, and how many more may.
    heard: u16,
    lent: u16,
}

impl Receiver {
    pub(crate) fn new(own: &Terms) -> Self {
        let (first_half, window) = (own.first_buffer, own.credits);
        let offered = first_half.len.into();
        Self { first_half, consumed: 0, arrived: 0, offered, window, heard: 0, lent: window }
    }

    fn half(&self) -> u64 {
        self.first_half.len.into()
    }

    /// Takes the credit of a word.
    pub(crate) fn charge(&mut self) -> Result<(), Violation> {
        self.lent = self.lent.checked_sub(1).ok_or(Violation("it sends without a credit"))?;
        self.heard = self.heard.wrapping_add(1);
        Ok(())
    }

    pub(crate) fn announced(&mut self, len: u32) -> Result<(), Violation> {
        if !(1..=self.offered - self.arrived).contains(&len.into()) {
            return Err(Violation(
                "it announces no bytes, or more than it has been given room for",
            ));
        }
        self.arrived += u64::from(len);
        Ok(())
    }

    pub(crate) fn unread_len(&self) -> usize {
        (self.arrived - self.consumed) as usize
    }

    /// The unread bytes from `skip` on that lie together in the ring.
    pub(crate) fn unread(&self, skip: usize) -> Range<usize> {
        let (size, from) = (2 * self.half(), self.arrived.min(self.consumed + skip as u64));
        let start = from % size;
        start as usize..size.min(start + (self.arrived - from)) as usize
    }

    pub(crate) fn consume(&mut self, len: usize) {
        self.consumed += len.min(self.unread_len()) as u64;
    }

    /// A half of the ring that has become free, and how many have been offered before it.
    pub(crate) fn next_buffer(&mut self) -> Option<(u64, Place)> {
        let (half, number) = (self.half(), self.offered / self.half());
        (self.offered <= self.consumed + half).then(|| {
            self.offered += half;
            (number, self.first_half.part(number % 2 * half, self.first_half.len))
        })
    }

    /// Whether the peer cannot send any more, so that none of its bytes is under way.
    pub(crate) fn is_awaited(&self) -> bool {
        self.arrived == self.offered || self.lent <= SPARE_CREDITS
    }

    pub(crate) fn owes_credits(&self) -> bool {
        self.lent <= self.window / 2
    }

    /// Gives all credits back, and returns the peer's new limit.
    pub(crate) fn renew_credits(&mut self) -> u16 {
        self.lent = self.window;
        self.heard.wrapping_add(self.window)
    }
}
