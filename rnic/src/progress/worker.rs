//! The worker: the thread that serves connections, listeners and deadlines while no call does.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use crate::{
    lock_order, log,
    os::{self, clock, process::Generation},
    progress::{
        exit::{self, Exit},
        policy::{EVENTS_PER_WAKE_UP, SPIN_LOOKS, TIME_SLICE},
        poll_set::{PollSet, Ready, Sleep, Token},
        spin::Spin,
        timers::Timers,
    },
    sync::{Mutex, MutexGuard},
};

const TIMER: Token = Token(0);

/// When a connection that has been served will be ready again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    /// It has sent an answer, and its peer may have the next request at hand.
    Soon,
    Unknown,
}

/// Something that the worker serves, with no lock held. A call may find nothing to do.
pub(crate) trait Handler: Send + Sync {
    /// The descriptor of a watch may be ready.
    fn ready(&self, _token: Token, _ready: Ready) -> Next {
        Next::Unknown
    }

    /// The deadline of a watch has passed. This has to clear it.
    fn timed_out(&self, token: Token, now: Instant);

    /// The watch is expendable, and has to make room.
    fn evict(&self) {}

    /// The process is exiting.
    fn exiting(&self) {}
}

/// A device's worker, which starts when it is first needed, and anew in the child of a fork.
#[derive(Debug)]
pub(crate) struct Workers {
    current: Mutex<lock_order::Workers, Option<Arc<Worker>>>,
    /// Called when one has started.
    on_start: fn(),
    /// The longest linger of any connection, in milliseconds.
    longest_linger: AtomicU64,
}

impl Workers {
    pub(crate) fn new(on_start: fn()) -> Self {
        Self { current: Mutex::new(None), on_start, longest_linger: AtomicU64::new(0) }
    }

    pub(crate) fn get(&self) -> io::Result<Arc<Worker>> {
        let mut current = self.current.lock();
        if let Some(worker) = current.as_ref().filter(|worker| worker.is_ours()) {
            return Ok(worker.clone());
        }
        let worker = Arc::new(Worker::new()?);
        let runner = worker.clone();
        os::thread::spawn("iwarp", move || runner.run())?;
        (self.on_start)();
        Ok(current.insert(worker).clone())
    }

    /// Keeps any other thread from starting one.
    pub(crate) fn freeze(&self) -> MutexGuard<'_, Option<Arc<Worker>>> {
        self.current.lock()
    }

    /// Has the worker end every connection, and returns whether it has. A signal handler may call
    /// this, whatever it has interrupted.
    pub(crate) fn wind_down(&self) -> bool {
        let Some(current) = self.current.lock_within(exit::STUCK).map(|it| it.clone()) else {
            return false;
        };
        current.filter(|worker| worker.is_ours()).is_none_or(|worker| {
            worker.exit.begin();
            worker.exit.wait(|| worker.timers.timer.set(Some(clock::now())))
        })
    }

    pub(crate) fn allow_for_linger(&self, linger: Duration) {
        let millis = linger.as_millis().try_into().unwrap_or(u64::MAX);
        self.longest_linger.fetch_max(millis, Ordering::Relaxed);
    }

    pub(crate) fn longest_linger(&self) -> Duration {
        Duration::from_millis(self.longest_linger.load(Ordering::Relaxed))
    }
}

#[derive(Debug)]
pub(crate) struct Worker {
    pub(super) poll_set: PollSet,
    pub(super) timers: Timers,
    pub(super) watches: Mutex<lock_order::Watches, Watches>,
    /// The responders that await their RTR, and how many they are.
    pub(super) awaiting_rtr: (PollSet, AtomicUsize),
    pub(super) exit: Exit,
    generation: Generation,
}

#[derive(Debug, Default)]
pub(super) struct Watches {
    pub(super) handlers: HashMap<Token, Weak<dyn Handler>>,
    /// The watches that may be evicted, the oldest first.
    pub(super) expendable: BTreeSet<Token>,
    /// No token is ever reused, and later ones are greater.
    pub(super) last_token: u64,
}

impl Worker {
    fn new() -> io::Result<Self> {
        let (poll_set, timers) = (PollSet::new()?, Timers::new()?);
        poll_set.update(&timers.timer, TIMER, Ready::empty(), Ready::INPUT)?;
        Ok(Self {
            poll_set,
            timers,
            watches: Mutex::default(),
            awaiting_rtr: (PollSet::new()?, AtomicUsize::new(0)),
            exit: Exit::default(),
            generation: Generation::current(),
        })
    }

