//! A descriptor that behaves as the kernel's event channels do.
//!
//! It is readable or not, never writable, and no socket. Of all that takes one descriptor, only a
//! timerfd is like that: an eventfd polls as writable.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::os::descriptor::Private;

/// `_IOW('T', 0, u64)`: sets a timerfd's count of expirations.
const TFD_IOC_SET_TICKS: libc::c_ulong = 0x4008_5400;
const ZERO: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// A blocking `read` of eight bytes waits until it is [raised](Self::raise), and lowers it.
#[derive(Debug)]
pub(crate) struct EventFd(Private<OwnedFd>);

impl EventFd {
    pub(crate) fn new() -> io::Result<Self> {
        let open = || Ok(time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?);
        Private::open_for_program(open).map(Self)
    }

    /// Makes it readable, and wakes edge-triggered waiters even if it was.
    pub(crate) fn raise(&self) {
        let ticks = 1u64;
        // SAFETY: the call reads the one word.
        let is_set = unsafe {
            libc::syscall(libc::SYS_ioctl, self.0.as_raw_fd(), TFD_IOC_SET_TICKS, &ticks) == 0
        };
        // Not every kernel has that call. A time in the past takes an interrupt longer.
        if !is_set {
            self.set(Timespec { tv_sec: 0, tv_nsec: 1 });
        }
    }

    pub(crate) fn lower(&self) {
        self.set(ZERO);
    }

    fn set(&self, it_value: Timespec) {
        let setting = Itimerspec { it_interval: ZERO, it_value };
        // This fails only if the program has closed the descriptor.
        let _ = time::timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &setting);
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
