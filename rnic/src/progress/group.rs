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
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use crate::{
    lock_order,
    os::{clock, process::Generation},
    progress::{
        policy::{LEAD_IDLE, LEAD_LAPSE, LEAD_LOOKS},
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
    leadership: Mutex<lock_order::Leaf, Leadership>,
    generation: Generation,
}

#[derive(Default)]
struct Leadership {
    /// The number of the latest lead.
    turn: u64,
    /// When that was taken or last looked, until it is dropped.
    last_look: Option<Instant>,
    /// Since when there has been neither input nor a new waiter.
    idle_since: Option<Instant>,
    /// The record of whether leading pays.
    spin: Spin,
}

impl Leadership {
    /// A lead lapses, since the future that holds it may never be polled again.
    fn is_taken(&self, now: Instant) -> bool {
        self.last_look.is_some_and(|look| now.saturating_duration_since(look) < LEAD_LAPSE)
    }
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
            let (leadership, generation) = (Mutex::default(), Generation::current());
            Arc::new(Group { poller: Arc::new(poller), leadership, generation })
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

    /// Gives a turn to the connections that may have something to do, for a caller that will not
    /// wait. Returns whether any had input.
    #[inline]
    pub fn poll(&self) -> bool {
        self.0.poller.poll(|| false).has_received
    }

    /// Begins a wait. Without a lead the caller may sleep at once.
    pub fn lead(&self) -> Option<Lead> {
        let (mut leadership, now) = (self.0.leadership.lock(), clock::now());
        leadership.idle_since = None;
        if leadership.is_taken(now) {
            // The leader is away for the turns of the others, which is no sign of a lull.
            self.0.poller.excuse_gap();
            return None;
        }
        if leadership.spin.pays() {
            (leadership.turn, leadership.last_look) = (leadership.turn + 1, Some(now));
            return Some(Lead { group: self.clone(), turn: leadership.turn });
        }
        leadership.spin.add_credit();
        drop(leadership);
        self.0.poller.hand_back();
        None
    }

    /// Has the worker take over unless somebody leads, for a caller that is about to sleep.
    pub fn leave_to_worker(&self) {
        if !self.0.leadership.lock().is_taken(clock::now()) {
            self.0.poller.hand_back();
        }
    }
}

impl PartialEq for PollGroup {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for PollGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PollGroup").finish_non_exhaustive()
    }
}

/// The turn of one waiter to poll for its group. If it stops unannounced, the worker's check notices.
#[derive(Debug)]
pub struct Lead {
    group: PollGroup,
    turn: u64,
}

/// What a [look](Lead::look) has come to.
#[derive(Debug)]
pub enum Look<T> {
    /// What the waiter waits for.
    Found(T),
    /// Others should run, and then it should look again.
    Again,
    /// The worker or another waiter has taken over, and it may sleep.
    Over,
}

impl Lead {
    /// Polls briefly, until `check` finds something or there is input for other waiters to act on.
    pub fn look<T>(&self, mut check: impl FnMut() -> Option<T>) -> Look<T> {
        let mut found = None;
        let has_paid = (0..LEAD_LOOKS).any(|_| {
            let has_received = self.group.poll();
            found = check();
            has_received || found.is_some()
        });
        let (mut leadership, now) = (self.group.0.leadership.lock(), clock::now());
        if has_paid {
            leadership.spin.finished(true);
            leadership.idle_since = None;
        }
        if found.is_some() || leadership.turn != self.turn {
            return found.map_or(Look::Over, Look::Found);
        }
        if now - *leadership.idle_since.get_or_insert(now) < LEAD_IDLE {
            leadership.last_look = Some(now);
            return Look::Again;
        }
        leadership.spin.finished(false);
        leadership.last_look = None;
        drop(leadership);
        self.group.0.poller.hand_back();
        Look::Over
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        let mut leadership = self.group.0.leadership.lock();
        if leadership.turn == self.turn {
            leadership.last_look = None;
        }
    }
}
