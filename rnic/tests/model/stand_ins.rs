//! What the code under test imports, over loom's primitives and without a kernel or a clock.

pub(crate) mod sync {
    use std::time::Instant;

    pub(crate) use loom::sync::atomic;
    use loom::sync::{Condvar, MutexGuard};

    #[derive(Debug, Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }

        pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            self.0.try_lock().ok()
        }
    }

    #[derive(Debug, Default)]
    pub(crate) struct Watched<T>(Mutex<T>, Condvar);

    impl<T> Watched<T> {
        pub(crate) fn get<R>(&self, read: impl FnOnce(&T) -> R) -> R {
            read(&self.0.lock())
        }

        pub(crate) fn update(&self, change: impl FnOnce(&mut T)) {
            change(&mut self.0.lock());
            self.1.notify_all();
        }

        pub(crate) fn wait_for<R>(&self, check: impl Fn(&T) -> Option<R>) -> R {
            let mut value = self.0.lock();
            loop {
                match check(&value) {
                    Some(found) => return found,
                    None => value = self.1.wait(value).unwrap(),
                }
            }
        }

        pub(crate) fn wait_until(&self, _: Instant, _: impl Fn(&T) -> bool) -> bool {
            unreachable!("a timeout would hide a lost wake-up")
        }
    }
}

/// Timers that run out when a model says so.
pub(crate) mod engine {
    use std::{
        cell::RefCell,
        io,
        os::fd::OwnedFd,
        sync::{Arc, Weak},
        time::Instant,
    };

    use super::socket::Socket;

    thread_local! {
        /// All threads of a model run on its test's.
        static TIMERS: RefCell<Vec<Weak<dyn Source>>> = RefCell::default();
    }

    pub(crate) struct Token;

    pub(crate) trait Source {
        fn timed_out(&self, token: Token, now: Instant);
    }

    #[derive(Debug)]
    pub(crate) struct Watch {
        source: Weak<dyn Source + Send + Sync>,
        is_set: bool,
    }

    impl Watch {
        pub(crate) fn new(
            source: Weak<dyn Source + Send + Sync>,
            _: Option<Arc<Socket>>,
        ) -> io::Result<Self> {
            Ok(Self { source, is_set: false })
        }

        pub(crate) fn wake_by(&mut self, _: Instant) {
            if !std::mem::replace(&mut self.is_set, true) {
                TIMERS.with_borrow_mut(|timers| timers.push(self.source.clone()));
            }
        }

        pub(crate) fn expired(&mut self) {
            self.is_set = false;
        }
    }

    /// Returns whether any was set.
    pub(crate) fn run_timers() -> bool {
        let due = TIMERS.take();
        due.iter().filter_map(Weak::upgrade).for_each(|it| it.timed_out(Token, Instant::now()));
        !due.is_empty()
    }

    pub(crate) fn forget_timers() {
        TIMERS.take();
    }

    pub(crate) fn new_epoll() -> io::Result<OwnedFd> {
        unreachable!("a queue with one connection needs no epoll")
    }
}

pub(crate) mod socket {
    use std::os::fd::{AsFd, BorrowedFd};

    #[derive(Debug)]
    pub(crate) struct Socket;

    impl AsFd for Socket {
        fn as_fd(&self) -> BorrowedFd<'_> {
            unreachable!("only epoll needs a descriptor")
        }
    }
}

pub(crate) mod os {
    pub(crate) mod descriptor {
        pub(crate) type Private<F> = F;
    }
}
