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
        policy::{LEAD_IDLE, LEAD_LOOKS},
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
    /// Whether another waiter has begun to wait since the leader last looked.
    has_newcomer: AtomicBool,
    /// The record of whether leading pays.
    spin: Mutex<lock_order::Leaf, Spin>,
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
            let poller = Poller::new(workers.clone(), vector as u32).for_group();
            let (is_led, generation) = (false.into(), Generation::current());
            Arc::new(Group {
                poller: Arc::new(poller),
                is_led,
                has_newcomer: false.into(),
                spin: Mutex::default(),
                generation,
            })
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

    /// Begins a wait. Without a lead the caller may sleep at once.
    pub fn lead(&self) -> Option<Lead<'_>> {
        let group = &*self.0;
        if group.is_led.load(Ordering::Relaxed) {
            // The leader is away for the turns of the others, which is no sign of a lull.
            group.has_newcomer.store(true, Ordering::Relaxed);
            group.poller.excuse_gap();
            return None;
        }
        let mut spin = group.spin.lock();
        if spin.pays() {
            let is_ours = !group.is_led.swap(true, Ordering::Acquire);
            return is_ours.then(|| Lead { group, idle_since: None });
        }
        spin.add_credit();
        drop(spin);
        group.poller.hand_back();
        None
    }
}

impl fmt::Debug for PollGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PollGroup").finish_non_exhaustive()
    }
}

/// The turn of one waiter to poll for its group. If it stops unannounced, the worker's check notices.
pub struct Lead<'a> {
    group: &'a Group,
    /// Since when no connection has had input.
    idle_since: Option<Instant>,
}

impl Lead<'_> {
    /// Polls briefly, until `check` finds something or there is input for other waiters to act on.
    pub fn look<T>(&mut self, mut check: impl FnMut() -> Option<T>) -> Option<T> {
        if self.group.has_newcomer.swap(false, Ordering::Relaxed) {
            self.idle_since = None;
        }
        for _ in 0..LEAD_LOOKS {
            let has_received = self.group.poller.poll(|| false).has_received;
            let found = check();
            if has_received || found.is_some() {
                self.group.spin.lock().finished(true);
                self.idle_since = None;
                return found;
            }
        }
        self.idle_since.get_or_insert_with(clock::now);
        None
    }

    /// Whether to look again. If not, the worker has taken over, and the caller may sleep.
    pub fn goes_on(&self) -> bool {
        let goes_on = self.idle_since.is_none_or(|since| clock::now() - since < LEAD_IDLE);
        if !goes_on {
            self.group.spin.lock().finished(false);
            self.group.poller.hand_back();
        }
        goes_on
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        self.group.is_led.store(false, Ordering::Release);
    }
}

impl fmt::Debug for Lead<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lead").finish_non_exhaustive()
    }
}
