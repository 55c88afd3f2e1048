//! Dialing a peer again and again, until it listens.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use crate::{
    carrier::tcp::{
        port::{Origin, PortOptions},
        stream::Tcp,
    },
    lock_order,
    os::clock,
    progress::{
        poll_set::{Ready, Token},
        watch::Watch,
        worker::{Handler, Next, Worker},
    },
    sync::Mutex,
};

const FIRST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

type Callback = Box<dyn FnOnce(io::Result<Tcp>) + Send>;

/// Dropping it cancels a call that has not begun, and never waits.
pub(super) struct Dialer {
    _shared: Arc<Shared>,
}

struct Shared(Mutex<lock_order::Listener, Option<State>>);

struct State {
    local: SocketAddr,
    peer: SocketAddr,
    pause: Duration,
    attempt: Option<Arc<Tcp>>,
    watch: Watch,
    itself: Weak<Shared>,
    callback: Callback,
}

impl Dialer {
    /// Has the worker make `callback` once, with no lock held, unless the peer refuses for ever.
    pub(super) fn start(
        worker: Arc<Worker>,
        local: SocketAddr,
        peer: SocketAddr,
        callback: Callback,
    ) -> Self {
        let shared = Arc::new(Shared(Mutex::new(None)));
        let itself = Arc::downgrade(&shared);
        let watch = Watch::new(worker, itself.clone(), None);
        let state =
            State { local, peer, pause: FIRST_PAUSE, attempt: None, watch, itself, callback };
        shared.0.lock().insert(state).watch.wake_by(clock::now());
        Self { _shared: shared }
    }
}

impl State {
    fn begin_attempt(&mut self) -> io::Result<Option<Tcp>> {
        let tcp = Origin::spare(self.local, PortOptions::default()).dial(self.peer)?;
        self.attempt = Some(Arc::new(tcp));
        self.watch_attempt();
        self.watch.set_interest(Ready::OUTPUT).map(|()| None)
    }

    fn finish_attempt(&mut self) -> io::Result<Option<Tcp>> {
        let Some(attempt) = self.attempt.take() else { return Ok(None) };
        self.watch_attempt();
        attempt.dial_outcome().map(|()| Arc::into_inner(attempt))
    }

    /// Replaces the watch, which alone shares the attempt.
    fn watch_attempt(&mut self) {
        let source = self.attempt.clone().map(|attempt| attempt as _);
        self.watch = Watch::new(self.watch.worker().clone(), self.itself.clone(), source);
    }
}

impl Shared {
    fn step(&self, step: fn(&mut State) -> io::Result<Option<Tcp>>) {
        let mut guard = self.0.lock();
        let Some(state) = &mut *guard else { return };
        state.watch.clear_deadline();
        match step(state).transpose() {
            None => {}
            Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                state.watch.wake_by(clock::now() + state.pause);
                state.pause = LONGEST_PAUSE.min(state.pause + state.pause / 2);
            }
            Some(outcome) => {
                let callback = guard.take().map(|state| state.callback);
                drop(guard);
                if let Some(callback) = callback {
                    callback(outcome);
                }
            }
        }
    }
}

impl Handler for Shared {
    fn ready(&self, _: Token, _: Ready) -> Next {
        self.step(State::finish_attempt);
        Next::Unknown
    }

    fn timed_out(&self, _: Token, _: Instant) {
        self.step(State::begin_attempt);
    }
}
