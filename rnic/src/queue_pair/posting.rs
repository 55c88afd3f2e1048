//! Adding requests to a queue pair's queues.

use std::{fmt, sync::MutexGuard};

use iwarp_rdmap::Request;

use super::{
    driver::Driver,
    queues::{Posted, Solitude},
};
use crate::{Operation, Refused, Sge, Stage, Work};

/// A batch of posts. It holds the queue pair's lock.
pub struct Posting<'a, T: Send + 'static> {
    driver: MutexGuard<'a, Driver<T>>,
    sent: bool,
    received: bool,
    is_tentative: bool,
}

impl<'a, T: Send + 'static> Posting<'a, T> {
    #[inline]
    pub(super) fn new(driver: MutexGuard<'a, Driver<T>>) -> Self {
        driver.queues.begin_posting();
        Self { driver, sent: false, received: false, is_tentative: false }
    }

    /// Checks a request, and adds it to the send queue.
    #[inline]
    pub fn send(&mut self, work: Work<'_, T>) -> Result<(), Refused<T>> {
        let Driver { connection, queues, .. } = &mut *self.driver;
        let request = queues.prepare(work, connection.pending())?;
        if self.is_tentative {
            queues.tentative.push(request);
        } else {
            self.enqueue(request);
        }
        Ok(())
    }

    /// Adds the requests that `post` [sends](Self::send) only if it succeeds. Otherwise they are
    /// dropped, without completions.
    pub fn all_or_nothing<E>(
        mut self,
        post: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.is_tentative = true;
        post(&mut self)?;
        let mut requests = std::mem::take(&mut self.driver.queues.tentative);
        requests.drain(..).for_each(|request| self.enqueue(request));
        self.driver.queues.tentative = requests;
        Ok(())
    }

    #[inline]
    fn enqueue(&mut self, request: Request<Posted<T>>) {
        let Driver { connection, queues, burst, .. } = &mut *self.driver;
        burst.add(if matches!(request.operation, Operation::Read(_)) { 0 } else { request.len });
        queues.watcher.posted();
        connection.post(request, queues);
        if connection.stage() == Stage::Closed {
            queues.end_solitude();
        }
        self.sent = true;
    }

    /// Checks a receive, and adds it to the receive queue.
    #[inline]
    pub fn receive(&mut self, sges: &[Sge], tag: T) -> Result<(), Refused<T>> {
        let Driver { connection, queues, .. } = &mut *self.driver;
        queues.post_receive(sges, tag)?;
        if connection.stage() == Stage::Closed {
            // Messages may have outlived the connection.
            self.driver.deliver_held();
            if !matches!(self.driver.queues.solitude, Solitude::Begun(_)) {
                self.driver.queues.flush_receives();
            }
        }
        self.received = true;
        Ok(())
    }
}

impl<T: Send + 'static> Drop for Posting<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.driver.queues.tentative.clear();
        if self.received && self.driver.connection.awaits_receive() {
            self.driver.deliver_held();
        } else if self.sent {
            self.driver.send_or_hold();
        }
    }
}

impl<T: Send + 'static> fmt::Debug for Posting<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Posting").finish_non_exhaustive()
    }
}
