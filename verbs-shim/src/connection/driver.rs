//! A connection's lock. Whichever thread learns of a completion advances the session, so that it
//! goes on whether or not any future is polled.
//!
//! A report can come from under the lock itself, since a post may complete at once. So it never
//! waits for the lock: it leaves a mark, which the holder looks at after its release.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering, fence},
    },
};

use iwarp_rnic::{
    lock_order,
    sync::{Mutex, MutexGuard},
};

use super::session::{Session, Start};

pub(super) struct Driver {
    /// It is taken out when it [is over](Session::is_over).
    session: Mutex<lock_order::Connection, Option<Session>>,
    is_due: AtomicBool,
}

impl Driver {
    pub(super) fn new(start: Start) -> Arc<Self> {
        Arc::new_cyclic(|itself| Self {
            session: Mutex::new(Some(Session::new(start, itself.clone()))),
            is_due: false.into(),
        })
    }

    /// For the application's calls, before which the session cannot be over.
    pub(super) fn with<R>(&self, act: impl FnOnce(&mut Session) -> R) -> R {
        let mut guard = self.session.lock();
        let result = act(guard.as_mut().expect("a session outlives its Connection"));
        self.release(guard);
        result
    }

    pub(super) fn unless_over(&self, act: impl FnOnce(&mut Session)) {
        let mut guard = self.session.lock();
        guard.as_mut().map(act);
        self.release(guard);
    }

    /// Has the session advance, now or when the lock is released.
    pub(super) fn notify(&self) {
        self.is_due.store(true, Ordering::Release);
        // With the fence in `release`: either this gets the lock, or its holder sees the mark.
        fence(Ordering::SeqCst);
        if let Some(guard) = self.session.try_lock() {
            self.release(guard);
        }
    }

    fn release<'a>(&'a self, mut guard: MutexGuard<'a, Option<Session>>) {
        loop {
            let Some(session) = guard.as_mut() else { return };
            while self.is_due.load(Ordering::Relaxed) && self.is_due.swap(false, Ordering::Acquire)
            {
                session.advance();
            }
            let mut deferred = mem::take(&mut session.deferred);
            let over = guard.take_if(|session| session.is_over());
            drop(guard);
            fence(Ordering::SeqCst);
            let is_due = self.is_due.load(Ordering::Relaxed);
            lock_order::foreign(|| {
                let wakers = mem::take(&mut deferred.to_wake);
                drop((deferred, over));
                wakers.into_iter().for_each(|waker| waker.wake());
            });
            match is_due.then(|| self.session.try_lock()).flatten() {
                Some(again) => guard = again,
                None => return,
            }
        }
    }
}
