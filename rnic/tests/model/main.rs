//! Checks with loom that no wake-up is lost, and that no connection is left parked.
//!
//! This is a second crate root for the real completion queue, poll set and lease, and for the
//! `iwarp` crate's sleepers. What they import from `crate` is replaced by [`stand_ins`].

mod connection;
mod stand_ins;

#[path = "../../src"]
#[allow(dead_code, reason = "the models use only a part")]
mod real {
    pub(crate) mod completion;
    pub(crate) mod completion_queue;
    pub(crate) mod error;
    pub(crate) mod fifo;
    pub(crate) mod progress;
}

#[path = "../../../verbs-shim/src/completion_queue/sleepers.rs"]
mod sleepers;

use std::{convert::Infallible, sync::Arc};

use iwarp_rnic::{Cause, Stag, limits, log};
use loom::thread;

use self::{
    connection::Connection,
    real::{
        completion::{Completion, Kind, Status},
        completion_queue::{CompletionQueue, Outlet, Wake},
        error::Error,
        fifo, progress,
    },
    sleepers::Sleepers,
    stand_ins::{engine, os, socket, sync},
};

/// Runs `model` in every order of events with up to this many preemptions. loom fails it if its
/// threads all sleep.
fn check(preemptions: usize, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(move || {
        model();
        engine::forget_timers();
    });
}

/// A completion queue, put together as the `iwarp` crate does it.
#[derive(Clone)]
struct Queue {
    completions: CompletionQueue<()>,
    sleepers: Arc<Sleepers>,
}

impl Queue {
    fn new() -> Self {
        let sleepers = Arc::new(Sleepers::default());
        let observer = sleepers.clone();
        let completions = CompletionQueue::new(8, move |_| observer.wake_all()).unwrap();
        Self { completions, sleepers }
    }

    fn push(&self, solicited: bool) {
        let completion = Completion::new((), Kind::Receive, Status::Success, 0);
        Outlet::new(self.completions.clone()).push(Completion { solicited, ..completion }, false);
    }

    fn poll(&self) -> Option<()> {
        (self.completions.poll(1, drop) == 1).then_some(())
    }

    fn arm(&self) {
        self.completions.arm(Wake::Any);
    }

    fn wait_for(&self, wake: Wake) {
        let arm = || {
            self.completions.arm(wake);
            Ok::<_, Infallible>(())
        };
        assert_eq!(self.sleepers.wait(None, arm, || self.poll()), Ok(Some(())));
    }

    /// Polls until that has earned a lease. The next poll parks.
    fn earn_lease(&self) {
        while !self.completions.poll_set().lease().is_held() {
            assert_eq!(self.poll(), None);
        }
    }

    fn spawn(&self, run: impl FnOnce(&Self) + 'static) -> thread::JoinHandle<()> {
        let queue = self.clone();
        thread::spawn(move || run(&queue))
    }
}

/// A connection whose send queue is leased, and whose messages complete into the other queue.
fn on_two_queues() -> (Queue, Queue, Arc<Connection>) {
    let (sends, receives) = (Queue::new(), Queue::new());
    let connection = Connection::new(&[&sends, &receives]);
    sends.earn_lease();
    (sends, receives, connection)
}

#[test]
fn two_waiters_each_get_a_completion() {
    check(2, || {
        let queue = Queue::new();
        let waiters = [(); 2].map(|()| queue.spawn(|queue| queue.wait_for(Wake::Any)));
        queue.push(false);
        queue.push(false);
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
        assert_eq!(queue.poll(), None);
    });
}

#[test]
fn a_solicited_completion_wakes_after_one_that_is_not() {
    check(4, || {
        let queue = Queue::new();
        let waiter = queue.spawn(|queue| (0..2).for_each(|_| queue.wait_for(Wake::Solicited)));
        queue.push(false);
        queue.push(true);
        waiter.join().unwrap();
    });
}

