//! The engine's own source files, for a test that is a second crate root of them.
#![allow(dead_code, unused_imports, reason = "the tests use only a part")]

#[path = "../../src"]
mod source {
    pub(crate) mod carrier;
    pub(crate) mod cm;
    pub(crate) mod context;
    pub(crate) mod counters;
    pub(crate) mod error;
    pub(crate) mod fault;
    pub(crate) mod gid;
    pub(crate) mod injector;
    pub(crate) mod limits;
    pub(crate) mod lock_order;
    pub(crate) mod log;
    pub(crate) mod memory;
    pub(crate) mod pool;
    pub(crate) mod progress;
    pub(crate) mod qp;
    pub(crate) mod queue;
    pub(crate) mod rc;
    pub(crate) mod registry;
    pub(crate) mod stats;
    pub(crate) mod units;
}

pub(crate) use self::source::*;

/// The real module, except that time stands still and no thread is started.
pub(crate) mod os {
    pub(crate) use super::real_os::*;

    pub(crate) mod clock {
        use std::{
            cell::Cell,
            sync::LazyLock,
            time::{Duration, Instant},
        };

        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        thread_local!(static ELAPSED: Cell<Duration> = const { Cell::new(Duration::ZERO) });

        pub(crate) fn now() -> Instant {
            *START + ELAPSED.get()
        }

        pub(crate) fn nanos() -> u64 {
            ELAPSED.get().as_nanos() as u64
        }

        pub(crate) fn advance(time: Duration) {
            ELAPSED.set(ELAPSED.get() + time);
        }

        pub(crate) fn rewind() {
            ELAPSED.take();
        }
    }

    pub(crate) mod thread {
        pub(crate) use crate::{yield_now, yield_now as pause};

        /// A test plays the worker's thread itself.
        pub(crate) fn spawn(_: &str, _: impl FnOnce()) -> std::io::Result<()> {
            Ok(())
        }

        pub(crate) fn cpu() -> Option<u32> {
            Some(rustix::thread::sched_getcpu() as u32)
        }

        pub(crate) fn can_be_preempted() -> bool {
            true
        }

        pub(crate) fn preemptions() -> i64 {
            0
        }
    }

    pub(crate) mod timer {
        use std::{
            io,
            os::fd::{AsFd, BorrowedFd, OwnedFd},
            time::Instant,
        };

        /// It never becomes readable. A test runs the worker's timers itself.
        #[derive(Debug)]
        pub(crate) struct Timer(OwnedFd);

        impl Timer {
            pub(crate) fn new() -> io::Result<Self> {
                Ok(Self(rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC)?))
            }

            pub(crate) fn set(&self, _: Option<Instant>) {}
        }

        impl AsFd for Timer {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.0.as_fd()
            }
        }
    }
}

#[path = "../../src/os"]
#[allow(unsafe_code)]
mod real_os {
    pub(crate) mod copy;
    pub(crate) mod descriptor;
    pub(crate) mod event_fd;
    pub(crate) mod file_lock;
    pub(crate) mod process;
    pub(crate) mod shared;
    pub(crate) mod socket;
    pub(crate) mod tcp;
    pub(crate) mod unix;
    pub(crate) mod vectored;
}
