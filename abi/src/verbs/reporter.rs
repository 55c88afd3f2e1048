//! Telling the program, and rdma_cm, what becomes of a QP's connection.

use std::sync::Arc;

use iwarp_rnic::{Event, QpError, lock_order, sync::Mutex};
use iwarp_sys::*;

use super::{Context, async_event::EventSource};

/// The identifier that has started a connection, and wants to hear of it.
type Owner = Box<dyn Fn(Event<'_>) + Send>;

/// A QP's observer.
pub(crate) struct Reporter {
    pub(super) source: Arc<EventSource>,
    pub(crate) owner: Mutex<lock_order::QpOwner, Option<Owner>>,
    has_srq: bool,
}

impl Reporter {
    pub(super) fn new(context: &Context, has_srq: bool) -> Arc<Self> {
        Arc::new(Self { source: EventSource::new(context), owner: Mutex::new(None), has_srq })
    }

    pub(super) fn report(&self, event: Event<'_>) {
        if let Event::Ended { error, .. } = event {
            let error = error.map(|error| match error {
                QpError::Access => IBV_EVENT_QP_ACCESS_ERR,
                QpError::Request => IBV_EVENT_QP_REQ_ERR,
                QpError::Fatal => IBV_EVENT_QP_FATAL,
            });
            let last_wqe = self.has_srq.then_some(IBV_EVENT_QP_LAST_WQE_REACHED);
            error.into_iter().chain(last_wqe).for_each(|kind| self.source.raise(kind));
        }
        self.tell_owner(event);
    }

    pub(super) fn tell_owner(&self, event: Event<'_>) {
        let mut owner = self.owner.lock();
        owner.as_ref().inspect(|owner| owner(event));
        owner.take_if(|_| matches!(event, Event::Ended { .. }));
    }
}
