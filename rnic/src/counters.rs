//! The port's counters. Each QP counts for itself, and adds that here a few times a second.

use std::{
    io, mem,
    ops::AddAssign,
    sync::{Arc, OnceLock, Weak},
    time::Instant,
};

use crate::{
    lock_order,
    os::clock,
    progress::{
        policy::LIVENESS_PERIOD, poll_set::Token, watch::Watch, worker::Handler, workers::Workers,
    },
    registry::Registry,
    stats::Traffic,
    sync::{Mutex, MutexGuard},
};

/// What has passed the port.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Counts {
    /// What has left.
    pub sent: Traffic,
    /// What has been placed.
    pub received: Traffic,
    /// The datagrams that were malformed, or not for their QP.
    pub invalid: u64,
    /// Those that found no receive.
    pub unreceived: u64,
}

impl Counts {
    fn fields(&mut self) -> [&mut u64; 6] {
        let Self { sent, received, invalid, unreceived } = self;
        [
            &mut sent.bytes,
            &mut sent.messages,
            &mut received.bytes,
            &mut received.messages,
            invalid,
            unreceived,
        ]
    }

    /// Becomes `now`, and returns what has been added.
    pub(crate) fn advance_to(&mut self, mut now: Self) -> Self {
        for (old, new) in self.fields().into_iter().zip(now.fields()) {
            *new = new.saturating_sub(mem::replace(old, *new));
        }
        now
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, mut other: Self) {
        self.fields().into_iter().zip(other.fields()).for_each(|(sum, more)| *sum += *more);
    }
}

pub(crate) struct Counters {
    /// Without one, nothing is counted.
    pub(crate) observer: OnceLock<fn(&Counts) -> bool>,
    state: Mutex<lock_order::Counters, State>,
    workers: Arc<Workers>,
    registry: Arc<Registry>,
    itself: Weak<Self>,
}

#[derive(Default)]
pub(crate) struct State {
    unreported: Counts,
    alarm: Option<Watch>,
}

impl Counters {
    pub(crate) fn new(workers: Arc<Workers>, registry: Arc<Registry>) -> Arc<Self> {
        Arc::new_cyclic(|itself| {
            let (observer, state) = Default::default();
            Self { observer, state, workers, registry, itself: itself.clone() }
        })
    }

    /// Comes before any traffic, so that an exit reports it. A forked child starts from nothing.
    pub(crate) fn prepare(&self) -> io::Result<()> {
        if self.observer.get().is_some() {
            let state = &mut *self.state.lock();
            if state.alarm.as_ref().is_none_or(|alarm| !alarm.worker().is_ours()) {
                let alarm = Some(Watch::new(self.workers.get()?, self.itself.clone(), None));
                *state = State { unreported: Counts::default(), alarm };
            }
        }
        Ok(())
    }

    pub(crate) fn add(&self, counts: Counts) {
        if counts != Counts::default()
            && let State { unreported, alarm: Some(alarm) } = &mut *self.state.lock()
        {
            *unreported += counts;
            alarm.wake_by(clock::now() + LIVENESS_PERIOD);
        }
    }

    /// Has the observer told of all traffic up to this moment.
    pub(crate) fn flush(&self) {
        self.registry.objects().for_each(|object| object.count());
        self.report();
    }

    fn report(&self) {
        let mut state = self.state.lock();
        let Some(alarm) = state.alarm.as_mut().filter(|it| it.worker().is_ours()) else { return };
        alarm.clear_deadline();
        let counts = mem::take(&mut state.unreported);
        drop(state);
        if counts != Counts::default() && self.observer.get().is_some_and(|take| !take(&counts)) {
            self.add(counts);
        }
    }

    /// Keeps every other thread away.
    pub(crate) fn freeze(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl Handler for Counters {
    fn timed_out(&self, _: Token, _: Instant) {
        self.report();
    }

    fn exiting(&self) {
        self.flush();
    }
}
