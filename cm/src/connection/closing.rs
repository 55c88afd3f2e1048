//! The linger bounds a disconnect's lack of progress, and not its length.
//!
//! Only what was under way at the disconnect counts, so that a peer cannot put the end off by
//! asking for more.

use std::time::Instant;

use super::{Connection, Open, Phase, Stage};
use crate::{sender::Sender, timers::Timer};

#[derive(Debug)]
pub(super) struct Closing {
    /// The number of the peer's first Read or atomic that came too late to count.
    late_request: u64,
    /// Where all that counts ends in the output, once it has been framed.
    end: Option<u64>,
    /// The bytes that count and have arrived, at either side.
    progress: Option<u64>,
}

impl<T> Connection<T> {
    /// Notes how many bytes the transport has taken that the peer's host does not have. A driver
    /// calls this at the disconnect, and then at least before each timeout.
    pub fn note_delivery(&mut self, undelivered: usize, now: Instant) {
        let (Stage::Closing, Phase::Open(Open { sender, .. })) = (self.stage(), &self.phase) else {
            return;
        };
        let owed = self.stream.responses_owed();
        let closing = self.closing.get_or_insert_with(|| {
            Box::new(Closing { late_request: owed.end, end: None, progress: None })
        });
        if self.stream.pending() == self.stream.unanswered() && owed.start >= closing.late_request {
            closing.end.get_or_insert(match sender {
                Sender::Open(framer) => self.startup_len + framer.position(),
                Sender::Gated(_) | Sender::Finished => self.written,
            });
        }
        let delivered = self.written.saturating_sub(undelivered as u64);
        let progress = delivered.min(closing.end.unwrap_or(u64::MAX)) + self.stream.fetched();
        if closing.progress < Some(progress) {
            closing.progress = Some(progress);
            self.timers.restart(Timer::Disconnect, now, self.config.timeouts.linger);
        }
    }
}
