//! Coalescing: posts that follow each other closely share a system call.
//!
//! The first of a burst leaves at once, so a lone post never waits. The rest leave when there
//! are enough of them, when a CQ is polled and found empty, or at a deadline, which
//! makes sure that none depends on a later call.

use std::time::Instant;

use crate::progress::policy::{
    BURST_BYTES, BURST_DELAY, BURST_FIRST_PROMPT, BURST_GAP, BURST_MAX_PROMPT,
};

/// The bytes of a request's headers and trailer, roughly.
const OVERHEAD: u64 = 32;

#[derive(Debug)]
pub(super) struct Burst {
    posts: u32,
    /// How many posts of a burst leave at once.
    prompt: u32,
    /// When the last post returned, if the next one may wait.
    last: Option<Instant>,
    /// The bytes that have been posted and not yet offered to the carrier.
    bytes: u64,
    is_holding: bool,
}

impl Default for Burst {
    fn default() -> Self {
        Self { posts: 0, prompt: BURST_FIRST_PROMPT, last: None, bytes: 0, is_holding: false }
    }
}

impl Burst {
    #[inline]
    pub(super) fn is_holding(&self) -> bool {
        self.is_holding
    }

    /// Whether the next post is sure to leave at once.
    #[inline]
    pub(super) fn is_prompt(&self) -> bool {
        self.last.is_none()
    }

    #[inline]
    pub(super) fn add(&mut self, payload: u32) {
        self.bytes += u64::from(payload) + OVERHEAD;
    }

    /// Decides on what has just been posted. Returns the time if it is to wait.
    #[inline]
    pub(super) fn hold(&mut self, now: impl FnOnce() -> Instant) -> Option<Instant> {
        self.posts = self.posts.saturating_add(1);
        let (last, now) = (self.last.filter(|_| self.bytes < BURST_BYTES)?, now());
        if now - last > BURST_GAP {
            self.posts = 1;
            return None;
        }
        (self.last, self.is_holding) = (Some(now), true);
        Some(now)
    }

    /// Discounts time that was not the application's.
    pub(super) fn resume(&mut self, now: Instant) {
        self.last = self.last.map(|_| now);
    }

    /// Notes that a post has offered everything to the carrier.
    #[inline]
    pub(super) fn sent(&mut self, now: impl FnOnce() -> Instant) {
        (self.bytes, self.is_holding) = (0, false);
        self.last = (self.posts >= self.prompt).then(now);
    }

    /// Ends it, because the application has turned to waiting for something. If that is `by_poll`,
    /// its later posts could have waited too.
    #[inline]
    pub(super) fn end(&mut self, by_poll: bool) {
        if self.is_holding || by_poll && self.posts > BURST_FIRST_PROMPT {
            self.prompt = self.prompt.div_ceil(2);
        }
        *self = Self { prompt: self.prompt, ..Self::default() };
    }

    /// Notes that the deadline has come. A program that makes no call after a burst, and perhaps
    /// watches memory for the answer, is not kept waiting like that again.
    pub(super) fn expire(&mut self, now: Instant) {
        if self.is_holding
            && self.last.is_some_and(|last| now.saturating_duration_since(last) > BURST_DELAY / 4)
        {
            self.prompt = self.posts.saturating_mul(2).clamp(self.prompt, BURST_MAX_PROMPT);
        }
        (self.bytes, self.is_holding) = (0, false);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Which of `count` posts, `pause` apart, were held.
    fn held(burst: &mut Burst, now: &mut Instant, count: usize, pause: Duration) -> Vec<bool> {
        let mut post = |_| {
            *now += pause;
            burst.add(1000);
            let is_held = burst.hold(|| *now).is_some();
            if !is_held {
                burst.sent(|| *now);
            }
            is_held
        };
        (0..count).map(&mut post).collect()
    }

    #[test]
    fn only_the_tail_of_a_burst_waits() {
        let (burst, now) = (&mut Burst::default(), &mut Instant::now());
        assert_eq!(held(burst, now, 9, 2 * BURST_GAP), [false; 9]);
        burst.end(true);
        assert_eq!(held(burst, now, 4, BURST_GAP), [false, false, true, true]);
        burst.end(true);
        assert_eq!(held(burst, now, 2, BURST_GAP), [false, true]);
        assert_eq!(held(burst, now, 1, 2 * BURST_GAP), [false]);
    }

    #[test]
    fn a_long_burst_leaves_in_parts() {
        let sent = held(&mut Burst::default(), &mut Instant::now(), 800, Duration::ZERO);
        assert_eq!(sent.iter().filter(|is_held| !**is_held).count(), 2 + 3);
    }

    #[test]
    fn a_program_that_waited_for_the_deadline_does_not_again() {
        let (burst, now) = (&mut Burst::default(), &mut Instant::now());
        assert_eq!(held(burst, now, 3, Duration::ZERO), [false, false, true]);
        *now += BURST_DELAY;
        burst.expire(*now);
        assert_eq!(held(burst, now, 3, Duration::ZERO), [false; 3]);
    }

    #[test]
    fn one_that_was_only_descheduled_recovers() {
        let (burst, now) = (&mut Burst::default(), &mut Instant::now());
        held(burst, now, 100, Duration::ZERO);
        *now += BURST_DELAY;
        burst.expire(*now);
        let mut sent = || {
            burst.end(true);
            held(burst, now, 100, Duration::ZERO).iter().filter(|is_held| !**is_held).count()
        };
        assert_eq!([(); 8].map(|()| sent()), [100, 50, 25, 13, 7, 4, 2, 1]);
    }
}
