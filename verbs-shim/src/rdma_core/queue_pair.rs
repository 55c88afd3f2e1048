//! Queue pairs on a real device.

mod connection;
mod lock;
mod requests;

use std::{
    fmt,
    net::SocketAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
};

use arrayvec::ArrayVec;
use iwarp_rnic::{self as rnic, Sge, lock_order, sync::Mutex};

pub(super) use self::connection::HIDDEN_SENDS;
use self::{
    connection::Connection,
    lock::{QpGuard, QpLock},
    requests::Requests,
};
use super::{
    Device, Incoming, Pd,
    pump::{DeviceEvent, Handler},
};
use crate::{Config, End, Error, PostError, Result, Stage, backend::Parts, completion::Ticket};

pub(crate) struct QueuePair {
    shared: Arc<Shared>,
    memberships: [Arc<Members>; 2],
}

struct Shared(QpLock);

impl Handler for Shared {
    fn handle(&self, event: DeviceEvent) {
        self.0.lock().handle(event);
    }
}

impl QueuePair {
    pub(crate) fn new(device: &'static Device, pd: &Arc<Pd>, parts: Parts<'_>) -> Result<Self> {
        let requests = Requests::new(&parts)?;
        let shared = Arc::new_cyclic(|itself: &Weak<Shared>| {
            let connection =
                Connection::new(device, pd.clone(), requests, parts.lifecycle, itself.clone());
            Shared(QpLock::new(connection))
        });
        let memberships = [parts.sends, parts.receives].map(|queue| queue.members.clone());
        memberships.iter().for_each(|members| members.join(&shared));
        Ok(Self { shared, memberships })
    }

    fn idle(&self) -> Result<QpGuard<'_>> {
        let connection = self.shared.0.lock();
        match connection.stage {
            Stage::Idle => Ok(connection),
            _ => Err(Error::invalid("the queue pair has already been connected or closed")),
        }
    }

    pub(crate) fn connect(&self, peer: SocketAddr, config: &Config, data: &[u8]) -> Result<()> {
        self.idle()?.connect(peer, config, data)
    }

    pub(crate) fn accept(
        &self,
        incoming: &mut Incoming,
        config: &Config,
        data: &[u8],
    ) -> Result<()> {
        self.idle()?.accept(incoming, config, data)
    }

    pub(crate) fn posting(&self) -> Posting<'_> {
        Posting { connection: self.shared.0.lock(), rings_doorbell: true }
    }

    pub(crate) fn stage(&self) -> Stage {
        self.shared.0.lock().stage
    }

    pub(crate) fn peer(&self) -> Option<SocketAddr> {
        self.shared.0.lock().peer
    }

    pub(crate) fn disconnect(&self) {
        self.shared.0.lock().disconnect();
    }

    pub(crate) fn abort(&self, end: End) {
        self.shared.0.lock().abort(end);
    }

    pub(crate) fn finished_sends(&self) -> u64 {
        self.shared.0.lock().requests.finished_sends()
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.memberships.iter().for_each(|members| members.leave(&self.shared));
        self.shared.0.lock().close_silently();
    }
}

impl fmt::Debug for QueuePair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueuePair").finish_non_exhaustive()
    }
}

/// A batch of posts, which go to the device when it is dropped.
pub(crate) struct Posting<'a> {
    connection: QpGuard<'a>,
    pub(crate) rings_doorbell: bool,
}

impl Posting<'_> {
    pub(crate) fn send(&mut self, work: rnic::WorkRequest<'_, Ticket>) -> Result<(), PostError> {
        self.connection.requests.add_send(work)
    }

    pub(crate) fn receive(&mut self, sges: &[Sge], ticket: Ticket) -> Result<(), PostError> {
        self.connection.requests.add_receive(sges, ticket)
    }
}

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        if self.rings_doorbell {
            self.connection.advance();
        }
    }
}

/// The queue pairs of real devices that complete into one queue.
#[derive(Debug, Default)]
pub(crate) struct Members {
    /// So that a queue without any pays for no lock.
    count: AtomicUsize,
    pairs: Mutex<lock_order::AdapterCq, Vec<Weak<Shared>>>,
}

impl Members {
    /// Beyond this, asking each costs more than waiting for the device's interrupt.
    const MAX_POLLED: usize = 8;

    fn join(&self, shared: &Arc<Shared>) {
        let mut pairs = self.pairs.lock();
        if pairs.last().is_none_or(|last| last.as_ptr() != Arc::as_ptr(shared)) {
            pairs.push(Arc::downgrade(shared));
        }
        self.count.store(pairs.len(), Ordering::Relaxed);
    }

    fn leave(&self, shared: &Arc<Shared>) {
        let mut pairs = self.pairs.lock();
        pairs.retain(|pair| pair.as_ptr() != Arc::as_ptr(shared));
        self.count.store(pairs.len(), Ordering::Relaxed);
    }

    /// Fetches their completions in the caller's thread.
    #[inline]
    pub(crate) fn drive(&self) {
        if (1..=Self::MAX_POLLED).contains(&self.count.load(Ordering::Relaxed)) {
            self.drive_each();
        }
    }

    fn drive_each(&self) {
        let upgraded = |pairs: &[Weak<Shared>]| -> ArrayVec<_, { Self::MAX_POLLED }> {
            pairs.iter().filter_map(Weak::upgrade).take(Self::MAX_POLLED).collect()
        };
        // A waker may drop a queue pair, so the list is not held meanwhile.
        let pairs = self.pairs.try_lock().map(|pairs| upgraded(&pairs));
        for pair in pairs.into_iter().flatten() {
            if let Some(mut connection) = pair.0.try_lock() {
                connection.advance();
            }
        }
    }
}
