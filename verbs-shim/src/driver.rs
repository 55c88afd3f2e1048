//! The lock of a `Connection` or a `Stream`. Whichever thread learns of a completion advances the
//! session, so that it goes on whether or not any future is polled.
//!
//! A report can come from under the lock itself, since a post may complete at once. So it never
//! waits for the lock: it leaves a mark, which the holder looks at after its release.

mod queues;
mod sleepers;
mod wait;

use std::{
    mem,
    sync::atomic::{AtomicBool, Ordering, fence},
};

use iwarp_rnic::{
    lock_order,
    sync::{Mutex, MutexGuard},
};

#[cfg(feature = "tokio")]
pub(crate) use self::wait::Wait;
pub(crate) use self::{
    queues::{Queues, Wiring},
    sleepers::{Sleepers, Topic},
    wait::{Executor, Handle},
};

/// Everything under the lock.
pub(crate) trait Session: Send + 'static {
    /// Acts on all that the device has reported.
    fn advance(&mut self);

    fn sleepers(&mut self) -> &mut Sleepers;

    /// Notes that the application has let go of it.
    fn abandon(&mut self);

    /// Whether it has been abandoned, and has nothing left to do.
    fn is_over(&self) -> bool;
}

pub(crate) struct Driver<S> {
    /// It is taken out when it is over.
    session: Mutex<lock_order::Connection, Option<S>>,
    is_due: AtomicBool,
}

impl<S: Session> Driver<S> {
    fn new(session: S) -> Self {
        Self { session: Mutex::new(Some(session)), is_due: false.into() }
    }

    /// Returns nothing if the session is over.
    #[inline]
    pub(crate) fn with<R>(&self, act: impl FnOnce(&mut S) -> R) -> Option<R> {
        let mut guard = self.session.lock();
        let result = guard.as_mut().map(act);
        self.release(guard);
        result
    }

    /// Has the session advance, now or when the lock is released.
    fn notify(&self) {
        self.is_due.store(true, Ordering::Release);
        // With the fence in `release`: either this gets the lock, or its holder sees the mark.
        fence(Ordering::SeqCst);
        if let Some(guard) = self.session.try_lock() {
            self.release(guard);
        }
    }

    fn release<'a>(&'a self, mut guard: MutexGuard<'a, Option<S>>) {
        loop {
            let Some(session) = guard.as_mut() else { return };
            while self.is_due.load(Ordering::Relaxed) && self.is_due.swap(false, Ordering::Acquire)
            {
                session.advance();
            }
            let deferred = mem::take(&mut session.sleepers().deferred);
            let over = guard.take_if(|session| session.is_over());
            drop(guard);
            fence(Ordering::SeqCst);
            let is_due = self.is_due.load(Ordering::Relaxed);
            lock_order::foreign(|| {
                drop(over);
                deferred.run();
            });
            match is_due.then(|| self.session.try_lock()).flatten() {
                Some(again) => guard = again,
                None => return,
            }
        }
    }
}
