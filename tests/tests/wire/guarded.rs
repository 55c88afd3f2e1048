//! A region between guard bytes, which can be inspected even after it is deregistered.
#![allow(unsafe_code)]

use std::{
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use iwarp::{Access, ProtectionDomain, Region};

/// What the guards hold.
pub const SECRET: u8 = 0xee;
/// What the region holds at first.
pub const BLANK: u8 = 0x55;
const GUARD_WORDS: usize = 512;

pub struct Guarded(Arc<[AtomicU64]>);

impl Guarded {
    /// `len` is a multiple of 8.
    pub fn new(domain: &ProtectionDomain, len: usize, access: Access) -> (Self, Region) {
        let words = (0..len / 8 + 2 * GUARD_WORDS).map(|_| AtomicU64::new(word(SECRET)));
        let memory = Self(words.collect());
        memory.fill(BLANK);
        let (start, len) = (NonNull::from(memory.inside()).cast(), size_of_val(memory.inside()));
        // SAFETY: the owner keeps the words alive, and they are atomics.
        let region = unsafe { domain.register(start, len, access, memory.0.clone()) };
        (memory, region.unwrap())
    }

    fn inside(&self) -> &[AtomicU64] {
        &self.0[GUARD_WORDS..self.0.len() - GUARD_WORDS]
    }

    pub fn fill(&self, byte: u8) {
        self.inside().iter().for_each(|it| it.store(word(byte), Ordering::Relaxed));
    }

    /// Checks the guards, and that the region holds nothing but `byte`.
    #[track_caller]
    pub fn assert_holds(&self, byte: u8) {
        let holds = |words: &[AtomicU64], byte| {
            words.iter().all(|it| it.load(Ordering::Relaxed) == word(byte))
        };
        let guards = [&self.0[..GUARD_WORDS], &self.0[self.0.len() - GUARD_WORDS..]];
        assert!(guards.iter().all(|guard| holds(guard, SECRET)), "a guard has changed");
        assert!(holds(self.inside(), byte), "the region holds more than {byte:#x}");
    }
}

fn word(byte: u8) -> u64 {
    u64::from_ne_bytes([byte; 8])
}
