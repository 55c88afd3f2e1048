//! A call that the worker makes after a wait.

use std::{
    fmt,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use crate::{
    lock_order,
    os::clock,
    progress::{
        poll_set::Token,
        watch::Watch,
        worker::{Handler, Worker},
    },
    sync::Mutex,
};

/// Dropping it cancels a call that has not begun, and never waits.
pub struct Timeout {
    _handler: Arc<dyn Handler>,
}

struct Pending<F>(Mutex<lock_order::Listener, Option<(Watch, F)>>);

impl Timeout {
    /// Has `call` made once after `wait`, with no lock held.
    pub(crate) fn new(
        worker: Arc<Worker>,
        wait: Duration,
        call: impl FnOnce() + Send + 'static,
    ) -> Self {
        let pending = Arc::new(Pending(Mutex::new(None)));
        let handler: Weak<Pending<_>> = Arc::downgrade(&pending);
        if let Some(deadline) = clock::now().checked_add(wait) {
            pending.0.lock().insert((Watch::new(worker, handler, None), call)).0.wake_by(deadline);
        }
        Self { _handler: pending }
    }
}

impl<F: FnOnce() + Send> Handler for Pending<F> {
    fn timed_out(&self, _: Token, _: Instant) {
        let due = self.0.lock().take();
        if let Some((_, call)) = due {
            call();
        }
    }
}

impl fmt::Debug for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timeout").finish_non_exhaustive()
    }
}
