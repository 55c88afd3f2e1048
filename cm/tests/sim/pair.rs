//! Two endpoints, and a network that cuts, stalls and damages their streams.

use std::{
    mem,
    time::{Duration, Instant},
};

use fastrand::Rng;
use iwarp_cm::Config;

use crate::endpoint::{Endpoint, Hangup};

#[derive(Debug, Clone, Copy)]
pub enum Damage {
    Flip(u8),
    Cut(Hangup),
    /// Nothing more arrives for this long.
    Stall(Duration),
}

/// Damage to the stream that side `from` sends, after `at` bytes.
#[derive(Debug, Clone, Copy)]
pub struct Fault {
    pub from: usize,
    pub at: usize,
    pub damage: Damage,
}

pub struct Pair {
    /// The initiator, then the responder.
    pub sides: [Endpoint; 2],
    pub fault: Option<Fault>,
    /// The most that one read or write moves.
    pub max_cut: usize,
    /// The most that a stream holds unread.
    pub window: usize,
    pub rng: Rng,
    carried: [usize; 2],
    /// Until when each side's output stays in its outbox.
    stalls: [Option<Instant>; 2],
}

/// A number up to `max`, small as often as large.
pub fn size(rng: &mut Rng, max: usize) -> usize {
    let bits = rng.u32(..=usize::BITS - max.leading_zeros());
    rng.usize(..=max.min(1 << bits))
}

impl Pair {
    pub fn new(configs: &[Config; 2], rng: Rng) -> Self {
        let now = Instant::now();
        let sides = [Endpoint::initiator(&configs[0], now), Endpoint::responder(&configs[1], now)];
        let (max_cut, window) = (1 << 17, 1 << 17);
        Self { sides, fault: None, max_cut, window, rng, carried: [0; 2], stalls: [None; 2] }
    }

    /// Gives each side a turn, and returns whether anything happened.
    pub fn step(&mut self) -> bool {
        let first = self.rng.usize(..2);
        self.turn(first) | self.turn(1 - first)
    }

    fn turn(&mut self, side: usize) -> bool {
        let unread = self.sides[side].socket.outbox.len() + self.sides[1 - side].socket.inbox.len();
        let room = self.window.saturating_sub(unread);
        let [read, write] = [(); 2].map(|()| 1 + size(&mut self.rng, self.max_cut - 1));
        let endpoint = &mut self.sides[side];
        let redials = endpoint.redials;
        let is_busy = endpoint.read(read) | endpoint.write(write.min(room)) | endpoint.act();
        if endpoint.redials > redials {
            self.sides[1].listen();
            self.carried = [0; 2];
        }
        let resumes = self.stalls[side].take_if(|until| *until <= self.sides[side].now).is_some();
        if self.stalls[side].is_none() {
            self.carry(side);
        }
        is_busy || resumes
    }

    fn carry(&mut self, from: usize) {
        let mut bytes = mem::take(&mut self.sides[from].socket.outbox);
        let mut hangup = self.sides[from].socket.half_closed.then_some(Hangup::Fin);
        let start = self.carried[from];
        self.carried[from] += bytes.len();
        let strikes = |fault: &mut Fault| fault.from == from && fault.at < self.carried[from];
        if let Some(Fault { at, damage, .. }) = self.fault.take_if(strikes) {
            match damage {
                Damage::Flip(bit) => bytes[at - start] ^= 1 << bit,
                Damage::Cut(how) => {
                    bytes.truncate(at - start);
                    hangup = Some(how);
                }
                Damage::Stall(duration) => {
                    self.sides[from].socket.outbox = bytes.split_off(at - start);
                    self.stalls[from] = Some(self.sides[from].now + duration);
                    (self.carried[from], hangup) = (at, None);
                }
            }
        }
        let socket = &mut self.sides[1 - from].socket;
        if socket.hangup.is_none() {
            socket.inbox.extend(bytes);
            socket.hangup = hangup;
        }
    }

    pub fn advance(&mut self, duration: Duration) {
        self.sides.iter_mut().for_each(|side| side.now += duration);
    }

    /// Runs until nothing happens without time passing.
    pub fn settle(&mut self) {
        assert!(!(0..5_000_000).all(|_| self.step()), "the pair never goes quiet");
    }

    /// Runs until no timer is left either.
    pub fn run_out(&mut self) {
        for _ in 0..100 {
            self.settle();
            let deadlines = self.sides.iter_mut().filter_map(Endpoint::deadline);
            let Some(deadline) = deadlines.chain(self.stalls.into_iter().flatten()).min() else {
                return;
            };
            self.advance(deadline - self.sides[0].now);
        }
        panic!("the timers never stop");
    }
}
