//! When to spin for a moment, for input that would otherwise wake the background thread.
//!
//! A wake-up costs about as much as a round trip over loopback. Two kinds of traffic pay it for
//! every message, because no call of the application's is there to read: a Write that the program
//! awaits by watching memory, and a peer's Reads, one after another. A *vigil* is a short spin for
//! that next message. It is kept only while it keeps succeeding, and never for a connection whose
//! program has armed one of its queues.

/// How many times a vigil looks, at most. A count, unlike a time, scales with the cost of a
/// wake-up, which it also takes on a slow or emulated CPU.
pub(crate) const LOOKS: u32 = 400;

/// Enough to outlast a peer's hiccup or two.
const MAX_CREDIT: i32 = 64;
const MIN_PENALTY: i32 = 8;
/// Traffic that never rewards a vigil pays for one in this many messages.
const MAX_PENALTY: i32 = 4096;

#[derive(Debug)]
pub(crate) struct Vigil {
    /// One is kept while this is positive.
    credit: i32,
    /// What the next failure costs.
    penalty: i32,
}

impl Default for Vigil {
    fn default() -> Self {
        Self { credit: -MIN_PENALTY, penalty: MIN_PENALTY }
    }
}

impl Vigil {
    #[inline]
    pub(crate) fn is_worthwhile(&self) -> bool {
        self.credit > 0
    }

    /// Notes a wake-up that a vigil might have saved.
    pub(crate) fn missed(&mut self) {
        self.credit = MAX_CREDIT.min(self.credit + 1);
    }

    pub(crate) fn succeeded(&mut self) {
        self.missed();
        self.penalty = MIN_PENALTY.max(self.penalty - 1);
    }

    pub(crate) fn failed(&mut self) {
        self.credit -= self.penalty;
        self.penalty = MAX_PENALTY.min(self.penalty * 2);
    }

    /// Notes that the application would have read the message itself.
    #[inline]
    pub(crate) fn was_needless(&mut self) {
        if self.credit > -MIN_PENALTY {
            self.credit -= 2;
        }
    }

    /// Notes that spinning has cost the thread its core, which is far worse than a wake-up.
    pub(crate) fn backfired(&mut self) {
        self.credit = -MAX_PENALTY;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many vigils are kept for messages that each come in time or not.
    fn kept(vigil: &mut Vigil, in_time: impl IntoIterator<Item = bool>) -> usize {
        let mut kept = 0;
        for in_time in in_time {
            kept += usize::from(vigil.is_worthwhile());
            match (vigil.is_worthwhile(), in_time) {
                (true, true) => vigil.succeeded(),
                (true, false) => {
                    vigil.failed();
                    vigil.missed();
                }
                (false, _) => vigil.missed(),
            }
        }
        kept
    }

    #[test]
    fn a_few_messages_start_none() {
        assert_eq!(kept(&mut Vigil::default(), [true; 9]), 0);
    }

    #[test]
    fn steady_traffic_keeps_it_through_hiccups() {
        let traffic = (1..=10_000).map(|at| at % 100 != 0);
        assert_eq!(kept(&mut Vigil::default(), traffic), 10_000 - 9);
    }

    #[test]
    fn sparse_traffic_seldom_pays_for_one() {
        assert!(kept(&mut Vigil::default(), [false; 100_000]) < 40);
        assert!(kept(&mut Vigil::default(), [true, false].repeat(50_000)) < 100);
    }
}
