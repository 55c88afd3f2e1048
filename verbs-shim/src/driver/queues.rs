//! Making the queues of a session, and joining them to its driver.

use std::sync::{Arc, OnceLock, Weak};

use iwarp_rnic::{self as rnic, DrivenBy, PollGroup};

use super::{Driver, Executor, Handle, Session};
use crate::{
    Capacity, ProtectionDomain, QueuePair, Result, backend, completion::Ticket, fault::Call,
    rdma_core,
};

/// A queue pair, and the queue of all its completions.
#[derive(Debug)]
pub(crate) struct Queues {
    pub(crate) pair: QueuePair,
    pub(crate) completions: rnic::CompletionQueue<Ticket>,
}

/// What has them report to a driver, once there is one. Until then their reports wait.
pub(crate) struct Wiring<S> {
    driver: Arc<OnceLock<Weak<Driver<S>>>>,
    group: PollGroup,
    adapter: Arc<rdma_core::Members>,
}

impl Queues {
    pub(crate) fn new<S: Session>(
        domain: &ProtectionDomain,
        capacity: Capacity,
        group: PollGroup,
    ) -> Result<(Self, Wiring<S>)> {
        if domain.device().is_software() {
            backend::admit(Call::CreateCq)?;
        }
        let driver = Arc::new(OnceLock::<Weak<Driver<S>>>::new());
        let told = driver.clone();
        let notify = move || _ = told.get().and_then(Weak::upgrade).inspect(|it| it.notify());
        let (size, on_completion) = (capacity.sends + capacity.receives, notify.clone());
        let queue =
            backend::CompletionQueue::new(size, DrivenBy::Group(&group), move |_| on_completion())?;
        let mut pair = QueuePair::observed(domain, [&queue; 2], None, capacity, notify)?;
        // A session never overfills its queues, so a program could do nothing about a refused post.
        pair.obeys_faults = false;
        Ok((
            Self { pair, completions: queue.queue },
            Wiring { driver, group, adapter: queue.members },
        ))
    }
}

impl<S: Session> Wiring<S> {
    pub(crate) fn start(
        self,
        executor: Executor,
        session: impl FnOnce(Weak<Driver<S>>) -> S,
    ) -> Handle<S> {
        let driver = Arc::new_cyclic(|itself| Driver::new(session(itself.clone())));
        self.driver.get_or_init(|| Arc::downgrade(&driver));
        driver.notify();
        Handle { driver, group: self.group, adapter: self.adapter, executor }
    }
}
