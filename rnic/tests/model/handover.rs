//! A connection has one driver at a time, and is never left without one.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use loom::thread::JoinHandle;

use crate::{
    carrier::memory::Pipe,
    check,
    host::*,
    os::clock,
    progress::policy::{DENSE_POLLS, LONGEST_CHECK},
    queue::cq::Wake,
    spawn,
};

/// A QP with a receive posted, whose worker stands aside for its send CQ.
struct Setup {
    qp: Qp,
    peer: Qp,
    sends: Cq,
    receives: Cq,
    /// How often the receive CQ has woken its sleeper.
    wakes: Arc<AtomicUsize>,
    pipe: Pipe,
    host: Host,
    _peers_host: Host,
}

impl Setup {
    fn new() -> Arc<Self> {
        let (host, peers_host, [pipe, far_end]) = (Host::new(), Host::new(), Pipe::pair());
        let wakes = Arc::new(AtomicUsize::new(0));
        let counter = wakes.clone();
        let receives = host.cq(move |_| _ = counter.fetch_add(1, Ordering::Relaxed));
        let sends = host.cq(|_| {});
        let qp = host.connected_qp([&sends, &receives], &pipe);
        let peer = peers_host.connected_qp([&peers_host.cq(|_| {}); 2], &far_end);
        post_receive(&qp);
        poll_densely(&sends);
        Arc::new(Self { qp, peer, sends, receives, wakes, pipe, host, _peers_host: peers_host })
    }

    fn spawn(self: &Arc<Self>, run: fn(&Self)) -> JoinHandle<()> {
        let setup = self.clone();
        spawn(move || run(&setup))
    }

    fn poll_sends(&self) {
        assert!(poll(&self.sends).is_none());
    }

    /// Whether the worker reads a message that arrives now, with no timer running.
    fn worker_reads(&self) -> bool {
        post(&self.peer, SEND, &[], false);
        self.host.serve();
        self.pipe.unread() == 0
    }

    fn run_all_checks(&self) {
        (0..2).for_each(|_| self.host.pass(LONGEST_CHECK));
    }
}

#[test]
fn a_poll_parks_the_connection() {
    check(0, || {
        let setup = Setup::new();
        setup.poll_sends();
        assert!(!setup.worker_reads());
    });
}

#[test]
fn arming_either_cq_takes_the_connection_from_a_poller() {
    fn race(armed: fn(&Setup) -> &Cq) {
        let setup = Setup::new();
        let poller = setup.spawn(Setup::poll_sends);
        armed(&setup).arm(Wake::Any);
        poller.join().unwrap();
        assert!(setup.worker_reads());
    }
    check(3, || race(|setup| &setup.sends));
    check(3, || race(|setup| &setup.receives));
}

/// Whoever reads the message, it completes once, and a thread that has armed and then found
/// nothing is woken.
#[test]
fn a_sleeper_gets_its_message_while_the_other_cq_is_polled() {
    check(2, || {
        let setup = Setup::new();
        post(&setup.peer, SEND, &[], false);
        let others = [setup.spawn(Setup::poll_sends), setup.spawn(|setup| setup.host.serve())];
        setup.receives.arm(Wake::Any);
        let has_found = poll(&setup.receives).is_some();
        others.into_iter().for_each(|other| other.join().unwrap());
        setup.host.serve();
        assert!(has_found || setup.wakes.load(Ordering::Relaxed) == 1);
        assert_eq!(setup.receives.is_empty(), has_found);
        assert_eq!(setup.qp.stage(), iwarp_cm::Stage::Established);
    });
}

#[test]
fn a_check_during_a_poll_leaves_nothing_parked() {
    check(3, || {
        let setup = Setup::new();
        let poller = setup.spawn(Setup::poll_sends);
        setup.host.pass(LONGEST_CHECK);
        poller.join().unwrap();
        setup.run_all_checks();
        assert!(setup.worker_reads());
    });
}

#[test]
fn standing_aside_for_one_cq_while_returning_for_the_other_leaves_nothing_parked() {
    check(2, || {
        let setup = Setup::new();
        setup.poll_sends();
        clock::advance(LONGEST_CHECK);
        (1..DENSE_POLLS).for_each(|_| _ = poll(&setup.receives));
        let poller = setup.spawn(|setup| (0..2).for_each(|_| _ = poll(&setup.receives)));
        setup.host.pass(Duration::ZERO);
        poller.join().unwrap();
        setup.run_all_checks();
        assert!(setup.worker_reads());
    });
}

#[test]
fn arming_during_a_check_leaves_nothing_parked() {
    check(2, || {
        let setup = Setup::new();
        let others =
            [setup.spawn(Setup::poll_sends), setup.spawn(|setup| setup.receives.arm(Wake::Any))];
        setup.host.pass(LONGEST_CHECK);
        others.into_iter().for_each(|other| other.join().unwrap());
        assert!(setup.worker_reads());
    });
}
