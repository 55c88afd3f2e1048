//! A ring in shared memory: whole while its peer keeps to the rules, and within bounds whatever the
//! peer writes.
#![no_main]

#[allow(dead_code)]
#[path = "../../../rnic/src/carrier/shm/ring.rs"]
mod ring;

use std::{
    cell::RefCell,
    collections::{HashMap, VecDeque},
    ops::Range,
    sync::atomic::Ordering,
};

use arbitrary::Arbitrary;

use crate::ring::{FIRST_SIZE, Reader, SIZE, Words, Writer};

#[derive(Debug, Arbitrary)]
enum Step {
    Write(u32),
    Read(u32),
    Grow(u8),
    Shrink,
    Wait(bool),
    /// Changes the word that was used so many accesses ago.
    Scribble(u8, u64),
}

/// The second of two rings, so that an offset which lacks its base is caught.
#[derive(Default)]
struct Memory {
    words: RefCell<HashMap<usize, u64>>,
    used: RefCell<Vec<usize>>,
}

impl Words for Memory {
    fn load(&self, at: usize, _: Ordering) -> u64 {
        assert!((SIZE..2 * SIZE).contains(&at) && at.is_multiple_of(8));
        self.used.borrow_mut().push(at);
        self.words.borrow().get(&at).copied().unwrap_or(0)
    }

    fn store(&self, at: usize, value: u64, order: Ordering) {
        self.load(at, order);
        self.words.borrow_mut().insert(at, value);
    }

    fn take(&self, at: usize) -> u64 {
        self.words.borrow_mut().remove(&at).unwrap_or(0)
    }

    fn fence(&self) {}
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let (memory, writer, reader) = (Memory::default(), Writer::new(SIZE), Reader::new(SIZE));
    let (mut unread, mut is_honest) = (VecDeque::<Range<usize>>::new(), true);
    for step in steps {
        match step {
            Step::Write(len) => match writer.reserve(&memory, 1 + len as usize % writer.longest()) {
                Some(room) => {
                    let bytes = room.bytes.clone();
                    assert!(SIZE < bytes.start && bytes.end <= SIZE + writer.size());
                    let overlaps = |it: &Range<_>| it.start < bytes.end && bytes.start < it.end;
                    assert!(!is_honest || !unread.iter().any(overlaps));
                    // Old payload must not pass for a header.
                    let lines = (bytes.start.next_multiple_of(64)..bytes.end).step_by(64);
                    memory.words.borrow_mut().extend(lines.take(64).map(|at| (at, 1)));
                    unread.push_back(bytes);
                    writer.publish(&memory, room);
                }
                None => assert!(!is_honest || !unread.is_empty(), "an empty ring has no room"),
            },
            Step::Read(len) => {
                let peeked = reader.peek(&memory);
                assert!(!is_honest || peeked == Ok(unread.front().cloned()));
                let Ok(Some(bytes)) = peeked else { continue };
                assert!(SIZE < bytes.start && !bytes.is_empty() && bytes.end <= 2 * SIZE);
                let len = bytes.len().min(len as usize);
                reader.consume(&memory, len);
                unread.front_mut().into_iter().for_each(|first| first.start += len);
                unread.pop_front_if(|first| first.start >= first.end);
            }
            Step::Grow(shift) => writer.resize(writer.size().max(SIZE >> (shift % 5))),
            Step::Shrink if writer.unread(&memory) == 0 => writer.resize(FIRST_SIZE),
            Step::Shrink => assert!(!is_honest || !unread.is_empty()),
            Step::Wait(waits) => {
                let has_input = reader.prepare_to_wait(&memory, waits);
                assert!(!is_honest || has_input == (waits && !unread.is_empty()));
                writer.prepare_to_wait(&memory, waits);
            }
            Step::Scribble(ago, value) => {
                let at = memory.used.borrow().iter().rev().nth(ago.into()).copied();
                memory.words.borrow_mut().extend(at.map(|at| (at, value)));
                is_honest = false;
            }
        }
    }
});
