//! Telling the program, and rdma_cm, what becomes of a queue pair's connection.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use iwarp_rnic::{End, Event, ReadDepths, Wait, sync::Mutex};
use iwarp_sys::*;

use super::{Context, async_event::EventSource};

/// Whoever started a connection, and wants to hear of it. It is called under the queue pair's lock.
type Owner = Box<dyn Fn(Event<'_>) + Send>;

/// The part of a queue pair that its connection reports to.
pub(crate) struct Reporter {
    pub(super) source: Arc<EventSource>,
    /// An `IBV_QPS_*` value.
    pub(super) state: AtomicU32,
    pub(crate) owner: Mutex<Option<Owner>>,
    /// Those of the connection that rdma_cm has started for it, if any, also after its end.
    pub(crate) depths: Mutex<Option<ReadDepths>>,
    has_srq: bool,
}

impl Reporter {
    /// For a queue pair in the state INIT, as an RNIC's begin.
    pub(super) fn new(context: &Context, has_srq: bool) -> Arc<Self> {
        let (source, state) = (EventSource::new(context), AtomicU32::new(IBV_QPS_INIT));
        Arc::new(Self { source, state, owner: Mutex::new(None), depths: Mutex::new(None), has_srq })
    }

    /// Whether rdma_cm moves it from state to state.
    pub(super) fn is_managed(&self) -> bool {
        self.depths.lock().is_some()
    }

    pub(super) fn forget_connection(&self) {
        *self.depths.lock() = None;
    }

    pub(super) fn report(&self, event: Event<'_>) {
        match event {
            Event::Established(agreement, _) if self.is_managed() => {
                *self.depths.lock() = Some(agreement.read_depths);
                self.state.store(IBV_QPS_RTS, Ordering::Relaxed);
            }
            Event::Ended { end, was_established } => {
                self.state.store(IBV_QPS_ERR, Ordering::Relaxed);
                // As in Linux, DISCONNECTED alone tells of a peer that has gone.
                let is_gone = matches!(
                    end,
                    End::Transport(_) | End::Interrupted(_) | End::TimedOut(Wait::Disconnect)
                );
                if was_established && !end.is_orderly() && !(is_gone && self.is_managed()) {
                    self.source.raise(error_event(end));
                }
                if self.has_srq {
                    self.source.raise(IBV_EVENT_QP_LAST_WQE_REACHED);
                }
            }
            _ => {}
        }
        self.tell_owner(event);
    }

    pub(super) fn tell_owner(&self, event: Event<'_>) {
        let mut owner = self.owner.lock();
        owner.as_ref().inspect(|owner| owner(event));
        owner.take_if(|_| matches!(event, Event::Ended { .. }));
    }
}

fn error_event(end: &End) -> u32 {
    match end {
        End::TerminateSent(it) if it.cause.is_protection_error() => IBV_EVENT_QP_ACCESS_ERR,
        End::TerminateSent(it) if it.blames_a_message() => IBV_EVENT_QP_REQ_ERR,
        _ => IBV_EVENT_QP_FATAL,
    }
}
