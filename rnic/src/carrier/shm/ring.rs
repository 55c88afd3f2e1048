//! One direction of a connection in shared memory: where records lie, and who has to be woken.
//!
//! A record is a header word and the bytes that it counts, and starts on a cache line. The reader
//! watches the next header, so a short message costs it no further miss. The writer clears that word
//! before it publishes the record in front. Only the writer knows how much of the ring is in use: a
//! header can say that its record lies at the start instead.
//!
//! Zeros are an empty ring, so that setting one up touches no page.
//!
//! The peer can change any word at any time. So each end keeps its own position, loads a word once,
//! and checks it before use. This file deals in offsets only, and imports nothing of the crate, so
//! that the model check and the fuzzer can put their own memory under it.

use std::{
    ops::Range,
    sync::atomic::{
        AtomicUsize,
        Ordering::{self, Acquire, Relaxed, Release},
    },
};

/// The bytes that a ring takes up, and how many of them a new one uses.
pub(crate) const SIZE: usize = 512 << 10;
pub(crate) const FIRST_SIZE: usize = 8 << 10;

// Words that change at different times are two cache lines apart, since CPUs fetch lines in pairs.

/// The offset of the header of the first record that the reader still needs, or at first 0.
const READ_AT: usize = 0;
/// Whether the reader wants to be woken by the next record. The very first always wakes it.
const READER_WAITS: usize = 128;
/// Whether the writer wants to be woken when there is room.
const WRITER_WAITS: usize = 256;
/// Whether an initiator uses the rings; whether the writer has written its last record, and is resetting the connection.
const HAS_BEGUN: usize = 264;
const HAS_ENDED: usize = 272;
const RESETS: usize = 280;
const START: usize = 384;

const LINE: usize = 64;
const HEADER: usize = size_of::<u64>();
/// The bit of a header which says that the record lies at [`START`]. The others are its length.
const WRAPS: u64 = 1 << 63;
/// A reader that is not yet through wakes the writer after this many bytes, so that both work.
const WAKE_AFTER: usize = SIZE / 4;

/// The aligned words of the shared memory, by their offsets.
pub(crate) trait Words {
    fn load(&self, at: usize, order: Ordering) -> u64;

    fn store(&self, at: usize, value: u64, order: Ordering);

    /// Clears a word, and returns what it held.
    fn take(&self, at: usize) -> u64;

    /// A fence of the order `SeqCst`.
    fn fence(&self);

    /// Hints that a line of the ring is about to be read, or written.
    fn prefetch(&self, _at: usize, _for_writing: bool) {}
}

/// The peer has written a header that makes no sense, or too much behind its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Damaged;

/// A number that one thread at a time changes. Others may look at it as a hint.
#[derive(Debug, Default)]
struct Own(AtomicUsize);

impl Own {
    fn new(value: usize) -> Self {
        Self(value.into())
    }

    #[inline]
    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    #[inline]
    fn set(&self, value: usize) {
        self.0.store(value, Relaxed);
    }
}

/// What a record of `len` bytes takes up.
#[inline]
fn span(len: usize) -> usize {
    (HEADER + len).next_multiple_of(LINE)
}

/// Says whether this end wants to be woken. If so, it has to look once more before it sleeps: either
/// that shows what the peer has done, or the peer sees the flag.
#[inline]
fn set_waits(words: &impl Words, flag: usize, waits: bool) {
    if (words.load(flag, Relaxed) != 0) != waits {
        words.store(flag, waits.into(), Relaxed);
        words.fence();
    }
}

/// The other half: whether the peer has to be woken for what this end has just done.
#[inline]
fn takes_wake_up(words: &impl Words, flag: usize) -> bool {
    words.fence();
    words.load(flag, Relaxed) != 0 && words.take(flag) != 0
}

#[derive(Debug)]
pub(crate) struct Writer {
    base: usize,
    /// Where the next header belongs. That word is zero.
    at: Own,
    /// How much of the ring is in use.
    size: Own,
    /// What the reader has last been seen to say.
    read_at: Own,
    /// The length for which there was no room, or 0.
    refused: Own,
    /// Whether it may have set its flag.
    has_waited: Own,
}

/// Room for one record.
#[derive(Debug)]
pub(crate) struct Room {
    /// Where its bytes belong.
    pub(crate) bytes: Range<usize>,
    start: usize,
}

