//! Both directions of one connection.

use std::ops::{Deref, Range};

use crate::{
    maps::{MapSlot, Maps},
    receiver::Receiver,
    sender::{SPARE_CREDITS, Sender},
    table::{self, BUFFER_LEN, MAP_LEN, Table},
    terms::{Place, Terms},
    word::{Violation, Word},
};

/// How many receives a side needs beyond its credits, for the words that cost none.
pub const MAX_CONTROLS: u16 = SPARE_CREDITS;

/// A Send to post that is not about bytes of the stream, after a Write into the peer's table if any.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Control {
    /// That Write.
    pub entry: Option<Entry>,
    /// The Send.
    pub word: Word,
}

/// The bytes for a slot of the peer's table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    /// The slot.
    pub place: Place,
    bytes: [u8; MAP_LEN],
}

impl Entry {
    fn new(table: Place, offset: u64, entry: &[u8]) -> Self {
        let mut bytes = [0; MAP_LEN];
        bytes[..entry.len()].copy_from_slice(entry);
        Self { place: table.part(offset, entry.len() as u32), bytes }
    }
}

impl Deref for Entry {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.place.len as usize]
    }
}

/// How far one side has gone towards the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Open,
    DoneWriting,
    Gone,
}

/// The state of a stream whose terms have been exchanged. After any call that changes it, post each
/// [control](Self::next_control).
#[derive(Debug)]
pub struct Stream {
    sender: Sender,
    receiver: Receiver,
    maps: Maps,
    peers_table: Place,
    peer_lingers: bool,
    own: Stage,
    /// What the peer has been told of that.
    told: Stage,
    peers: Stage,
    reads: bool,
}

impl Stream {
    /// One on which nothing has been sent.
    pub fn new(own: &Terms, peers: &Terms) -> Self {
        Self {
            sender: Sender::new(peers),
            receiver: Receiver::new(own),
            maps: Maps::new(own, peers),
            peers_table: peers.table,
            peer_lingers: peers.lingers,
            own: Stage::Open,
            told: Stage::Open,
            peers: Stage::Open,
            reads: true,
        }
    }

    /// Takes in a Send. After an error the connection has to end.
    #[inline]
    pub fn arrived(&mut self, send: &[u8], table: &impl Table) -> Result<(), Violation> {
        let word = Word::parse(send)?;
        match word {
            Word::Data(_) | Word::Mapped(_) => self.receiver.charge()?,
            _ => self.sender.count_update()?,
        }
        match word {
            Word::Data(_) if self.peers > Stage::Open => {
                Err(Violation("it writes after its shutdown"))?
            }
            Word::Data(len) => self.receiver.announced(len)?,
            Word::Credits(limit) => self.sender.update(limit, table)?,
            Word::Mapped(slot) => self.maps.announced(slot, table)?,
            Word::Shutdown => self.peers = self.peers.max(Stage::DoneWriting),
            Word::Disconnect => self.peers = Stage::Gone,
            Word::Keepalive => {}
        }
        Ok(())
    }

    /// The next thing to post, if any is due.
    #[inline]
    pub fn next_control(&mut self) -> Option<Control> {
        if self.told == Stage::Gone || self.peers == Stage::Gone {
            return None;
        }
        if self.is_ending() {
            self.told = self.own;
            let word = if self.own == Stage::Gone { Word::Disconnect } else { Word::Shutdown };
            return Some(Control { entry: None, word });
        }
        self.next_update().or_else(|| self.next_mapping())
    }

    #[inline]
    fn next_update(&mut self) -> Option<Control> {
        // QUIRK(rsocket-early-close): siw closes with bytes unsent, and any from us then reset those away.
        let is_safe = self.peer_lingers || self.receiver.is_awaited();
        if self.peers > Stage::Open || !is_safe {
            return None;
        }
        let entry = self.receiver.next_buffer().map(|(number, buffer)| {
            let offset = number % u64::from(self.peers_table.len) * BUFFER_LEN as u64;
            Entry::new(self.peers_table, offset, &table::encode_buffer(buffer))
        });
        (entry.is_some() || self.receiver.owes_credits())
            .then(|| Control { entry, word: Word::Credits(self.receiver.renew_credits()) })
    }

    #[inline]
    fn next_mapping(&mut self) -> Option<Control> {
        let has_credit = self.sender.has_credit();
        let (MapSlot(slot), offset, place) = self.maps.unannounced.pop_front_if(|_| has_credit)?;
        self.sender.spend();
        let at =
            u64::from(self.peers_table.len) * BUFFER_LEN as u64 + u64::from(slot) * MAP_LEN as u64;
        let entry = Entry::new(self.peers_table, at, &table::encode_mapping(offset, place));
        Some(Control { entry: Some(entry), word: Word::Mapped(slot) })
    }

    /// How many bytes wait in the ring.
    #[inline]
    pub fn unread_len(&self) -> usize {
        self.receiver.unread_len()
    }

    /// The range of the ring with the unread bytes from `skip` on, up to where it wraps.
    #[inline]
    pub fn unread(&self, skip: usize) -> Range<usize> {
        self.receiver.unread(skip)
    }

    /// Notes that so many of them have been copied out.
    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.receiver.consume(len);
    }

    /// Whether no bytes are expected behind those.
    #[inline]
    pub fn is_done_reading(&self) -> bool {
        !self.reads || self.peers > Stage::Open
    }

    /// Whether this side has shut down, or the peer has gone.
    #[inline]
    pub fn is_done_writing(&self) -> bool {
        self.own > Stage::Open || self.peers == Stage::Gone
    }

    /// Whether the next control is one of the two words that end it.
    pub fn is_ending(&self) -> bool {
        self.told < self.own
    }

    /// Whether nothing is left to post, and no word matters any more.
    pub fn is_finished(&self) -> bool {
        self.told == Stage::Gone || self.peers == Stage::Gone
    }

    /// The longest next [write](Self::write). Mappings are announced ahead of later bytes.
    #[inline]
    pub fn room(&self) -> usize {
        match self.is_done_writing() || !self.maps.unannounced.is_empty() {
            true => 0,
            false => self.sender.room() as usize,
        }
    }

    /// Where to write the next `len` bytes, and the word to send behind them.
    ///
    /// # Panics
    /// If there are none, or more than there is [room](Self::room) for.
    #[inline]
    pub fn write(&mut self, len: usize) -> (Place, Word) {
        assert!((1..=self.room()).contains(&len));
        (self.sender.write(len as u32), Word::Data(len as u32))
    }

    /// Ends either direction, or both. The peer learns only of the end of writing, and of both.
    pub fn shut_down(&mut self, reading: bool, writing: bool) {
        self.reads &= !reading;
        if writing || self.own > Stage::Open {
            let stage = if self.reads { Stage::DoneWriting } else { Stage::Gone };
            self.own = self.own.max(stage);
        }
    }

    /// Offers `place` to the peer, which names its first byte by `offset`. Returns nothing if the
    /// peer's table is full.
    pub fn map(&mut self, offset: u64, place: Place) -> Option<MapSlot> {
        self.maps.add(offset, place)
    }

    /// Frees the slot. The peer is not told, so its Writes have to be stopped in another way.
    pub fn unmap(&mut self, slot: MapSlot) {
        self.maps.remove(slot);
    }

    /// Where `offset` is in the peer's mappings, up to the end of the one that holds it.
    pub fn locate(&self, offset: u64) -> Option<Place> {
        self.maps.locate(offset)
    }
}
