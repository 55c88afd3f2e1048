//! A queue that threads can sleep on, directly or through a descriptor.

use std::{
    collections::VecDeque,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::{Condvar, OnceLock, PoisonError},
    time::Instant,
};

use rustix::net::{RecvFlags, SendFlags};

use crate::{os::process::Private, sync::Mutex};

/// The most bytes that stand unread in the descriptor, however many events wait.
const MAX_RINGS: usize = 64;

/// Events in the order of their arrival.
#[derive(Debug)]
pub struct EventQueue<E> {
    state: Mutex<State<E>>,
    arrived: Condvar,
    bell: OnceLock<Bell>,
}

#[derive(Debug)]
struct State<E> {
    events: VecDeque<E>,
    sleepers: usize,
    rings: usize,
}

/// A socket pair, since one can wait for a socket without consuming what it holds.
#[derive(Debug)]
struct Bell {
    ear: Private<UnixStream>,
    rope: Private<UnixStream>,
}

impl<E> Default for EventQueue<E> {
    fn default() -> Self {
        let state = Mutex::new(State { events: VecDeque::new(), sleepers: 0, rings: 0 });
        Self { state, arrived: Condvar::new(), bell: OnceLock::new() }
    }
}

impl<E> EventQueue<E> {
    /// Adds an event, and wakes whoever waits.
    pub fn push(&self, event: E) {
        let mut state = self.state.lock();
        state.events.push_back(event);
        self.ring(&mut state);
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
        let mut state = self.state.lock();
        let event = state.events.pop_front();
        self.hush(&mut state);
        event
    }

    /// Takes the oldest event, waiting for one until `deadline`, or for ever.
    pub fn pop(&self, deadline: Option<Instant>) -> Option<E> {
        let mut state = self.state.lock();
        state.sleepers += 1;
        let is_empty = |state: &mut State<E>| state.events.is_empty();
        let mut state = match deadline {
            None => {
                self.arrived.wait_while(state, is_empty).unwrap_or_else(PoisonError::into_inner)
            }
            Some(deadline) => {
                let wait = deadline.saturating_duration_since(Instant::now());
                let woken = self.arrived.wait_timeout_while(state, wait, is_empty);
                woken.unwrap_or_else(PoisonError::into_inner).0
            }
        };
        state.sleepers -= 1;
        let event = state.events.pop_front();
        self.hush(&mut state);
        event
    }

    /// Takes out the events that `is_wanted` picks, in order.
    pub fn extract(&self, is_wanted: impl FnMut(&E) -> bool) -> VecDeque<E> {
        let mut state = self.state.lock();
        let (wanted, others) = state.events.drain(..).partition(is_wanted);
        state.events = others;
        self.hush(&mut state);
        wanted
    }

    /// A socket that is readable while an event waits. It is opened by the first call.
    ///
    /// Poll it, or `recv` with `MSG_PEEK`, which honours `O_NONBLOCK` and signals as a `read`
    /// would. Never consume its bytes.
    pub fn descriptor(&self) -> io::Result<BorrowedFd<'_>> {
        if self.bell.get().is_none() {
            let mut rope = None;
            let ear = Private::open(|| {
                let (ear, other) = UnixStream::pair()?;
                rope = Some(other);
                Ok(ear)
            })?;
            let rope = Private::open(|| rope.ok_or(io::ErrorKind::NotFound.into()))?;
            let mut state = self.state.lock();
            if self.bell.set(Bell { ear, rope }).is_ok() && !state.events.is_empty() {
                self.ring(&mut state);
            }
        }
        Ok(self.bell.wait().ear.as_fd())
    }

    /// Rings for each event, not only the first, for the sake of edge-triggered waiters.
    fn ring(&self, state: &mut State<E>) {
        let Some(bell) = self.bell.get() else { return };
        if state.rings == MAX_RINGS {
            state.rings -= bell.silence(MAX_RINGS - 1);
        }
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        state.rings += rustix::net::send(&bell.rope, &[0], flags).unwrap_or(0);
    }

    fn hush(&self, state: &mut State<E>) {
        if state.events.is_empty()
            && state.rings > 0
            && let Some(bell) = self.bell.get()
        {
            bell.silence(MAX_RINGS);
            state.rings = 0;
        }
    }
}

impl Bell {
    fn silence(&self, rings: usize) -> usize {
        let bytes = &mut [0; MAX_RINGS][..rings];
        rustix::net::recv(&self.ear, bytes, RecvFlags::DONTWAIT).map_or(0, |(len, _)| len)
    }
}
