//! Posting a stream's Writes and words.

use std::{io::IoSlice, ops::Range};

use arrayvec::ArrayVec;
use iwarp_rnic::{Action, Operation, Payload, Remote, WorkRequest};
use iwarp_rsocket::{Control, MAX_CONTROLS, Place, Stream, Word};

use crate::{
    Buffer, Buffers, Completion, Pool, QueuePair, Result, Stag, Status, completion::Ticket,
};

/// Shorter Writes take no buffer.
pub(crate) const INLINE: usize = 128;
/// The slots that only controls may take, so that they never wait behind data for room.
pub(crate) const CONTROL_SENDS: u32 = 2 * MAX_CONTROLS as u32;
/// Those of them that are kept for a Shutdown and a Disconnect. The linger starts only behind those.
const LAST_SENDS: u32 = 2;

/// The numbers of requests that carry or announce the application's bytes, and of others.
const DATA: u64 = 1;
const CONTROL: u64 = 0;

/// The bytes of one Write.
pub(super) enum Source {
    Inline(ArrayVec<u8, INLINE>),
    Piece(Buffer),
}

#[derive(Debug)]
pub(super) struct SendQueue {
    depth: u32,
    posted: u32,
    pub(super) has_lost_bytes: bool,
}

impl SendQueue {
    pub(super) fn new(depth: u16) -> Self {
        Self { depth: depth.into(), posted: 0, has_lost_bytes: false }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.posted == 0
    }

    /// For a Write and its word.
    pub(super) fn has_room(&self) -> bool {
        self.posted + 2 <= self.depth
    }

    pub(super) fn completed(&mut self, done: &Completion) {
        self.posted -= 1;
        self.has_lost_bytes |= done.id == DATA && done.status != Status::Success;
    }

    /// Copies the `range` of all the `buffers`, if there is room for a Write of it.
    #[inline]
    pub(super) fn stage(
        &self,
        buffers: &[IoSlice<'_>],
        range: Range<usize>,
        pieces: &Pool,
    ) -> Option<Source> {
        if !self.has_room() {
            return None;
        }
        if range.len() <= INLINE {
            let mut inline = ArrayVec::new();
            parts(buffers, range).for_each(|part| _ = inline.try_extend_from_slice(part));
            return Some(Source::Inline(inline));
        }
        let (mut piece, mut len) = (pieces.take()?, 0);
        for part in parts(buffers, range) {
            piece[len..][..part.len()].copy_from_slice(part);
            len += part.len();
        }
        piece.set_len(len).expect("it has just been filled that far");
        Some(Source::Piece(piece))
    }

    #[inline]
    pub(super) fn post_controls(&mut self, stream: &mut Stream, pair: &QueuePair) -> Result<()> {
        while (stream.is_ending() || self.posted + 2 + LAST_SENDS <= self.depth + CONTROL_SENDS)
            && let Some(Control { entry, word }) = stream.next_control()
        {
            let write = entry.map(|it| (Source::Inline(it.iter().copied().collect()), it.place));
            self.post_as(CONTROL, write, Some(word), pair)?;
        }
        Ok(())
    }

    /// Posts a Write of the application's bytes, and any word behind it.
    #[inline]
    pub(super) fn post(
        &mut self,
        write: (Source, Place),
        word: Option<Word>,
        pair: &QueuePair,
    ) -> Result<()> {
        self.post_as(DATA, Some(write), word, pair)
    }

    /// Both leave together, and at once.
    #[inline]
    fn post_as(
        &mut self,
        id: u64,
        write: Option<(Source, Place)>,
        word: Option<Word>,
        pair: &QueuePair,
    ) -> Result<()> {
        let mut posting = pair.backend.posting();
        posting.hurry();
        let mut post = |operation, payload: Payload<'_>, buffers| {
            let (action, wr_id) = (Action::Transfer(operation, payload), Ticket::new(id, buffers));
            posting
                .send(WorkRequest { action, signaled: true, fence: false, wr_id })
                .map(|()| self.posted += 1)
        };
        if let Some((source, place)) = write {
            let write = Operation::Write(Remote { stag: Stag(place.key), offset: place.address });
            match source {
                Source::Inline(bytes) => {
                    post(write, Payload::Inline(&[IoSlice::new(&bytes)]), Buffers::default())?
                }
                Source::Piece(piece) => {
                    let buffers = Buffers::from(piece);
                    post(
                        write,
                        Payload::Registered(buffers.piece(0, u32::MAX).as_slice()),
                        buffers,
                    )?;
                }
            }
        }
        if let Some(word) = word.map(Word::encode) {
            let send = Operation::Send { solicited: false, invalidate: None };
            post(send, Payload::Inline(&[IoSlice::new(&word)]), Buffers::default())?;
        }
        Ok(())
    }
}

/// The parts of `buffers` that make up the `range` of them all.
#[inline]
fn parts<'a>(
    buffers: &'a [IoSlice<'_>],
    mut range: Range<usize>,
) -> impl Iterator<Item = &'a [u8]> {
    buffers.iter().map_while(move |buffer| {
        let here = range.start.min(buffer.len())..range.end.min(buffer.len());
        let part = (!range.is_empty()).then(|| &buffer[here.clone()]);
        range = range.start - here.start..range.end - here.end;
        part
    })
}
