//! A handler's entry with the worker.

use std::{
    fmt, io,
    os::fd::AsFd,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use crate::{
    limits,
    progress::{
        poll_set::{Ready, Token},
        worker::{Handler, Worker},
    },
};

/// Anything with a descriptor to wait on.
pub(crate) type Pollable = Arc<dyn AsFd + Send + Sync>;

/// What the worker waits for on a handler's behalf: at most one descriptor, and one deadline.
pub(crate) struct Watch {
    worker: Arc<Worker>,
    token: Token,
    source: Option<Pollable>,
    interest: Ready,
    deadline: Option<Instant>,
    delays_exit: bool,
    awaits_rtr: bool,
}

impl Watch {
    pub(crate) fn new(
        worker: Arc<Worker>,
        handler: Weak<dyn Handler>,
        source: Option<Pollable>,
    ) -> Self {
        // No token is ever reused, and later ones are greater.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let token = Token(NEXT.fetch_add(1, Ordering::Relaxed));
        worker.watches.lock().handlers.insert(token, handler);
        Self::with_token(worker, token, source)
    }

    fn with_token(worker: Arc<Worker>, token: Token, source: Option<Pollable>) -> Self {
        let (interest, deadline) = (Ready::empty(), None);
        Self { worker, token, source, interest, deadline, delays_exit: false, awaits_rtr: false }
    }

    /// Hands it to another worker, with no interest or deadline, unless the process is exiting.
    pub(crate) fn move_to(&mut self, worker: Arc<Worker>, handler: Weak<dyn Handler>) {
        if !Arc::ptr_eq(&worker, &self.worker) && !self.worker.is_exiting() {
            worker.watches.lock().handlers.insert(self.token, handler);
            *self = Self::with_token(worker, self.token, self.source.clone());
        }
    }

    pub(crate) fn worker(&self) -> &Arc<Worker> {
        &self.worker
    }

    pub(crate) fn token(&self) -> Token {
        self.token
    }

    #[inline]
    pub(crate) fn set_interest(&mut self, interest: Ready) -> io::Result<()> {
        if let Some(source) = self.source.as_deref().filter(|_| interest != self.interest) {
            self.worker.poll_set.update(source, self.token, self.interest, interest)?;
            self.interest = interest;
        }
        Ok(())
    }

    /// Asks to be woken no later than `deadline`. An earlier one stands: waking in vain once
    /// costs less than moving a timer for every message.
    #[inline]
    pub(crate) fn wake_by(&mut self, deadline: Instant) {
        if self.deadline.is_none_or(|current| deadline < current) {
            self.set_deadline(Some(deadline));
        }
    }

    /// Asks to be woken no later than `latest`, and forgets a deadline before `earliest`.
    pub(crate) fn wake_between(&mut self, earliest: Instant, latest: Instant) {
        if self.deadline.is_none_or(|current| !(earliest..=latest).contains(&current)) {
            self.set_deadline(Some(latest));
        }
    }

    /// Forgets the deadline, whether it has passed or is no longer wanted.
    pub(crate) fn clear_deadline(&mut self) {
        if self.deadline.is_some() {
            self.set_deadline(None);
        }
    }

    fn set_deadline(&mut self, deadline: Option<Instant>) {
        let old = std::mem::replace(&mut self.deadline, deadline);
        self.worker.timers.reschedule(self.token, old, deadline);
    }

    /// Lets [`Worker::make_room`] evict it. Returns whether there are too many such.
    pub(crate) fn make_expendable(&self) -> bool {
        let expendable = &mut self.worker.watches.lock().expendable;
        expendable.insert(self.token);
        expendable.len() > limits::EXPENDABLE_CONNECTIONS
    }

    /// Makes an exit of the process wait for this watch to be dropped.
    pub(crate) fn delay_exit(&mut self) {
        self.delays_exit = true;
        self.worker.exit.delayed_by.fetch_add(1, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn awaits_rtr(&self) -> bool {
        self.awaits_rtr
    }

    /// Says whether it is among those that [`Worker::serve_awaiting_rtr`] serves.
    pub(crate) fn set_awaits_rtr(&mut self, awaits_rtr: bool) -> io::Result<()> {
        let Some(source) = self.source.as_deref().filter(|_| awaits_rtr != self.awaits_rtr) else {
            return Ok(());
        };
        let (poll_set, count) = &self.worker.awaiting_rtr;
        if awaits_rtr {
            poll_set.update(source, self.token, Ready::empty(), Ready::INPUT)?;
            count.fetch_add(1, Ordering::SeqCst);
        } else {
            count.fetch_sub(1, Ordering::SeqCst);
            let _ = poll_set.update(source, self.token, Ready::INPUT, Ready::empty());
        }
        self.awaits_rtr = awaits_rtr;
        Ok(())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if !self.worker.is_ours() {
            return;
        }
        let _ = self.set_interest(Ready::empty());
        let _ = self.set_awaits_rtr(false);
        self.clear_deadline();
        let mut watches = self.worker.watches.lock();
        watches.handlers.remove(&self.token);
        watches.expendable.remove(&self.token);
        if self.delays_exit {
            self.worker.exit.delayed_by.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("token", &self.token).finish_non_exhaustive()
    }
}