#[test]
fn arming_for_solicited_completions_does_not_starve_a_waiter_for_any() {
    check(3, || {
        let queue = Queue::new();
        let waiter = queue.spawn(|queue| queue.wait_for(Wake::Any));
        queue.completions.arm(Wake::Solicited);
        queue.push(false);
        waiter.join().unwrap();
    });
}

/// No timer runs, so only the recall can wake the waiter.
#[test]
fn a_waiter_gets_its_message_while_the_other_queue_is_polled() {
    check(2, || {
        let (sends, receives, connection) = on_two_queues();
        let poller = sends.spawn(|sends| assert_eq!(sends.poll(), None));
        let waiter = receives.spawn(|receives| receives.wait_for(Wake::Any));
        connection.deliver_a_message();
        poller.join().unwrap();
        waiter.join().unwrap();
    });
}

#[test]
fn arming_either_queue_takes_the_connection_from_a_poller() {
    fn race(sends: &Queue, armed: &Queue, connection: &Connection) {
        let poller = sends.spawn(|sends| (0..2).for_each(|_| assert_eq!(sends.poll(), None)));
        armed.arm();
        poller.join().unwrap();
        assert!(!connection.is_parked());
    }
    check(3, || {
        let (sends, _, connection) = on_two_queues();
        race(&sends, &sends, &connection);
    });
    check(3, || {
        let (sends, receives, connection) = on_two_queues();
        race(&sends, &receives, &connection);
    });
}

#[test]
fn a_lease_that_ends_during_a_poll_leaves_nothing_parked() {
    check(3, || {
        let (sends, _, connection) = on_two_queues();
        let poller = sends.spawn(|sends| assert_eq!(sends.poll(), None));
        engine::run_timers();
        engine::run_timers();
        poller.join().unwrap();
        while engine::run_timers() {}
        assert!(!connection.is_parked());
    });
}

#[test]
fn a_lease_that_begins_as_another_ends_leaves_nothing_parked() {
    check(2, || {
        let (sends, receives, connection) = on_two_queues();
        assert_eq!(sends.poll(), None);
        assert!(connection.is_parked());
        let poller = receives.spawn(|receives| {
            receives.earn_lease();
            assert_eq!(receives.poll(), None);
        });
        engine::run_timers();
        engine::run_timers();
        poller.join().unwrap();
        while engine::run_timers() {}
        assert!(!connection.is_parked());
    });
}

#[test]
fn arming_as_a_lease_ends_leaves_nothing_parked() {
    check(2, || {
        let (sends, receives, connection) = on_two_queues();
        engine::run_timers();
        let poller = sends.spawn(|sends| assert_eq!(sends.poll(), None));
        let armer = receives.spawn(Queue::arm);
        engine::run_timers();
        poller.join().unwrap();
        armer.join().unwrap();
        assert!(!connection.is_parked());
    });
}

/// Leaves a completion whose taker will give up the lease, on a queue whose connection is parked.
fn about_to_watch_memory() -> (Queue, Arc<Connection>) {
    let (sends, _, connection) = on_two_queues();
    assert_eq!(sends.poll(), None);
    assert!(connection.is_parked());
    sends.completions.poll_set().expect_write(connection::ID);
    sends.push(false);
    (sends, connection)
}

/// No timer runs, so only the poll can have recalled it.
#[test]
fn a_program_that_watches_memory_next_gets_its_message() {
    check(2, || {
        let (sends, connection) = about_to_watch_memory();
        let poller = sends.spawn(|sends| assert_eq!(sends.poll(), Some(())));
        connection.deliver_a_message();
        poller.join().unwrap();
    });
}

#[test]
fn a_poll_from_within_a_post_leaves_the_recall_to_the_timer() {
    check(2, || {
        let (sends, connection) = about_to_watch_memory();
        connection.while_posting(|| assert_eq!(sends.poll(), Some(())));
        assert!(engine::run_timers());
        assert!(!connection.is_parked());
    });
}
