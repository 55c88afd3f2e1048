use std::time::{Duration, Instant};

/// A wait this long is as good as for ever.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// `now + wait`, for any wait.
pub(crate) fn after(now: Instant, wait: Duration) -> Instant {
    now + wait.min(CENTURY)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Timer {
    /// For the Reply, or for a first FPDU on which ESTABLISHED depends.
    Handshake,
    Frame,
    NoReceive,
    /// For a message that has been held long enough to tell the user.
    NoReceiveWarning,
    /// How long held messages may delay the news that the peer has closed.
    LastCall,
    Disconnect,
    Nudge,
    GateWarning,
    /// Between a refusal and the next attempt.
    Redial,
    /// Until the transport may be half-closed.
    HalfClose,
}

const ALL: [Timer; 10] = [
    Timer::Handshake,
    Timer::Frame,
    Timer::NoReceive,
    Timer::NoReceiveWarning,
    Timer::LastCall,
    Timer::Disconnect,
    Timer::Nudge,
    Timer::GateWarning,
    Timer::Redial,
    Timer::HalfClose,
];

#[derive(Debug, Default)]
pub(crate) struct Timers {
    deadlines: [Option<Instant>; ALL.len()],
    /// One bit for each timer that runs; usually none does.
    running: u16,
}

impl Timers {
    pub(crate) fn restart(&mut self, timer: Timer, now: Instant, wait: Duration) {
        if wait >= CENTURY {
            return self.stop(timer);
        }
        self.deadlines[timer as usize] = Some(now + wait);
        self.running |= 1 << timer as u8;
    }

    pub(crate) fn start_if_stopped(&mut self, timer: Timer, now: Instant, wait: Duration) {
        if self.deadlines[timer as usize].is_none() {
            self.restart(timer, now, wait);
        }
    }

    #[inline]
    pub(crate) fn stop(&mut self, timer: Timer) {
        self.deadlines[timer as usize] = None;
        self.running &= !(1 << timer as u8);
    }

    #[inline]
    pub(crate) fn deadline(&self, timer: Timer) -> Option<Instant> {
        self.deadlines[timer as usize]
    }

    #[inline]
    pub(crate) fn earliest(&self) -> Option<Instant> {
        if self.running == 0 { None } else { self.deadlines.iter().flatten().min().copied() }
    }

    /// Stops and returns a timer that has run out.
    pub(crate) fn expired(&mut self, now: Instant) -> Option<Timer> {
        let is_due = |timer: &Timer| self.deadlines[*timer as usize].is_some_and(|at| at <= now);
        ALL.into_iter().find(is_due).inspect(|timer| self.stop(*timer))
    }
}
