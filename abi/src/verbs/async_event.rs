//! A context's asynchronous events.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::{
        Arc,
        atomic::{AtomicPtr, Ordering},
    },
};

use iwarp_rnic::{DeviceEvent, EventQueue, Subject};
use iwarp_sys::*;

use super::{CONTEXTS, Context, Cq, PORT, Qp, Srq};
use crate::{
    call::{INVALID, guard, input, output},
    object::{Unacknowledged, public},
    wait::{self, Attempt},
};

pub(super) struct AsyncEvent {
    /// None for an event of the device or its port.
    source: Option<Arc<EventSource>>,
    kind: u32,
}

impl From<DeviceEvent> for AsyncEvent {
    fn from(event: DeviceEvent) -> Self {
        let kind = match event {
            DeviceEvent::Fatal => IBV_EVENT_DEVICE_FATAL,
            DeviceEvent::PortDown => IBV_EVENT_PORT_ERR,
            DeviceEvent::PortUp => IBV_EVENT_PORT_ACTIVE,
        };
        Self { source: None, kind }
    }
}

/// An object as the subject of events, which must not name it once it is destroyed.
pub(super) struct EventSource {
    object: AtomicPtr<c_void>,
    queue: Arc<EventQueue<AsyncEvent>>,
    raised: Subject,
    /// For a completion queue: its events in its completion channel.
    pub(super) notified: Subject,
    pub(super) unacknowledged: Unacknowledged,
}

impl EventSource {
    pub(super) fn new(context: &Context) -> Arc<Self> {
        Arc::new(Self {
            object: AtomicPtr::default(),
            queue: context.events.clone(),
            raised: Subject::default(),
            notified: Subject::default(),
            unacknowledged: Unacknowledged::default(),
        })
    }

    pub(super) fn name<C>(&self, object: *mut C) {
        self.object.store(object.cast(), Ordering::SeqCst);
    }

    /// Counts an event as taken and returns its object, unless that is being destroyed.
    pub(super) fn claim<C>(&self) -> Option<*mut C> {
        // Counting first means that `retire` either waits for this event or is seen here.
        self.unacknowledged.add();
        let object = self.object.load(Ordering::SeqCst);
        if object.is_null() {
            self.unacknowledged.acknowledge(1);
        }
        (!object.is_null()).then(|| object.cast())
    }

    pub(super) fn raise(self: &Arc<Self>, kind: u32) {
        self.queue.push_about(&self.raised, AsyncEvent { source: Some(self.clone()), kind });
    }

    /// Withdraws the events that wait, and returns whether the object can be freed.
    pub(super) fn retire(self: &Arc<Self>) -> bool {
        self.name::<c_void>(ptr::null_mut());
        self.queue.withdraw(&self.raised);
        self.unacknowledged.settle()
    }
}

pub(crate) unsafe extern "C-unwind" fn ibv_get_async_event(
    context: *mut ibv_context,
    event: *mut ibv_async_event,
) -> c_int {
    let take = move |context: &Arc<Context>| {
        while let Some(AsyncEvent { source, kind }) = context.events.try_pop() {
            // The union's member `port_num` lies here.
            let port = ptr::without_provenance_mut(PORT.into());
            if let Some(element) = source.map_or(Some(port), |source| source.claim()) {
                // SAFETY: the program has room for an event.
                unsafe { output(event, ibv_async_event { element, event_type: kind }) }?;
                return Ok(Attempt::Taken);
            }
        }
        Ok(Attempt::WaitFor(public!(context.context.async_fd).get()))
    };
    wait::for_event(
        move || if event.is_null() { Err(INVALID) } else { CONTEXTS.attempt(context, take) },
    )
}

pub(crate) unsafe extern "C" fn ibv_ack_async_event(event: *mut ibv_async_event) {
    // SAFETY: the object of an unacknowledged event stays in memory.
    let _ = guard(|| unsafe {
        let ibv_async_event { element, event_type } = *input(event)?;
        let source = match event_type {
            IBV_EVENT_DEVICE_FATAL | IBV_EVENT_PORT_ERR | IBV_EVENT_PORT_ACTIVE => return Ok(()),
            IBV_EVENT_CQ_ERR => Cq::get(element.cast())?.source.clone(),
            IBV_EVENT_SRQ_LIMIT_REACHED => Srq::get(element.cast())?.source.clone(),
            _ => Qp::get(element.cast())?.reporter.source.clone(),
        };
        source.unacknowledged.acknowledge(1);
        Ok(())
    });
}
