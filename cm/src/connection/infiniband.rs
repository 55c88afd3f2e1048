//! What a connection needs for InfiniBand's rules: acknowledgements, a limit on the wait for a
//! receive, and a fresh start when the peer's QP was reset before anything had passed.

use std::{
    io::ErrorKind,
    mem,
    time::{Duration, Instant},
};

use iwarp_rdmap::{RNR_RETRY_FOR_EVER, Stag};

use super::{Connection, Open, Phase};
use crate::{End, Warning, sender::Sender, timers::Timer};

/// The private data of a Reply that turns acknowledgements on.
pub const ACKNOWLEDGE: [u8; 4] = *b"ack1";

/// The least that a message waits for a receive. An adapter's few microseconds would fail a
/// program whose thread only had to wait for a core.
const RNR_FLOOR: Duration = Duration::from_secs(1);

/// A QP's attributes for a message that finds no receive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rnr {
    /// How often this side's would be sent again.
    pub retry: u8,
    /// How long the peer would wait each time.
    pub timer: Duration,
}

impl<T> Connection<T> {
    /// Has it use acknowledgements, if the Reply is [`ACKNOWLEDGE`]. A later call changes `rnr`.
    pub fn follow_infiniband(&mut self, rnr: Rnr) {
        self.rnr = Some(rnr);
        self.stream.set_rnr_retry(rnr.retry);
    }

    /// Keeps an initiator's RTR, and all behind it, or lets them go. On InfiniBand the responder sees
    /// the connection only once the initiator's program has confirmed it.
    pub fn withhold_rtr(&mut self, withholds: bool) {
        self.withholds_rtr = withholds;
    }

    pub(super) fn agree_on_acknowledgements(&mut self, reply: &[u8]) {
        match self.rnr {
            Some(_) if reply.starts_with(&ACKNOWLEDGE) => self.stream.acknowledge(),
            Some(_) => self.warning = Some(Warning::NoAcknowledgements),
            None => {}
        }
    }

    /// How long a message of the peer's may wait for a receive. A timeout that is set comes first.
    pub(super) fn no_receive_timeout(&self) -> Duration {
        match (self.config.timeouts.no_receive, self.rnr, self.stream.peer_rnr_retry()) {
            (Duration::MAX, Some(rnr), retries @ ..RNR_RETRY_FOR_EVER) => {
                rnr.timer.saturating_mul(retries.into()).max(RNR_FLOOR)
            }
            (configured, ..) => configured,
        }
    }

    /// Ends it for what the peer has sent. With acknowledgements the requests before that succeed,
    /// so their responses go first.
    pub(super) fn refuse(&mut self, end: End, now: Instant) {
        if self.stream.acknowledges()
            && self.stream.owes_responses()
            && matches!(end, End::TerminateSent(_))
        {
            self.refusal = Some(end);
            self.timers.start_if_stopped(Timer::Disconnect, now, self.config.timeouts.linger);
        } else {
            self.fail(end);
        }
    }

    /// Whether nothing more of the peer's is acted on. What could not be acknowledged must not be,
    /// since its sender will take it for lost.
    #[inline]
    pub(super) fn ignores_input(&self) -> bool {
        self.end.is_some()
            || self.stream.acknowledges()
                && (self.refusal.is_some()
                    || matches!(self.phase, Phase::Open(Open { sender: Sender::Finished, .. })))
    }

    /// In place of [`close`](Self::close): becomes idle with its requests, if the peer has hung up
    /// before any had an outcome. Returns whether it has.
    pub fn start_over(&mut self, sink: Stag) -> bool {
        let has_hung_up = match &self.end {
            Some(End::Closed | End::Interrupted(_)) => !self.disconnecting,
            Some(End::Transport(error)) => error.kind() == ErrorKind::ConnectionReset,
            _ => false,
        };
        let is_possible =
            has_hung_up && !matches!(self.phase, Phase::Closed) && self.stream.is_untouched();
        let Some(rnr) = self.rnr.filter(|_| is_possible) else { return false };
        let old = mem::replace(self, Self::new(sink));
        old.stream.into_requests().for_each(|request| self.stream.post(request));
        self.follow_infiniband(rnr);
        true
    }
}
