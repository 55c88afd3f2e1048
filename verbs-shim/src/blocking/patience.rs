//! Waiting for a future in the calling thread, up to a timeout.

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use iwarp_rnic::{lock_order, sync::Mutex};

use crate::{Error, Result};

/// How long calls may wait.
#[derive(Debug, Default)]
pub(super) struct Patience(Mutex<lock_order::Leaf, Option<Duration>>);

impl Patience {
    pub(super) fn set(&self, timeout: Option<Duration>) {
        *self.0.lock() = timeout;
    }

    pub(super) fn block_on<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        let timeout = *self.0.lock();
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let (parker, unparker) = parking::pair();
        let (mut future, waker) = (pin!(future), Waker::from(unparker));
        loop {
            if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return result;
            }
            match deadline {
                None => parker.park(),
                Some(deadline) if Instant::now() < deadline => _ = parker.park_deadline(deadline),
                Some(_) => return Err(Error::TimedOut),
            }
        }
    }
}
