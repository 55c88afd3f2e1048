//! Completion queues. Polling one is what drives its connections.

use std::{collections::VecDeque, fmt, sync::Arc};

use crate::{
    Completion, Error, Status, limits,
    progress::PollSet,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

/// What a completion queue tells its observer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// The completion that it was [armed](CompletionQueue::arm) for has arrived.
    Completion,
    /// It was full. The completion is kept all the same, and its connection ends.
    Overflow,
}

/// Which completion to be told of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wake {
    /// The next that failed, or whose sender asked for an event.
    Solicited,
    /// The next.
    Any,
}

/// A completion's number in the order of arrival.
#[derive(Debug, Clone, Copy)]
struct Sequence(u64);

/// Where the requests of any number of queues end. Clones are the same queue.
pub struct CompletionQueue<T>(Arc<Shared<T>>);

struct Shared<T> {
    state: Mutex<State<T>>,
    /// How many completions have arrived and left. They change only under the lock.
    pushed: AtomicU64,
    polled: AtomicU64,
    poll_set: Arc<PollSet>,
    observer: Box<dyn Fn(Notice) + Send + Sync>,
}

struct State<T> {
    entries: VecDeque<Completion<T>>,
    capacity: u32,
    armed: Option<Wake>,
}

impl<T> CompletionQueue<T> {
    /// A queue for `capacity` completions.
    pub fn new(
        capacity: u32,
        observer: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        check_capacity(capacity)?;
        Ok(Self(Arc::new(Shared {
            state: Mutex::new(State { entries: VecDeque::new(), capacity, armed: None }),
            pushed: AtomicU64::new(0),
            polled: AtomicU64::new(0),
            poll_set: Arc::default(),
            observer: Box::new(observer),
        })))
    }

    /// Changes the capacity, to no less than the completions that wait.
    pub fn resize(&self, capacity: u32) -> Result<(), Error> {
        check_capacity(capacity)?;
        let mut state = self.0.state.lock();
        if (capacity as usize) < state.entries.len() {
            return Err(Error::Invalid("more completions wait than the new size would hold"));
        }
        state.capacity = capacity;
        Ok(())
    }

    /// Hands up to `max` completions to `take`, which runs under the queue's lock, and returns
    /// how many. If none waits, it first does what the queue's connections have to do.
    #[inline]
    pub fn poll(&self, max: usize, take: impl FnMut(Completion<T>)) -> usize {
        if self.is_empty() {
            self.0.poll_set.drive();
            if self.is_empty() {
                self.0.poll_set.found_nothing();
                return 0;
            }
        }
        self.0.poll_set.found_something();
        let mut state = self.0.state.lock();
        let count = max.min(state.entries.len());
        let polled = self.0.polled.load(Ordering::Relaxed) + count as u64;
        self.0.polled.store(polled, Ordering::Release);
        state.entries.drain(..count).for_each(take);
        if self.0.poll_set.expects_write() && state.entries.is_empty() {
            drop(state);
            self.0.poll_set.await_write();
        }
        count
    }

    /// Asks for one [`Notice::Completion`], for a completion that has yet to arrive. The
    /// background thread takes over at once, so the caller can sleep.
    pub fn arm(&self, wake: Wake) {
        self.forbid_spinning();
        let mut state = self.0.state.lock();
        state.armed = state.armed.max(Some(wake));
        self.0.poll_set.lease().arm();
        drop(state);
        self.0.poll_set.recall();
    }

    /// Declares, as arming does, that the program would rather sleep: from now on, nothing spins
    /// for the queue's connections unless the program does.
    pub fn forbid_spinning(&self) {
        self.0.poll_set.forbid_spinning();
    }

    /// Whether no completion waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.pushed.load(Ordering::Acquire) == self.0.polled.load(Ordering::Acquire)
    }

    /// Also returns whether there was room.
    #[inline]
    fn push(&self, completion: Completion<T>, urgent: bool) -> (Sequence, bool) {
        let urgent = urgent || completion.solicited || completion.status != Status::Success;
        let mut state = self.0.state.lock();
        let (len, capacity) = (state.entries.len(), state.capacity as usize);
        state.entries.push_back(completion);
        let sequence = self.0.pushed.load(Ordering::Relaxed);
        self.0.pushed.store(sequence + 1, Ordering::Release);
        let wakes = state.armed.take_if(|wake| urgent || *wake == Wake::Any).is_some();
        if wakes {
            self.0.poll_set.lease().disarm();
        }
        drop(state);
        if len == capacity {
            tracing::warn!("a completion queue of {capacity} entries has overflowed");
            (self.0.observer)(Notice::Overflow);
        }
        if wakes {
            (self.0.observer)(Notice::Completion);
        }
        (Sequence(sequence), len < capacity)
    }

    #[inline]
    fn was_polled(&self, sequence: Sequence) -> bool {
        sequence.0 < self.0.polled.load(Ordering::Acquire)
    }

    pub(crate) fn poll_set(&self) -> &Arc<PollSet> {
        &self.0.poll_set
    }
}

/// A send or receive queue's way into a completion queue.
#[derive(Debug)]
pub struct Outlet<T> {
    pub(crate) queue: CompletionQueue<T>,
    /// Its completions that may not have been polled.
    unpolled: VecDeque<Sequence>,
}

impl<T> Outlet<T> {
    /// An outlet into `queue`.
    pub fn new(queue: CompletionQueue<T>) -> Self {
        Self { queue, unpolled: VecDeque::new() }
    }

    /// Adds a completion, and returns whether there was room. An `urgent` one wakes like one that
    /// is solicited.
    #[inline]
    pub fn push(&mut self, completion: Completion<T>, urgent: bool) -> bool {
        let (sequence, had_room) = self.queue.push(completion, urgent);
        self.unpolled.push_back(sequence);
        had_room
    }

    /// How many of its completions have not been polled, and so still take up a slot.
    #[inline]
    pub fn unpolled(&mut self) -> usize {
        while self.unpolled.pop_front_if(|sequence| self.queue.was_polled(*sequence)).is_some() {}
        self.unpolled.len()
    }

    pub(crate) fn forget(&mut self) {
        self.unpolled.clear();
    }
}

fn check_capacity(capacity: u32) -> Result<(), Error> {
    if capacity == 0 {
        return Err(Error::Invalid("a completion queue needs room for at least one completion"));
    }
    Error::check_limit("the size of the completion queue", capacity.into(), limits::COMPLETIONS)
}

impl<T> Clone for CompletionQueue<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for CompletionQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletionQueue").finish_non_exhaustive()
    }
}
