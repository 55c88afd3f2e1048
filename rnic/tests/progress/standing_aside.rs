//! STAND ASIDE, BACK OFF and SPIN: who reads what arrives.

use std::time::Duration;

use crate::{
    Pair,
    host::*,
    os::clock,
    progress::policy::{DENSE_GAP, FIRST_CHECK, LONGEST_BACKOFF, LONGEST_CHECK},
    queue::cq::Wake,
};

const TICK: Duration = Duration::from_micros(10);

impl Pair {
    /// Whether the worker reads a Write that arrives now.
    fn worker_reads(&self) -> bool {
        self.peer_writes();
        self.host.serve();
        !self.has_unread()
    }

    /// Lets `time` pass, with a poll after each `gap`.
    fn poll_for(&self, time: Duration, gap: Duration) {
        for _ in 0..time.div_duration_f32(gap) as u32 {
            poll(&self.cq);
            self.host.pass(gap);
        }
    }

    /// Lets time pass without a call, until the worker has read what waits. Returns how long.
    fn wait_for_worker(&self) -> Duration {
        let started = clock::now();
        self.host.serve();
        while self.has_unread() {
            assert!(clock::now() - started <= 2 * LONGEST_CHECK, "the worker has not returned");
            self.host.pass(TICK);
            self.host.serve();
        }
        clock::now() - started
    }
}

#[test]
fn the_worker_stands_aside_only_while_polling_is_dense() {
    let pair = Pair::new();
    pair.poll_for(20 * LONGEST_CHECK, DENSE_GAP);
    assert!(!pair.worker_reads());
    pair.poll_for(2 * LONGEST_CHECK, 2 * DENSE_GAP);
    for _ in 0..100 {
        pair.poll_for(2 * DENSE_GAP, 2 * DENSE_GAP);
        assert!(pair.worker_reads());
    }
}

#[test]
fn the_worker_returns_at_once_when_the_cq_is_armed_and_stays() {
    let pair = Pair::new();
    pair.poll_for(FIRST_CHECK, TICK);
    pair.cq.arm(Wake::Any);
    assert!(pair.worker_reads());
    pair.poll_for(FIRST_CHECK, TICK);
    assert!(pair.worker_reads());
}

/// The program polls in runs, and sleeps in between. Writes arrive at any moment.
#[test]
fn at_no_rate_of_polling_do_most_requests_wait() {
    let gaps = [10, 50, 60, 200, 1000, 5000].map(Duration::from_micros);
    for (gap, polls_per_run) in gaps.into_iter().flat_map(|gap| [(gap, 1), (gap, 20)]) {
        let (pair, mut random) = (Pair::new(), fastrand::Rng::with_seed(1));
        pair.poll_for(4 * LONGEST_CHECK, TICK);
        let (mut next_poll, mut arrival, mut waits) = (clock::now(), None, Vec::new());
        while waits.len() < 1000 {
            if arrival.is_none() && random.u8(..30) == 0 {
                pair.peer_writes();
                arrival = Some(clock::now());
            }
            if clock::now() >= next_poll {
                (0..polls_per_run).for_each(|_| _ = poll(&pair.cq));
                next_poll = clock::now() + gap;
            }
            pair.host.serve();
            waits.extend(arrival.take_if(|_| !pair.has_unread()).map(|at| clock::now() - at));
            pair.host.pass(TICK);
        }
        waits.sort();
        let slow = waits[waits.len() * 9 / 10];
        assert!(slow <= DENSE_GAP, "{polls_per_run} polls each {gap:?}: a tenth wait {slow:?}");
    }
}

#[test]
fn the_worker_backs_off_from_a_program_that_leaves_input_waiting_and_forgives_it() {
    let (pair, started, mut stalls) = (Pair::new(), clock::now(), 0);
    while clock::now() - started < LONGEST_BACKOFF {
        poll_densely(&pair.cq);
        poll(&pair.cq);
        pair.peer_writes();
        stalls += u32::from(!pair.wait_for_worker().is_zero());
        pair.host.pass(FIRST_CHECK);
    }
    assert_eq!(stalls, 5);
    pair.host.pass(LONGEST_BACKOFF);
    pair.poll_for(FIRST_CHECK, TICK);
    assert!(!pair.worker_reads());
}

/// Like `ib_write_lat`: post, take the completion, and watch memory. Returns whether that poll has
/// read the peer's Write.
fn poll_reads_the_write(pair: &Pair, polls_afterwards: bool) -> bool {
    pair.host.pass(TICK);
    post(&pair.qp, SEND, &[], true);
    post_receive(&pair.peer);
    pair.peer_writes();
    assert!(poll(&pair.cq).is_some());
    let has_read = !pair.has_unread();
    if polls_afterwards {
        poll(&pair.cq);
    }
    pair.wait_for_worker();
    has_read
}

#[test]
fn a_poll_spins_for_the_write_only_of_a_program_that_watches_memory() {
    let spins = |pair: &Pair, polls| (0..100).filter(|_| poll_reads_the_write(pair, polls)).count();
    assert_eq!(spins(&Pair::new(), false), 100 - 9);
    assert_eq!(spins(&Pair::new(), true), 0);
    let sleeper = Pair::new();
    sleeper.cq.arm(Wake::Any);
    assert_eq!(spins(&sleeper, false), 0);
}
