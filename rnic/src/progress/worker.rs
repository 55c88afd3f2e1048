//! The worker: the thread that serves connections, listeners and deadlines while no call does.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    panic::{self, AssertUnwindSafe},
    sync::{
        Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use arrayvec::ArrayVec;

use crate::{
    carrier::Carrier,
    lock_order, log,
    os::{self, clock, process::Generation},
    progress::{
        exit::{self, Exit},
        occupancy::Occupancy,
        policy::{EVENTS_PER_WAKE_UP, RING_LOOKS, SPIN_LOOKS, SPUN_ON, TIME_SLICE},
        poll_set::{PollSet, Ready, Sleep, Token},
        spin::Spin,
        timers::Timers,
    },
    sync::Mutex,
};

const TIMER: Token = Token(0);

/// The connections whose rings a spinning worker looks at.
type SpunOn = ArrayVec<(Token, Weak<Carrier>), SPUN_ON>;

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

    /// Says whether the worker keeps looking at its rings, if it has any. Returns their carrier.
    fn set_spun_on(&self, _spins: bool) -> Option<Weak<Carrier>> {
        None
    }

    /// The deadline of a watch has passed. This has to clear it.
    fn timed_out(&self, token: Token, now: Instant);

    /// The watch is expendable, and has to make room.
    fn evict(&self) {}

    /// The process is exiting.
    fn exiting(&self) {}
}

#[derive(Debug)]
pub(crate) struct Worker {
    pub(super) poll_set: PollSet,
    pub(super) timers: Timers,
    pub(super) watches: Mutex<lock_order::Watches, Watches>,
    /// The responders that await their RTR, and how many they are.
    pub(super) awaiting_rtr: (PollSet, AtomicUsize),
    pub(super) exit: Exit,
    pub(super) occupancy: Occupancy,
    generation: Generation,
}

#[derive(Debug, Default)]
pub(super) struct Watches {
    pub(super) handlers: HashMap<Token, Weak<dyn Handler>>,
    /// The watches that may be evicted, the oldest first.
    pub(super) expendable: BTreeSet<Token>,
}

impl Worker {
    pub(super) fn new() -> io::Result<Self> {
        let (poll_set, timers) = (PollSet::new()?, Timers::new()?);
        poll_set.update(&timers.timer, TIMER, Ready::empty(), Ready::INPUT)?;
        Ok(Self {
            poll_set,
            timers,
            watches: Mutex::default(),
            awaiting_rtr: (PollSet::new()?, AtomicUsize::new(0)),
            exit: Exit::default(),
            occupancy: Occupancy::default(),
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

    pub(super) fn run(&self) {
        // A real-time thread would keep the application off its core, and never notice.
        let (mut spin, may_spin) = (Spin::default(), os::thread::can_be_preempted());
        let mut spun_on = SpunOn::new();
        loop {
            match self.serve_or_sleep() {
                Ok(Some(token)) if may_spin => {
                    spin.add_credit();
                    if spin.pays() {
                        self.spin_on(token, &mut spun_on);
                    }
                }
                Ok(_) => continue,
                Err(error) => return tracing::error!("the worker thread cannot wait: {error}"),
            }
            while spin.pays() && self.spin_for_request(&mut spin, &mut spun_on) {}
            spun_on.drain(..).for_each(|(token, _)| self.stop_spinning_on(token));
        }
    }

    fn serve_or_sleep(&self) -> io::Result<Option<Token>> {
        // While a poller gives way, it is worth asking first whether there is more to do.
        let mut ready = match self.occupancy.is_awaited() {
            true => self.poll_set.wait(Sleep::No)?,
            false => ArrayVec::new(),
        };
        if ready.is_empty() {
            self.occupancy.end();
            ready = self.poll_set.wait(Sleep::Yes)?;
            self.occupancy.begin();
        }
        Ok(self.give_turns(ready))
    }

    /// Returns whether a peer's next request has come in time.
    fn spin_for_request(&self, spin: &mut Spin, spun_on: &mut SpunOn) -> bool {
        let (started, preemptions) = (clock::now(), os::thread::preemptions());
        let has_come = (0..SPIN_LOOKS).any(|_| {
            let served = self.serve(Sleep::No).ok().flatten();
            served.inspect(|token| self.spin_on(*token, spun_on)).is_some() | self.scan(spun_on)
        });
        if clock::now() - started > TIME_SLICE && os::thread::preemptions() != preemptions {
            spin.was_preempted();
            return false;
        }
        spin.finished(has_come);
        has_come
    }

    /// Takes on looking at a connection's rings, if it has any. The oldest makes way.
    fn spin_on(&self, token: Token, spun_on: &mut SpunOn) {
        if spun_on.iter().all(|(known, _)| *known != token) {
            self.call(token, |handler| {
                let Some(carrier) = handler.set_spun_on(true) else { return };
                if spun_on.is_full() {
                    self.stop_spinning_on(spun_on.remove(0).0);
                }
                spun_on.push((token, carrier));
            });
        }
    }

    fn stop_spinning_on(&self, token: Token) {
        self.call(token, |handler| _ = handler.set_spun_on(false));
    }

    /// Gives a turn to those whose rings become ready, and returns whether one will be again soon.
    fn scan(&self, spun_on: &SpunOn) -> bool {
        let mut goes_on = false;
        for (token, carrier) in spun_on.iter().filter_map(|it| Some((it.0, it.1.upgrade()?))) {
            let is_ready = |_| carrier.rings().is_some_and(|rings| rings.is_ready());
            if (0..RING_LOOKS.div_ceil(spun_on.len() as u32)).any(is_ready) {
                self.call(token, |it| goes_on |= it.ready(token, Ready::empty()) == Next::Soon);
            }
        }
        goes_on
    }

    /// Gives one turn to whatever is ready. Returns one that will be again soon, if any will.
    pub(crate) fn serve(&self, sleep: Sleep) -> io::Result<Option<Token>> {
        Ok(self.give_turns(self.poll_set.wait(sleep)?))
    }

    fn give_turns(&self, ready: ArrayVec<(Token, Ready), EVENTS_PER_WAKE_UP>) -> Option<Token> {
        let mut next = None;
        for (token, ready) in ready {
            match token {
                TIMER => self.run_timers(),
                _ => self.call(token, |handler| {
                    if handler.ready(token, ready) == Next::Soon {
                        next = Some(token);
                    }
                }),
            }
        }
        if self.is_exiting() {
            self.serve_exit();
        }
        next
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
