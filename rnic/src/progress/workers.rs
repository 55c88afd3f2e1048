//! A device's workers. Each starts when it is first needed, and anew in the child of a fork.
//!
//! The first runs all listeners, and sets up all connections, which keeps their events in order. An
//! established connection moves to the one that its receive CQ's completion vector chooses.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    time::Duration,
};

use crate::{
    limits, lock_order,
    os::{self, clock},
    progress::{exit, worker::Worker},
    sync::{Mutex, MutexGuard},
};

type Started = [Option<Arc<Worker>>; limits::WORKERS];

#[derive(Debug)]
pub(crate) struct Workers {
    started: Mutex<lock_order::Workers, Started>,
    count: AtomicUsize,
    /// Called when one has started.
    on_start: fn(),
    /// The longest linger of any connection, in milliseconds.
    longest_linger: AtomicU64,
}

impl Workers {
    pub(crate) fn new(on_start: fn()) -> Self {
        let started = Mutex::new([const { None }; limits::WORKERS]);
        Self { started, count: 1.into(), on_start, longest_linger: 0.into() }
    }

    /// Lets there be up to `count`, from 1 to the limit.
    pub(crate) fn set_count(&self, count: usize) {
        self.count.store(count, Ordering::Relaxed);
    }

    pub(crate) fn count(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }

    /// The first.
    pub(crate) fn get(&self) -> io::Result<Arc<Worker>> {
        self.for_vector(0)
    }

    pub(crate) fn for_vector(&self, vector: u32) -> io::Result<Arc<Worker>> {
        let index = vector as usize % self.count();
        let slot = &mut self.started.lock()[index];
        if let Some(worker) = slot.as_ref().filter(|worker| worker.is_ours()) {
            return Ok(worker.clone());
        }
        let worker = Arc::new(Worker::new()?);
        let name = if index == 0 { "iwarp".into() } else { format!("iwarp-{index}") };
        let runner = worker.clone();
        os::thread::spawn(&name, move || runner.run())?;
        (self.on_start)();
        Ok(slot.insert(worker).clone())
    }

    /// Keeps any other thread from starting one.
    pub(crate) fn freeze(&self) -> MutexGuard<'_, Started> {
        self.started.lock()
    }

    /// Has them end every connection, and returns whether they have. A signal handler may call this,
    /// whatever it has interrupted.
    pub(crate) fn wind_down(&self) -> bool {
        // Once the first has finished, no connection moves to another.
        [0..1, 1..limits::WORKERS].into_iter().all(|group| {
            let Some(started) = self.started.lock_within(exit::STUCK).map(|it| it.clone()) else {
                return false;
            };
            let mut ours = started[group].iter().flatten().filter(|worker| worker.is_ours());
            let wake = |worker: &Worker| worker.timers.timer.set(Some(clock::now()));
            for worker in ours.clone() {
                worker.exit.begin();
                wake(worker);
            }
            ours.all(|worker| worker.exit.wait(|| wake(worker)))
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
