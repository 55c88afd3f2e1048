//! Connections that nobody polls, because threads or tasks wait for them instead.
//!
//! Their CQs announce every completion, so a waiter never depends on another. But a wake-up through
//! the worker costs more than a round trip. So one waiter at a time leads: for as long as that
//! pays, it polls for all the connections of its group.

use std::{
    cell::RefCell,
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Instant,
};

use crate::{
    lock_order,
    os::{clock, process::Generation},
    progress::{
        policy::{GROUP_CHECK, LEAD_IDLE, LEAD_LOOKS, LONGEST_LEAD},
        poller::Poller,
        spin::Spin,
        workers::Workers,
    },
    sync::Mutex,
};

/// CQs that one poll serves. Clones are the same group.
#[derive(Clone)]
pub struct PollGroup(Arc<Group>);

struct Group {
    poller: Arc<Poller>,
    is_led: AtomicBool,
    generation: Generation,
}

impl PollGroup {
    /// One of the calling thread's, which has a group for each worker. The workers take turns.
    pub(crate) fn of_this_thread(workers: &Arc<Workers>) -> Self {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static GROUPS: RefCell<Vec<Weak<Group>>> = const { RefCell::new(Vec::new()) };
        }
        let vector = TURN.fetch_add(1, Ordering::Relaxed) % workers.count();
        let create = || {
            let poller = Poller::new(workers.clone(), vector as u32).checked_every(GROUP_CHECK);
            let (is_led, generation) = (false.into(), Generation::current());
            Arc::new(Group { poller: Arc::new(poller), is_led, generation })
        };
        let known = GROUPS.try_with(|groups| {
            let groups = &mut *groups.borrow_mut();
            groups.resize_with(groups.len().max(vector + 1), Weak::new);
            let group = groups[vector].upgrade().filter(|group| group.generation.is_current());
            let group = group.unwrap_or_else(create);
            groups[vector] = Arc::downgrade(&group);
            group
        });
        Self(known.unwrap_or_else(|_| create()))
    }

    pub(crate) fn poller(&self) -> &Arc<Poller> {
        &self.0.poller
    }
}

impl fmt::Debug for PollGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PollGroup").finish_non_exhaustive()
    }
}

/// One connection's place in a group, and its record of whether leading pays.
#[derive(Debug)]
pub struct Waiter {
    group: PollGroup,
    spin: Mutex<lock_order::Leaf, Spin>,
}

impl Waiter {
    /// One without a record, which at first sleeps.
    pub fn new(group: PollGroup) -> Self {
        Self { group, spin: Mutex::default() }
    }

    /// Begins a wait. Without a lead the caller may sleep at once.
    pub fn begin(&self) -> Option<Lead<'_>> {
        let Group { poller, is_led, .. } = &*self.group.0;
        let mut spin = self.spin.lock();
        if spin.pays() && !is_led.swap(true, Ordering::Acquire) {
            let now = clock::now();
            return Some(Lead { waiter: self, began: now, last_input: now });
        }
        spin.add_credit();
        drop(spin);
        if !is_led.load(Ordering::Relaxed) {
            poller.hand_back();
        }
        None
    }
}

/// The turn of one waiter to poll for its group. If it stops unannounced, the worker's check notices.
#[derive(Debug)]
pub struct Lead<'a> {
    waiter: &'a Waiter,
    began: Instant,
    last_input: Instant,
}

impl Lead<'_> {
    /// Polls briefly, until `check` finds something or there is input for other waiters to act on.
    pub fn look<T>(&mut self, mut check: impl FnMut() -> Option<T>) -> Option<T> {
        for _ in 0..LEAD_LOOKS {
            let has_received = self.waiter.group.poller().poll(|| false).has_received;
            if let Some(found) = check() {
                self.waiter.spin.lock().finished(true);
                return Some(found);
            }
            if has_received {
                self.last_input = clock::now();
                break;
            }
        }
        None
    }

    /// Whether to look again. If not, the worker has taken over, and the caller may sleep.
    pub fn goes_on(&self) -> bool {
        let now = clock::now();
        let goes_on = now - self.last_input < LEAD_IDLE && now - self.began < LONGEST_LEAD;
        if !goes_on {
            self.waiter.spin.lock().finished(false);
            self.waiter.group.poller().hand_back();
        }
        goes_on
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        self.waiter.group.0.is_led.store(false, Ordering::Release);
    }
}
