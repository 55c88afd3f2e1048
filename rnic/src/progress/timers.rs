//! A worker's deadlines, behind one descriptor.

use std::{collections::BTreeSet, io, time::Instant};

use crate::{lock_order, os::timer::Timer, progress::poll_set::Token, sync::Mutex};

#[derive(Debug)]
pub(super) struct Timers {
    /// Readable once the first deadline has passed.
    pub(super) timer: Timer,
    deadlines: Mutex<lock_order::Timers, BTreeSet<(Instant, Token)>>,
}

impl Timers {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { timer: Timer::new()?, deadlines: Mutex::default() })
    }

    /// Replaces the deadline of `token`.
    pub(super) fn reschedule(&self, token: Token, old: Option<Instant>, new: Option<Instant>) {
        let mut deadlines = self.deadlines.lock();
        let first = deadlines.first().copied();
        if let Some(old) = old {
            deadlines.remove(&(old, token));
        }
        deadlines.extend(new.map(|new| (new, token)));
        if deadlines.first().copied() != first {
            self.timer.set(deadlines.first().map(|(deadline, _)| *deadline));
        }
    }

    /// Takes a deadline that has passed. If there is none, sets the timer for the next.
    pub(super) fn pop_due(&self, now: Instant) -> Option<Token> {
        let mut deadlines = self.deadlines.lock();
        match deadlines.first().map(|(deadline, _)| *deadline) {
            Some(first) if first <= now => deadlines.pop_first().map(|(_, token)| token),
            next => {
                self.timer.set(next);
                None
            }
        }
    }

    #[cfg(test)]
    pub(super) fn next(&self) -> Option<Instant> {
        self.deadlines.lock().first().map(|(deadline, _)| *deadline)
    }
}