    /// The worker that a child has inherited has no thread, and its locks may be held for ever.
    pub(crate) fn is_ours(&self) -> bool {
        self.generation.is_current()
    }

    pub(crate) fn is_exiting(&self) -> bool {
        self.exit.has_begun()
    }

    fn run(&self) {
        // A real-time thread would keep the application off its core, and never notice.
        let (mut spin, may_spin) = (Spin::default(), os::thread::can_be_preempted());
        loop {
            match self.serve(Sleep::Yes) {
                Ok(Next::Soon) if may_spin => spin.add_credit(),
                Ok(_) => continue,
                Err(error) => return tracing::error!("the worker thread cannot wait: {error}"),
            }
            while spin.pays() && self.spin_for_request(&mut spin) {}
        }
    }

    /// Returns whether a peer's next request has come in time.
    fn spin_for_request(&self, spin: &mut Spin) -> bool {
        let (started, preemptions) = (clock::now(), os::thread::preemptions());
        let has_come = (0..SPIN_LOOKS).any(|_| matches!(self.serve(Sleep::No), Ok(Next::Soon)));
        if clock::now() - started > TIME_SLICE && os::thread::preemptions() != preemptions {
            spin.was_preempted();
            return false;
        }
        spin.finished(has_come);
        has_come
    }

    /// Gives one turn to whatever is ready.
    pub(crate) fn serve(&self, sleep: Sleep) -> io::Result<Next> {
        let mut next = Next::Unknown;
        for (token, ready) in self.poll_set.wait::<EVENTS_PER_WAKE_UP>(sleep)? {
            match token {
                TIMER => self.run_timers(),
                _ => self.call(token, |handler| {
                    if handler.ready(token, ready) == Next::Soon {
                        next = Next::Soon;
                    }
                }),
            }
        }
        if self.is_exiting() {
            self.serve_exit();
        }
        Ok(next)
    }

    pub(crate) fn run_timers(&self) {
        let now = clock::now();
        while let Some(token) = self.timers.pop_due(now) {
            self.call(token, |handler| handler.timed_out(token, now));
        }
    }

    #[cfg(test)]
    #[allow(dead_code, reason = "`tests/rig` uses it")]
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// Gives a turn to each responder whose RTR may have arrived. Only the worker's thread calls
    /// this.
    pub(crate) fn serve_awaiting_rtr(&self) {
        let (poll_set, count) = &self.awaiting_rtr;
        for _ in 0..count.load(Ordering::SeqCst).div_ceil(EVENTS_PER_WAKE_UP) {
            let ready = poll_set.wait::<EVENTS_PER_WAKE_UP>(Sleep::No).unwrap_or_default();
            if ready.is_empty() {
                return;
            }
            for (token, _) in ready {
                self.call(token, |handler| _ = handler.ready(token, Ready::INPUT));
            }
        }
    }

    /// Evicts the oldest expendable watch, and returns whether there was one.
    pub(crate) fn make_room(&self) -> bool {
        let oldest = self.watches.lock().expendable.pop_first();
        oldest.map(|token| self.call(token, |handler| handler.evict())).is_some()
    }

    fn call(&self, token: Token, call: impl FnOnce(&dyn Handler)) {
        let handler = self.watches.lock().handlers.get(&token).and_then(Weak::upgrade);
        if let Some(handler) = handler
            && panic::catch_unwind(AssertUnwindSafe(|| call(&*handler))).is_err()
        {
            tracing::error!("the worker thread panicked while serving a connection");
        }
    }

    fn serve_exit(&self) {
        self.exit.step();
        if !self.exit.is_announced.swap(true, Ordering::SeqCst) {
            let tokens: Vec<_> = self.watches.lock().handlers.keys().copied().collect();
            for token in tokens {
                self.call(token, |handler| handler.exiting());
                self.exit.step();
            }
            log::print_counts();
        }
        if self.exit.delayed_by.load(Ordering::Relaxed) == 0 {
            self.exit.finish();
        } else {
            self.timers.reschedule(TIMER, None, Some(clock::now() + exit::PERIOD));
        }
    }
}