impl Writer {
    pub(crate) fn new(base: usize) -> Self {
        let (at, read_at) = (Own::new(START), Own::new(START));
        let (refused, has_waited) = Default::default();
        Self { base, at, size: Own::new(FIRST_SIZE), read_at, refused, has_waited }
    }

    pub(crate) fn begin(&self, words: &impl Words) {
        words.store(self.base + HAS_BEGUN, 1, Release);
    }

    /// Says that no record will follow. The caller has to wake the reader.
    pub(crate) fn end(&self, words: &impl Words) {
        words.store(self.base + HAS_ENDED, 1, Release);
    }

    pub(crate) fn reset(&self, words: &impl Words) {
        words.store(self.base + RESETS, 1, Release);
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size.get()
    }

    /// Uses more of the ring, or less once it [is drained](Self::unread).
    pub(crate) fn resize(&self, size: usize) {
        assert!((FIRST_SIZE..=SIZE).contains(&size));
        self.size.set(size);
    }

    /// The longest record for which an empty ring is sure to have room.
    #[inline]
    pub(crate) fn longest(&self) -> usize {
        (self.size() - START) / 2 - 3 * LINE
    }

    /// Where a record of `len` bytes can start, with a line behind it for the next header.
    #[inline]
    fn place(&self, len: usize, read_at: usize) -> Option<usize> {
        let (at, size, needed) = (self.at.get(), self.size(), span(len) + LINE);
        let before_reader = read_at.min(size);
        if at + needed <= if read_at > at { before_reader } else { size } {
            return Some(at);
        }
        (read_at <= at && START + needed <= before_reader).then_some(START)
    }

    /// A wrong value can only make the writer wait, or overwrite what the peer has yet to read.
    #[inline]
    fn load_read_at(&self, words: &impl Words) -> usize {
        words.load(self.base + READ_AT, Acquire).clamp(START as u64, SIZE as u64) as usize
    }

    /// Finds room for 1 to [`longest`](Self::longest) bytes.
    #[inline]
    pub(crate) fn reserve(&self, words: &impl Words, len: usize) -> Option<Room> {
        let start = self.place(len, self.read_at.get()).or_else(|| {
            self.read_at.set(self.load_read_at(words));
            self.place(len, self.read_at.get())
        });
        self.refused.set(if start.is_some() { 0 } else { len });
        let first = self.base + start? + HEADER;
        Some(Room { bytes: first..first + len, start: start? })
    }

    /// Hands a filled record to the reader, and returns whether that has to be woken.
    #[inline]
    pub(crate) fn publish(&self, words: &impl Words, room: Room) -> bool {
        let (at, len) = (self.at.get(), room.bytes.len());
        let (next, wraps) = (room.start + span(len), if room.start == at { 0 } else { WRAPS });
        words.store(self.base + next, 0, Relaxed);
        words.store(self.base + at, len as u64 | wraps, Release);
        self.at.set(next);
        let wakes = takes_wake_up(words, self.base + READER_WAITS) || at == START;
        // The reader has had the next lines last. It watches the first, so that one stays with it.
        (1..=4).for_each(|line| words.prefetch(self.base + next + line * LINE, true));
        wakes
    }

    /// Whether the reader seems to want a wake-up.
    #[inline]
    pub(crate) fn is_awaited(&self, words: &impl Words) -> bool {
        words.load(self.base + READER_WAITS, Relaxed) != 0
    }

    /// Whether the last record that was asked for has found no room.
    #[inline]
    pub(crate) fn is_blocked(&self) -> bool {
        self.refused.get() > 0
    }

    /// Whether that one would now, or there is none.
    #[inline]
    pub(crate) fn has_room(&self, words: &impl Words) -> bool {
        !self.is_blocked() || self.place(self.refused.get(), self.load_read_at(words)).is_some()
    }

    /// Says whether it wants to be woken once it [has room](Self::has_room), and returns whether it
    /// wants that and need not wait.
    #[inline]
    pub(crate) fn prepare_to_wait(&self, words: &impl Words, waits: bool) -> bool {
        let sleeps = waits && self.is_blocked();
        if sleeps || self.has_waited.get() != 0 {
            self.has_waited.set(sleeps.into());
            set_waits(words, self.base + WRITER_WAITS, sleeps);
        }
        waits && self.has_room(words)
    }

