//! Letting an acknowledgement ride on the program's answer.
//!
//! It is always given to the carrier at once, so that it outlives a program which takes a message
//! and is then stopped or killed. But if the program has answered the last message before it polled
//! again, the carrier is told to keep it for the next send. A poll or a deadline pushes it out.

#[derive(Debug, Default)]
pub(super) struct Ride {
    /// Whether an acknowledgement has left alone, and the program has made no call since.
    awaits_answer: bool,
    was_answered: bool,
    /// Whether the carrier keeps one.
    pub(super) is_waiting: bool,
}

impl Ride {
    /// Notes an acknowledgement with nothing to ride on yet, and returns whether it is to wait.
    #[inline]
    pub(super) fn acknowledges(&mut self, may_wait: bool) -> bool {
        (self.awaits_answer, self.is_waiting) = (true, may_wait && self.was_answered);
        self.is_waiting
    }

    /// Notes that a post has been sent.
    #[inline]
    pub(super) fn answered(&mut self) {
        self.was_answered |= self.awaits_answer;
        (self.awaits_answer, self.is_waiting) = (false, false);
    }

    /// Notes that no answer has come, and returns whether the carrier has to be pushed.
    #[inline]
    pub(super) fn missed(&mut self) -> bool {
        self.was_answered &= !std::mem::take(&mut self.awaits_answer);
        std::mem::take(&mut self.is_waiting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_waits_only_while_the_program_keeps_answering() {
        let mut ride = Ride::default();
        assert!(!ride.acknowledges(true));
        ride.answered();
        assert!(!ride.missed());
        assert!(ride.acknowledges(true) && ride.missed());
        assert!(!ride.acknowledges(true));
    }
}
