//! Deciding when a short spin for the next message is worth its CPU time.

use crate::progress::policy::{SPIN_MAX_CREDIT, SPIN_MAX_PENALTY, SPIN_MIN_PENALTY};

/// A record of recent spins. It allows them only while they keep succeeding.
#[derive(Debug)]
pub(crate) struct Spin {
    /// Spinning pays while this is positive.
    credit: i32,
    /// What the next failure costs.
    penalty: i32,
}

impl Default for Spin {
    fn default() -> Self {
        Self { credit: -SPIN_MIN_PENALTY, penalty: SPIN_MIN_PENALTY }
    }
}

impl Spin {
    #[inline]
    pub(crate) fn pays(&self) -> bool {
        self.credit > 0
    }

    /// Notes a wake-up that a spin has saved, or might have.
    pub(crate) fn add_credit(&mut self) {
        self.credit = SPIN_MAX_CREDIT.min(self.credit + 1);
    }

    pub(crate) fn finished(&mut self, has_succeeded: bool) {
        if has_succeeded {
            self.add_credit();
            self.penalty = SPIN_MIN_PENALTY.max(self.penalty - 1);
        } else {
            self.credit -= self.penalty;
            self.penalty = SPIN_MAX_PENALTY.min(self.penalty * 2);
        }
    }

    /// Notes that spinning has cost the thread its core, which is far worse than a wake-up.
    pub(crate) fn was_preempted(&mut self) {
        self.credit = -SPIN_MAX_PENALTY;
    }
}

/// Recognizes a program that takes a completion and then, making no call, watches memory for the
/// peer's Write. The poll that hands it the completion is the last chance to spin for that Write.
#[derive(Debug, Default)]
pub(crate) struct WriteSpin {
    pub(crate) spin: Spin,
    /// Whether a request has completed since the peer last wrote.
    awaits_write: bool,
    /// Whether a request has completed since the program last posted.
    has_completed: bool,
}

impl WriteSpin {
    #[inline]
    pub(crate) fn awaits_write(&self) -> bool {
        self.awaits_write
    }

    #[inline]
    pub(crate) fn posted(&mut self) {
        self.has_completed = false;
    }

    #[inline]
    pub(crate) fn completed(&mut self) {
        (self.awaits_write, self.has_completed) = (true, true);
    }

    /// A program that polls on after a completion would have read the Write itself.
    #[inline]
    pub(crate) fn polled(&mut self) {
        if self.has_completed && self.spin.credit > -SPIN_MIN_PENALTY {
            self.spin.credit -= 2;
        }
    }

    #[inline]
    pub(crate) fn written(&mut self) {
        self.awaits_write = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many spins are made for messages that each come in time or not.
    fn spins(in_time: impl IntoIterator<Item = bool>) -> usize {
        let (mut spin, mut count) = (Spin::default(), 0);
        for in_time in in_time {
            let spins = spin.pays();
            if spins {
                count += 1;
                spin.finished(in_time);
            }
            if !(spins && in_time) {
                spin.add_credit();
            }
        }
        count
    }

    #[test]
    fn a_few_messages_start_none() {
        assert_eq!(spins([true; 9]), 0);
    }

    #[test]
    fn steady_traffic_keeps_it_up_through_hiccups() {
        assert_eq!(spins((1..=10_000).map(|at| at % 100 != 0)), 10_000 - 9);
    }

    #[test]
    fn sparse_traffic_seldom_pays_for_one() {
        assert!(spins([false; 100_000]) < 40);
        assert!(spins([true, false].repeat(50_000)) < 100);
    }
}
