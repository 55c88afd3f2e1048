//! Shared receive queues.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
};

use crate::{
    context::Context,
    error::{Error, Refused},
    limits, lock_order,
    memory::{
        access::Scope,
        list::{Piece, Sge},
        pd::Pd,
    },
    queue::rq::{Receive, ReceiveQueue},
    registry::{Entry, Object},
    stats::{self, Stats},
    sync::Mutex,
};

/// A connection that holds a Send for want of a shared receive.
pub(crate) trait Waiter: Send + Sync {
    /// It is called with no lock held.
    fn receive_posted(&self);
}

/// A waiter's place among the waiters, who are served in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place(u64);

/// Receives that any of its QPs may consume. Clones are the same queue.
///
/// A connection that ends flushes only the receive that it was filling.
pub struct SharedReceiveQueue<T>(Arc<Shared<T>>);

struct Shared<T> {
    state: Mutex<lock_order::Srq, State<T>>,
    observer: Box<dyn Fn() + Send + Sync>,
    entry: Entry,
}

struct State<T> {
    rq: ReceiveQueue<T>,
    scope: Scope,
    limit: u32,
    waiters: BTreeMap<Place, Weak<dyn Waiter>>,
    last_place: Place,
}

impl<T: Send + 'static> SharedReceiveQueue<T> {
    pub(crate) fn new(
        context: &Context,
        pd: &Pd,
        rq: ReceiveQueue<T>,
        observer: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let (scope, waiters) = (Scope::new(pd.clone()), BTreeMap::new());
        let state = Mutex::new(State { rq, scope, limit: 0, waiters, last_place: Place(0) });
        Self(Arc::new_cyclic(|itself: &Weak<Shared<T>>| {
            let entry = context.registry.enter(itself.clone());
            Shared { state, observer: Box::new(observer), entry }
        }))
    }
}

impl<T> SharedReceiveQueue<T> {
    /// Adds a receive.
    pub fn post(&self, sges: &[Sge], wr_id: T) -> Result<(), Refused<T>> {
        let mut state = self.0.state.lock();
        let State { rq, scope, .. } = &mut *state;
        rq.post(sges, wr_id, 0, scope)?;
        while !state.rq.posted.is_empty()
            && let Some((_, waiter)) = state.waiters.pop_first()
        {
            drop(state);
            waiter.upgrade().inspect(|waiter| waiter.receive_posted());
            state = self.0.state.lock();
        }
        Ok(())
    }

    /// Asks for one call of the observer, when a message leaves fewer than `limit` receives.
    pub fn set_limit(&self, limit: u32) -> Result<(), Error> {
        let mut state = self.0.state.lock();
        Error::check_limit("the limit of the shared receive queue", limit.into(), state.rq.depth)?;
        state.limit = limit;
        Ok(())
    }

    /// The limit, or zero once it has been reached.
    pub fn limit(&self) -> u32 {
        self.0.state.lock().limit
    }

    /// How many receives it holds at most.
    pub fn depth(&self) -> u32 {
        self.0.state.lock().rq.depth
    }

    /// Changes the depth, to no less than the receives that are posted.
    pub fn resize(&self, depth: u32) -> Result<(), Error> {
        Error::check_limit("the depth of the receive queue", depth.into(), limits::QUEUE_DEPTH)?;
        let rq = &mut self.0.state.lock().rq;
        if (depth as usize) < rq.posted.len() {
            return Err(Error::Invalid("more receives are posted than the new depth would hold"));
        }
        rq.depth = depth;
        Ok(())
    }

    /// Takes the next receive, and tells whether that has reached the limit. If there is none,
    /// `waiter` gets a `place`, unless it has one.
    pub(super) fn take(
        &self,
        waiter: &Weak<dyn Waiter>,
        place: &mut Option<Place>,
    ) -> Option<(Receive<T>, bool)> {
        let mut state = self.0.state.lock();
        let Some(receive) = state.rq.posted.pop_front() else {
            if place.is_none() {
                state.last_place.0 += 1;
                let last = *place.insert(state.last_place);
                state.waiters.insert(last, waiter.clone());
            }
            return None;
        };
        let is_at_limit = state.rq.posted.len() < state.limit as usize;
        if is_at_limit {
            state.limit = 0;
        }
        Some((receive, is_at_limit))
    }

    pub(super) fn next_capacity(&self) -> Option<u32> {
        self.0.state.lock().rq.posted.front().map(|receive| receive.capacity)
    }

    /// Calls the observer. The caller must hold no QP's lock.
    pub(crate) fn report_limit(&self) {
        lock_order::check_no_qp();
        (self.0.observer)();
    }

    pub(super) fn stop_waiting(&self, place: Place) {
        self.0.state.lock().waiters.remove(&place);
    }

    pub(super) fn recycle(&self, spare: Vec<Piece>) {
        self.0.state.lock().rq.spares.push(spare);
    }

    pub(super) fn id(&self) -> u64 {
        self.0.entry.id
    }
}

impl<T: Send> Object for Shared<T> {
    fn report(&self, stats: &mut Stats) {
        let (id, rq) = (self.entry.id, &self.state.lock().rq);
        let (depth, fill) = (rq.depth, rq.posted.len() as u32);
        stats.shared_receive_queues.push(stats::SharedReceiveQueue { id, depth, fill });
    }
}

impl<T> Clone for SharedReceiveQueue<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for SharedReceiveQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedReceiveQueue").finish_non_exhaustive()
    }
}
