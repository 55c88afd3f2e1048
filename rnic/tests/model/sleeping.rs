//! An armed CQ wakes its sleeper.

use std::{convert::Infallible, sync::Arc};

use loom::thread::JoinHandle;

use crate::{
    check,
    host::{Cq, Host, poll},
    queue::{
        cq::{CqProducer, Wake},
        wc::{Kind, Status, WorkCompletion},
    },
    sleepers::Sleepers,
    spawn,
};

/// A CQ, put together as the `iwarp` crate does it.
#[derive(Clone)]
struct Queue(Cq, Arc<Sleepers>);

impl Queue {
    fn new() -> Self {
        let sleepers = Arc::new(Sleepers::default());
        let observer = sleepers.clone();
        Self(Host::new().cq(move |_| observer.wake_all()), sleepers)
    }

    fn push(&self, solicited: bool) {
        let completion = WorkCompletion::new(None, Kind::Receive, Status::Success, 0);
        let mut producer = CqProducer::new(self.0.clone());
        producer.push(WorkCompletion { solicited, ..completion }, false);
        if let Some(notices) = producer.take_notices() {
            notices.deliver();
        }
    }

    /// A thread that sleeps until it has taken `count` completions.
    fn waiter(&self, wake: Wake, count: usize) -> JoinHandle<()> {
        let Self(cq, sleepers) = self.clone();
        spawn(move || {
            let arm = || {
                cq.arm(wake);
                Ok::<_, Infallible>(())
            };
            for _ in 0..count {
                assert_eq!(sleepers.wait(None, arm, || poll(&cq).map(drop)), Ok(Some(())));
            }
        })
    }
}

#[test]
fn two_waiters_each_get_a_completion() {
    check(2, || {
        let queue = Queue::new();
        let waiters = [(); 2].map(|()| queue.waiter(Wake::Any, 1));
        queue.push(false);
        queue.push(false);
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
        assert!(queue.0.is_empty());
    });
}

#[test]
fn a_solicited_completion_wakes_after_one_that_is_not() {
    check(4, || {
        let queue = Queue::new();
        let waiter = queue.waiter(Wake::Solicited, 2);
        queue.push(false);
        queue.push(true);
        waiter.join().unwrap();
    });
}

#[test]
fn arming_for_solicited_completions_does_not_starve_a_waiter_for_any() {
    check(3, || {
        let queue = Queue::new();
        let waiter = queue.waiter(Wake::Any, 1);
        queue.0.arm(Wake::Solicited);
        queue.push(false);
        waiter.join().unwrap();
    });
}
