//! Recognizing a program that takes a completion, and then watches memory for the peer's Write.
//!
//! It makes no call meanwhile. So the poll that hands it the completion is the last chance to keep
//! a [vigil](crate::vigil), and to end a lease that would leave the Write unread.

use crate::vigil::Vigil;

/// How many completions or empty polls it takes to forget that a program has watched memory.
const SUSPICION: u8 = 16;

#[derive(Debug, Default)]
pub(super) struct Watcher {
    pub(super) vigil: Vigil,
    /// Whether a request has completed since the peer last wrote.
    awaits_write: bool,
    /// Whether one has since the program last posted.
    has_completed: bool,
    /// While this is positive, the program is taken to watch memory.
    suspicion: u8,
    /// Whether it has waited for more than the first segment of a Write.
    awaits_several: bool,
    /// Whether the connection has had no turn since its lease ended.
    was_parked: bool,
}

impl Watcher {
    #[inline]
    pub(super) fn awaits_write(&self) -> bool {
        self.awaits_write
    }

    /// Whether the program may be about to wait for something that nobody has read.
    pub(super) fn needs_background(&self) -> bool {
        self.is_suspected() && (self.awaits_write || self.awaits_several)
    }

    fn is_suspected(&self) -> bool {
        self.suspicion > 0
    }

    pub(super) fn suspect(&mut self) {
        self.suspicion = SUSPICION;
    }

    #[inline]
    pub(super) fn posted(&mut self) {
        self.has_completed = false;
    }

    /// Returns whether the program may watch memory next.
    #[inline]
    pub(super) fn completed(&mut self) -> bool {
        (self.awaits_write, self.has_completed) = (true, true);
        self.suspicion = self.suspicion.saturating_sub(1);
        self.is_suspected() || self.vigil.is_worthwhile()
    }

    /// A program that polls on after a completion reads for itself, and may have more to attend to.
    #[inline]
    pub(super) fn polled(&mut self) {
        self.was_parked = false;
        if self.has_completed {
            self.suspicion = self.suspicion.saturating_sub(1);
            self.vigil.was_needless();
        }
    }

    #[inline]
    pub(super) fn written(&mut self) {
        self.awaits_several |= self.was_parked && !self.awaits_write && self.is_suspected();
        self.awaits_write = false;
    }

    pub(super) fn unparked(&mut self) {
        self.was_parked = true;
    }

    /// Notes a turn in the background thread, before which a Write `was_awaited`.
    pub(super) fn served_in_background(&mut self, was_awaited: bool) {
        let was_parked = std::mem::take(&mut self.was_parked);
        if was_awaited && !self.awaits_write {
            self.vigil.missed();
            if was_parked || self.is_suspected() {
                self.suspect();
            }
        }
    }

    pub(super) fn kept_vigil(&mut self) {
        if self.awaits_write {
            self.vigil.failed()
        } else {
            self.vigil.succeeded()
        }
        self.suspect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether the completion called for care.
    fn exchange(watcher: &mut Watcher, polls_after: usize) -> bool {
        watcher.posted();
        let may_watch = watcher.completed();
        (0..polls_after).for_each(|_| watcher.polled());
        watcher.written();
        watcher.served_in_background(true);
        may_watch
    }

    #[test]
    fn only_a_program_that_makes_no_call_earns_a_vigil() {
        for (polls_after, earns) in [(0, true), (1, false)] {
            let watcher = &mut Watcher::default();
            assert!(!exchange(watcher, polls_after));
            (0..100).for_each(|_| _ = exchange(watcher, polls_after));
            assert_eq!(watcher.vigil.is_worthwhile(), earns);
        }
    }

    #[test]
    fn one_write_that_waited_for_a_lease_is_enough() {
        let watcher = &mut Watcher::default();
        watcher.unparked();
        assert!(!exchange(watcher, 0));
        assert!(exchange(watcher, 0));
    }

    #[test]
    fn a_vigil_stands_in_for_the_background_thread_until_it_leaves_a_segment_behind() {
        let watcher = &mut Watcher::default();
        watcher.suspect();
        for needs_background in [false, true] {
            watcher.completed();
            watcher.written();
            watcher.kept_vigil();
            assert_eq!(watcher.needs_background(), needs_background);
            watcher.unparked();
            watcher.written();
            watcher.served_in_background(false);
        }
    }

    #[test]
    fn a_program_that_changes_its_ways_is_cleared() {
        let (polling, sending) = (&mut Watcher::default(), &mut Watcher::default());
        polling.suspect();
        exchange(polling, SUSPICION.into());
        assert!(!exchange(polling, 0));
        sending.suspect();
        assert_eq!((0..100).filter(|_| sending.completed()).count(), usize::from(SUSPICION) - 1);
    }
}
