//! Posted receives, of one queue pair or shared by many.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    sync::{Arc, Weak},
};

use crate::{
    Access, Domain, Error, Refused, Semantics, Sge, limits,
    memory::{List, Piece, Spares, keys},
    sync::Mutex,
};

#[derive(Debug)]
pub(crate) struct Receive<T> {
    pub(crate) tag: T,
    pub(crate) list: List,
    pub(crate) capacity: u32,
}

#[derive(Debug)]
pub(crate) struct ReceiveQueue<T> {
    pub(crate) posted: VecDeque<Receive<T>>,
    pub(crate) spares: Spares<Piece>,
    depth: u32,
    max_sges: u32,
    defers_key_errors: bool,
}

impl<T> ReceiveQueue<T> {
    pub(crate) fn new(depth: u32, max_sges: u32, semantics: Semantics) -> Result<Self, Error> {
        Error::check_limit("the depth of the receive queue", depth.into(), limits::QUEUE_DEPTH)?;
        Error::check_limit("the number of scatter entries", max_sges.into(), limits::SGES)?;
        let Semantics { defers_key_errors, .. } = semantics;
        Ok(Self { posted: VecDeque::new(), spares: Vec::new(), depth, max_sges, defers_key_errors })
    }

    /// `taken` slots are occupied by receives that have left the queue.
    #[inline]
    pub(crate) fn post(
        &mut self,
        sges: &[Sge],
        tag: T,
        taken: usize,
        domain: &Domain,
        cache: &mut keys::Cache,
    ) -> Result<(), Refused<T>> {
        let mut check = || {
            Error::check_limit("the number of scatter entries", sges.len() as u64, self.max_sges)?;
            if self.posted.len() + taken >= self.depth as usize {
                return Err(Error::QueueFull);
            }
            match List::resolve(sges, Access::LOCAL_WRITE, domain, cache, &mut self.spares) {
                Err(error) if self.defers_key_errors && error.is_key_error() => {
                    let capacity = sges.iter().map(|sge| sge.len).sum();
                    Ok((List::writable_prefix(sges, domain, cache), capacity))
                }
                resolved => resolved,
            }
        };
        match check() {
            Ok((list, capacity)) => self.posted.push_back(Receive { tag, list, capacity }),
            Err(error) => return Err(Refused { error, tag }),
        }
        Ok(())
    }
}

/// A connection that holds a message for want of a shared receive.
pub(crate) trait Waiter: Send + Sync {
    fn receive_posted(&self);
}

/// A waiter's place in the line.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(u64);

/// Receives that any of its queue pairs may consume. Clones are the same queue.
///
/// A connection that ends flushes only the receive that it was filling.
pub struct SharedReceiveQueue<T>(Arc<Shared<T>>);

struct Shared<T> {
    domain: Domain,
    state: Mutex<State<T>>,
    observer: Box<dyn Fn() + Send + Sync>,
}

struct State<T> {
    queue: ReceiveQueue<T>,
    cache: keys::Cache,
    limit: u32,
    waiters: BTreeMap<Place, Weak<dyn Waiter>>,
    last_place: Place,
}

impl<T> SharedReceiveQueue<T> {
    /// A queue of `depth` receives. `observer` is called when it falls below its
    /// [limit](Self::set_limit).
    pub fn new(
        domain: &Domain,
        depth: u32,
        max_sges: u32,
        semantics: Semantics,
        observer: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let state = Mutex::new(State {
            queue: ReceiveQueue::new(depth, max_sges, semantics)?,
            cache: keys::Cache::default(),
            limit: 0,
            waiters: BTreeMap::new(),
            last_place: Place(0),
        });
        Ok(Self(Arc::new(Shared { domain: domain.clone(), state, observer: Box::new(observer) })))
    }

    /// Adds a receive.
    pub fn post(&self, sges: &[Sge], tag: T) -> Result<(), Refused<T>> {
        let mut state = self.0.state.lock();
        let State { queue, cache, .. } = &mut *state;
        queue.post(sges, tag, 0, &self.0.domain, cache)?;
        while !state.queue.posted.is_empty()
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
        Error::check_limit(
            "the limit of the shared receive queue",
            limit.into(),
            state.queue.depth,
        )?;
        state.limit = limit;
        Ok(())
    }

    /// The limit, or zero once it has been reached.
    pub fn limit(&self) -> u32 {
        self.0.state.lock().limit
    }

    /// How many receives it holds at most.
    pub fn depth(&self) -> u32 {
        self.0.state.lock().queue.depth
    }

    /// Changes the depth, to no less than the receives that are posted.
    pub fn resize(&self, depth: u32) -> Result<(), Error> {
        Error::check_limit("the depth of the receive queue", depth.into(), limits::QUEUE_DEPTH)?;
        let queue = &mut self.0.state.lock().queue;
        if (depth as usize) < queue.posted.len() {
            return Err(Error::Invalid("more receives are posted than the new depth would hold"));
        }
        queue.depth = depth;
        Ok(())
    }

    /// Takes the next receive, or puts `waiter` in line for one, unless it has a `place`.
    pub(crate) fn take(
        &self,
        waiter: &Weak<dyn Waiter>,
        place: &mut Option<Place>,
    ) -> Option<Receive<T>> {
        let mut state = self.0.state.lock();
        let Some(receive) = state.queue.posted.pop_front() else {
            if place.is_none() {
                state.last_place.0 += 1;
                let last = *place.insert(state.last_place);
                state.waiters.insert(last, waiter.clone());
            }
            return None;
        };
        if state.queue.posted.len() < state.limit as usize {
            state.limit = 0;
            drop(state);
            (self.0.observer)();
        }
        Some(receive)
    }

    pub(crate) fn leave_line(&self, place: Place) {
        self.0.state.lock().waiters.remove(&place);
    }

    pub(crate) fn recycle(&self, spare: Vec<Piece>) {
        self.0.state.lock().queue.spares.push(spare);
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
