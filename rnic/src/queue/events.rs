//! A queue that threads can sleep on, directly or through a descriptor.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use crate::{
    lock_order,
    os::event_fd::EventFd,
    queue::fifo::{Fifo, Sequence},
    sync::{Condvar, Mutex},
};

/// Events in the order of their arrival.
#[derive(Debug)]
pub struct EventQueue<E> {
    state: Mutex<lock_order::Events, State<E>>,
    arrived: Condvar,
    descriptor: OnceLock<EventFd>,
}

#[derive(Debug)]
struct State<E> {
    events: Fifo<E>,
    sleepers: usize,
}

/// An object's record of its events in one queue, by which it can withdraw them.
#[derive(Debug, Default)]
pub struct Subject {
    /// It changes only under the queue's lock.
    last: AtomicU64,
}

impl<E> Default for EventQueue<E> {
    fn default() -> Self {
        let state = Mutex::new(State { events: Fifo::default(), sleepers: 0 });
        Self { state, arrived: Condvar::default(), descriptor: OnceLock::new() }
    }
}

impl<E> EventQueue<E> {
    /// Adds an event, and wakes whoever waits.
    pub fn push(&self, event: E) {
        self.push_about(&Subject::default(), event);
    }

    /// Adds an event that can be [withdrawn](Self::withdraw).
    pub fn push_about(&self, subject: &Subject, event: E) {
        let mut state = self.state.lock();
        let sequence = state.events.push(event, Sequence(subject.last.load(Ordering::Relaxed)));
        subject.last.store(sequence.0, Ordering::Relaxed);
        self.update_descriptor(&state);
        let has_sleepers = state.sleepers > 0;
        drop(state);
        if has_sleepers {
            self.arrived.notify_one();
        }
    }

    /// Whether no event waits.
    pub fn is_empty(&self) -> bool {
        self.state.lock().events.is_empty()
    }

    /// Takes the oldest event, if there is one.
    pub fn try_pop(&self) -> Option<E> {
        self.take(&mut self.state.lock())
    }

    /// Takes the oldest event, waiting for one until `deadline`, or for ever.
    pub fn pop(&self, deadline: Option<Instant>) -> Option<E> {
        let mut state = self.state.lock();
        state.sleepers += 1;
        let mut state = self.arrived.wait_while(state, deadline, |state| state.events.is_empty());
        state.sleepers -= 1;
        self.take(&mut state)
    }

    /// Takes out the events about `subject`, in order. It may then be used with another queue.
    pub fn withdraw(&self, subject: &Subject) -> Vec<E> {
        let mut state = self.state.lock();
        let events = state.events.withdraw(Sequence(subject.last.swap(0, Ordering::Relaxed)));
        if !events.is_empty() && state.events.is_empty() {
            self.update_descriptor(&state);
        }
        events
    }

    /// A descriptor that is readable while an event waits. It is opened by the first call.
    ///
    /// Poll it, or `read` eight bytes, which honours `O_NONBLOCK` and signals. Whoever has read
    /// must then [try to pop](Self::try_pop).
    pub fn descriptor(&self) -> io::Result<BorrowedFd<'_>> {
        if self.descriptor.get().is_none() {
            let descriptor = EventFd::new()?;
            let state = self.state.lock();
            if self.descriptor.set(descriptor).is_ok() && !state.events.is_empty() {
                self.update_descriptor(&state);
            }
        }
        Ok(self.descriptor.wait().as_fd())
    }

    fn take(&self, state: &mut State<E>) -> Option<E> {
        state.events.pop().inspect(|_| self.update_descriptor(state))
    }

    fn update_descriptor(&self, state: &State<E>) {
        match self.descriptor.get() {
            Some(descriptor) if state.events.is_empty() => descriptor.lower(),
            Some(descriptor) => descriptor.raise(),
            None => {}
        }
    }
}
