//! Adding work requests to a QP's queues.

use std::fmt;

use iwarp_cm::Stage;
use iwarp_rdmap::{Operation, Request};

use crate::{
    error::{Error, Refused},
    log,
    memory::list::Sge,
    os::clock,
    queue::{sq::Wqe, wr::WorkRequest},
    rc::{connection::Connection, host::Report, lock::QpGuard, strict},
};

/// A batch of posts. It holds the QP's lock, and rings the doorbell when it is dropped.
pub struct Posting<'a, T> {
    connection: QpGuard<'a, T>,
    rings_doorbell: bool,
    has_received: bool,
    ends_signaled: bool,
}

/// Work requests that have passed their checks, and wait for the rest of their batch to do so.
#[derive(Debug)]
pub struct Staged<T>(Vec<Request<Wqe<T>>>);

impl<T> Default for Staged<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Staged<T> {
    /// Drops them, without completions.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl<'a, T> Posting<'a, T> {
    #[inline]
    pub(crate) fn new(connection: QpGuard<'a, T>) -> Self {
        connection.host.begin_posting();
        Self { connection, rings_doorbell: false, has_received: false, ends_signaled: false }
    }

    /// Checks a work request, and adds it to the SQ.
    #[inline]
    pub fn send(&mut self, wr: WorkRequest<'_, T>) -> Result<(), Refused<T>> {
        let request = self.prepare(wr, 0)?;
        self.enqueue(request);
        Ok(())
    }

    /// The same for the last request of the batch, which may then leave at once.
    #[inline]
    pub fn send_last(&mut self, wr: WorkRequest<'_, T>) -> Result<(), Refused<T>> {
        let Some(offered) = self.connection.cut_through(&wr) else { return self.send_queued(wr) };
        self.rings_doorbell |= self.connection.post_offered(offered, wr.wr_id, wr.signaled);
        Ok(())
    }

    #[inline(never)]
    fn send_queued(&mut self, wr: WorkRequest<'_, T>) -> Result<(), Refused<T>> {
        self.send(wr)
    }

    /// Keeps the batch from waiting for others that may follow it.
    #[inline]
    pub fn hurry(&mut self) {
        self.connection.burst.end(false);
    }

    /// Only checks it. The same batch has to [commit](Self::commit) it, if any does.
    #[inline]
    pub fn stage(
        &mut self,
        wr: WorkRequest<'_, T>,
        staged: &mut Staged<T>,
    ) -> Result<(), Refused<T>> {
        self.prepare(wr, staged.0.len()).map(|request| staged.0.push(request))
    }

    /// Adds the staged work requests to the SQ.
    #[inline]
    pub fn commit(&mut self, staged: &mut Staged<T>) {
        staged.0.drain(..).for_each(|request| self.enqueue(request));
    }

    /// Says whether the SQ's requests leave when this is dropped. If not, a later batch has to say
    /// so. The default is that they do if any has been added.
    #[inline]
    pub fn ring_doorbell(&mut self, rings: bool) {
        self.rings_doorbell = rings;
    }

    #[inline]
    fn prepare(
        &mut self,
        wr: WorkRequest<'_, T>,
        staged: usize,
    ) -> Result<Request<Wqe<T>>, Refused<T>> {
        if self.connection.send_room() <= staged {
            if self.connection.host.outbox.unsignaled() > 0 {
                log::warn(self.connection.host.peer(), strict::UNSIGNALED);
            }
            return Err(Refused { error: Error::QueueFull, wr_id: wr.wr_id });
        }
        let is_strict = self.connection.host.semantics.is_strict_iwarp();
        if is_strict && matches!(self.connection.protocol.stage(), Stage::Idle | Stage::Connecting)
        {
            log::warn(self.connection.host.peer(), strict::EARLY_SEND);
            let error = Error::Invalid("the connection is not up yet");
            return Err(Refused { error, wr_id: wr.wr_id });
        }
        let host = &mut self.connection.host;
        let mut request = host.sq.prepare(wr, &mut host.scope)?;
        if is_strict {
            strict::check_read_sink(&mut request);
        }
        if let Operation::Write(to) = request.operation
            && request.tag.signaled
            && host.semantics.confirms_writes
        {
            request.operation = Operation::ConfirmedWrite(to);
        }
        Ok(request)
    }

    #[inline]
    fn enqueue(&mut self, request: Request<Wqe<T>>) {
        if let Some(strict) = &mut self.connection.host.session.strict {
            strict.posted(&request, clock::now());
            self.connection.impair();
        }
        let Connection { protocol, host, burst, .. } = &mut *self.connection;
        burst.add(if matches!(request.operation, Operation::Read(_)) { 0 } else { request.len });
        host.session.write_spin.posted();
        self.ends_signaled = request.tag.signaled;
        protocol.post(request, host);
        if protocol.stage() == Stage::Closed {
            host.report_deferred_end(None);
        }
        self.rings_doorbell = true;
    }

    /// Checks a receive, and adds it to the RQ.
    #[inline]
    pub fn receive(&mut self, sges: &[Sge], wr_id: T) -> Result<(), Refused<T>> {
        let connection = &mut *self.connection;
        let host = &mut connection.host;
        host.receiver.post(sges, wr_id, host.outbox.unpolled_receives(), &mut host.scope)?;
        if connection.protocol.stage() == Stage::Closed {
            // Sends may have outlived the connection.
            connection.deliver_held();
            if !matches!(connection.host.session.report, Report::Deferred(_)) {
                connection.host.flush_receives();
            }
        }
        self.has_received = true;
        Ok(())
    }
}

impl<T> Drop for Posting<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.has_received && self.connection.protocol.awaits_receive() {
            self.connection.deliver_held();
        } else if self.rings_doorbell {
            self.connection.send_or_coalesce(self.ends_signaled);
        }
    }
}

impl<T> fmt::Debug for Posting<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Posting").finish_non_exhaustive()
    }
}
