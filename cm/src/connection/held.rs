//! Messages that wait for a receive: how long they may, and what the peer's leaving means for them.
//!
//! Without acknowledgements their Sends have succeeded, so they outlive the peer's FIN. The news of
//! that FIN waits for them while the application keeps taking them. If it pauses, it may be waiting
//! for that very news, so the connection ends, and the messages still go to later receives.

use std::time::{Duration, Instant};

use iwarp_rdmap::WINDOW;

use super::{Connection, Phase};
use crate::{End, Host, Warning, timers::Timer};

/// How long the application may pause before it is told that the peer has left.
const LAST_CALL: Duration = Duration::from_secs(2);
/// The same, for an application that has itself disconnected, and so wants little more.
const LAST_CALL_WHEN_CLOSING: Duration = Duration::from_millis(250);
/// As [`Warning::NoReceive`] says.
const WARN_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Holding {
    /// Whether all that the peer will ever send has reached the transport.
    is_input_finite: bool,
    /// Whether the end has to wait for every held message.
    delays_end: bool,
    has_warned: bool,
    /// When the first of the messages became the first.
    since: Option<Instant>,
    after_end: Option<AfterEnd>,
}

#[derive(Debug, Clone, Copy)]
struct AfterEnd {
    /// When the first message has waited too long, if ever.
    expiry: Option<Instant>,
}

impl Holding {
    pub(super) fn outlives_connection(&self) -> bool {
        self.after_end.is_some()
    }
}

impl<T> Connection<T> {
    /// Whether a message waits for a receive. That can be so after the end.
    #[inline]
    pub fn awaits_receive(&self) -> bool {
        self.stream.held_bytes() > 0
    }

    /// Since when no held message has found a receive.
    pub fn held_since(&self) -> Option<Instant> {
        self.holding.since.filter(|_| self.awaits_receive())
    }

    /// Whether more may be held. Otherwise TCP is left to push back.
    #[inline]
    pub(super) fn can_hold_more(&self) -> bool {
        // A peer that keeps to the window never gets this far, whatever its segments' size.
        let window = if self.stream.acknowledges() { 2 * WINDOW as usize } else { 0 };
        self.stream.held_bytes() <= self.config.hold_limit.max(window)
            || self.holding.is_input_finite
    }

    /// Notes that the transport has seen the end of the peer's bytes. What it holds is then
    /// bounded, and is read whatever the limit, so as to get to that end.
    pub fn peer_has_stopped(&mut self) {
        self.holding.is_input_finite = true;
    }

    /// Promises that no message is delivered after the end, which therefore waits for them all.
    /// That is for a shared receive queue, whose last use the end marks.
    pub fn deliver_before_ending(&mut self) {
        self.holding.delays_end = true;
    }

    /// Delivers held messages, now that the host has a receive.
    pub fn receive_posted(&mut self, now: Instant, host: &mut impl Host<Tag = T>) {
        if self.ignores_input() {
            return self.deliver_after_end(now, host);
        }
        match self.stream.release_held(host) {
            Ok(false) => {}
            Ok(true) => {
                for timer in [Timer::NoReceive, Timer::NoReceiveWarning, Timer::LastCall] {
                    self.timers.stop(timer);
                }
                self.holding.since = None;
                self.time_input(|| now);
            }
            Err(failure) => self.refuse(failure.into(), now),
        }
    }

    fn deliver_after_end(&mut self, now: Instant, host: &mut impl Host<Tag = T>) {
        let (Phase::Closed, Some(AfterEnd { expiry })) = (&self.phase, self.holding.after_end)
        else {
            return;
        };
        if expiry.is_some_and(|expiry| now > expiry) {
            self.warning = Some(Warning::HeldMessagesDropped);
        } else if self.stream.release_held(host).is_ok() && self.awaits_receive() {
            let expiry = now.checked_add(self.config.timeouts.no_receive);
            return self.holding.after_end = Some(AfterEnd { expiry });
        }
        self.drop_held();
    }

    /// Gives up the messages that have outlived the connection.
    pub fn drop_held(&mut self) {
        if self.holding.after_end.take().is_some() {
            self.stream.forget_input();
        }
    }

    /// Runs the timers of a message that waits.
    pub(super) fn time_held(&mut self, now: Instant) {
        if !self.awaits_receive() {
            return;
        }
        self.holding.since.get_or_insert(now);
        self.timers.start_if_stopped(Timer::NoReceive, now, self.no_receive_timeout());
        if !self.holding.has_warned {
            self.timers.start_if_stopped(Timer::NoReceiveWarning, now, WARN_AFTER);
        }
        if self.input_end.is_some() && self.disconnecting {
            self.timers.start_if_stopped(Timer::LastCall, now, LAST_CALL_WHEN_CLOSING);
        } else if self.input_end.is_some() && !self.holding.delays_end {
            self.timers.start_if_stopped(Timer::LastCall, now, LAST_CALL);
        }
    }

    pub(super) fn warn_of_held(&mut self) {
        (self.holding.has_warned, self.warning) = (true, Some(Warning::NoReceive));
    }

    pub(super) fn end_before_held(&mut self) {
        if self.end.is_none() && !self.disconnecting {
            let expiry = self.timers.deadline(Timer::NoReceive);
            self.holding.after_end = Some(AfterEnd { expiry });
        }
        self.end_of_input();
    }

    pub(super) fn give_up_on_held(&mut self) {
        if self.input_end.is_some() {
            self.warning = Some(Warning::HeldMessagesDropped);
            self.end_of_input();
        } else {
            self.fail(End::TerminateSent(Box::new(self.stream.no_receive())));
        }
    }
}
