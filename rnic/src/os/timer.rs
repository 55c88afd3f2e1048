//! A descriptor that becomes readable at a set time.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::{Duration, Instant},
};

use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::os::descriptor::Private;

const ZERO: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

#[derive(Debug)]
pub(crate) struct Timer(Private<OwnedFd>);

impl Timer {
    pub(crate) fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Private::open(|| Ok(time::timerfd_create(TimerfdClockId::Monotonic, flags)?)).map(Self)
    }

    /// Replaces the deadline, and clears the readiness of the last. A signal handler may call it.
    pub(crate) fn set(&self, deadline: Option<Instant>) {
        let wait = deadline.map(|deadline| {
            deadline.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1))
        });
        let it_value = wait.and_then(|wait| wait.try_into().ok()).unwrap_or(ZERO);
        let setting = Itimerspec { it_interval: ZERO, it_value };
        // This fails only for a timer that a child has inherited, for which nobody waits.
        let _ = time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting);
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