    /// Roughly how many bytes the reader has yet to take. It is 0 exactly if there are none.
    pub(crate) fn unread(&self, words: &impl Words) -> usize {
        let (at, read_at) = (self.at.get(), self.load_read_at(words));
        at.checked_sub(read_at).unwrap_or(at - START + self.size().saturating_sub(read_at).max(1))
    }
}

#[derive(Debug)]
pub(crate) struct Reader {
    base: usize,
    /// Where the next header lies.
    at: Own,
    /// What is left of the record before it.
    from: Own,
    to: Own,
    /// The bytes that have been taken since the writer was last considered for a wake-up.
    freed: Own,
    /// The most that may still come. It counts down only once the input has been taken to be finite.
    left: Own,
}

impl Reader {
    pub(crate) fn new(base: usize) -> Self {
        let (from, to, freed) = Default::default();
        Self { base, at: Own::new(START), from, to, freed, left: Own::new(usize::MAX) }
    }

    pub(crate) fn has_begun(&self, words: &impl Words) -> bool {
        words.load(self.base + HAS_BEGUN, Acquire) != 0
    }

    pub(crate) fn is_reset(&self, words: &impl Words) -> bool {
        words.load(self.base + RESETS, Acquire) != 0
    }

    /// Whether no record will follow those that a later [look](Self::peek) finds.
    #[inline]
    pub(crate) fn has_ended(&self, words: &impl Words) -> bool {
        words.load(self.base + HAS_ENDED, Acquire) != 0
    }

    /// Holds the writer to its word that it has ended: no more can come than the ring holds.
    pub(crate) fn expect_end(&self) {
        self.left.set(self.left.get().min(SIZE));
    }

    /// Whether there is a record, or there never will be.
    #[inline]
    pub(crate) fn is_ready(&self, words: &impl Words) -> bool {
        let at = self.base + self.at.get();
        let has_record = words.load(at, Relaxed) != 0;
        if has_record {
            (1..=2).for_each(|line| words.prefetch(at + line * LINE, false));
        }
        has_record || self.from.get() < self.to.get() || self.has_ended(words)
    }

    /// The unread bytes of the first record, which lie within the ring.
    #[inline]
    pub(crate) fn peek(&self, words: &impl Words) -> Result<Option<Range<usize>>, Damaged> {
        if self.from.get() == self.to.get() {
            let at = self.at.get();
            let header @ 1.. = words.load(self.base + at, Acquire) else { return Ok(None) };
            let start = if header & WRAPS == 0 { at } else { START };
            let len = (header & !WRAPS).min(SIZE as u64) as usize;
            if len == 0 || start + span(len) + LINE > SIZE || len > self.left.get() {
                return Err(Damaged);
            }
            if self.left.get() <= SIZE {
                self.left.set(self.left.get() - len);
            }
            self.from.set(self.base + start + HEADER);
            self.to.set(self.base + start + HEADER + len);
            self.at.set(start + span(len));
        }
        Ok(Some(self.from.get()..self.to.get()))
    }

    /// How many of those are left.
    #[inline]
    pub(crate) fn unread(&self) -> usize {
        self.to.get() - self.from.get()
    }

    /// Is done with the first `len` of those, and returns whether the writer has to be woken.
    #[inline]
    pub(crate) fn consume(&self, words: &impl Words, len: usize) -> bool {
        assert!(len <= self.unread());
        self.from.set(self.from.get() + len);
        self.freed.set(self.freed.get() + len);
        if self.from.get() < self.to.get() {
            return false;
        }
        words.store(self.base + READ_AT, self.at.get() as u64, Release);
        self.freed.get() >= WAKE_AFTER && self.pause(words)
    }

    /// Has to follow the last [`consume`](Self::consume) for now. Returns the same.
    #[inline]
    pub(crate) fn pause(&self, words: &impl Words) -> bool {
        let has_freed = self.freed.get() > 0;
        self.freed.set(0);
        has_freed && takes_wake_up(words, self.base + WRITER_WAITS)
    }

    /// Says whether it wants to be woken once it [is ready](Self::is_ready), and returns whether it
    /// wants that and need not wait.
    #[inline]
    pub(crate) fn prepare_to_wait(&self, words: &impl Words, waits: bool) -> bool {
        set_waits(words, self.base + READER_WAITS, waits);
        waits && self.is_ready(words)
    }
}
