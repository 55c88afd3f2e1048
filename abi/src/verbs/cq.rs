//! Completion queues and their channels.

use std::{
    ffi::{c_int, c_uint, c_void},
    os::fd::AsRawFd,
    sync::Arc,
};

use iwarp_rnic::{CompletionQueue, EventQueue, Notice, Wake};
use iwarp_sys::*;

use super::{Context, async_event::EventSource, cq_ex::Current, section::Section};
use crate::{
    call::{INVALID, Result, guard, invalid, output, pointer, status},
    object::{Object, public},
    wait::{self, Attempt},
};

/// A request's `wr_id`.
pub(crate) type Tag = u64;

pub(crate) type Cq = Object<ibv_cq_ex, CqState>;
type CompChannel = Object<ibv_comp_channel, ChannelState>;

pub(crate) struct CqState {
    pub(super) queue: CompletionQueue<Tag>,
    pub(super) source: Arc<EventSource>,
    pub(super) current: Section<Current>,
    channel: Option<Arc<CompChannel>>,
    _context: Arc<Context>,
}

pub(crate) struct ChannelState {
    notices: Arc<EventQueue<Arc<EventSource>>>,
    _context: Arc<Context>,
}

pub(crate) unsafe extern "C" fn ibv_create_comp_channel(
    context: *mut ibv_context,
) -> *mut ibv_comp_channel {
    pointer(|| {
        // SAFETY: see the module `verbs`.
        let parent = unsafe { Context::of(context) }?;
        let notices = Arc::new(EventQueue::default());
        let public = ibv_comp_channel { context, fd: notices.descriptor()?.as_raw_fd(), refcnt: 0 };
        Ok(CompChannel::new(public, ChannelState { notices, _context: parent.clone() }).publish())
    })
}

pub(crate) unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    // SAFETY: see the module `verbs`.
    status(|| unsafe { CompChannel::destroy(channel) })
}

pub(crate) unsafe extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    vector: c_int,
) -> *mut ibv_cq {
    pointer(|| {
        // SAFETY: see the module `verbs`.
        let (parent, shared) = unsafe { (Context::of(context)?, CompChannel::share(channel)) };
        if vector != 0 {
            return Err(invalid("the device has one completion vector"));
        }
        let source = EventSource::new(&parent);
        let (subject, notices) = (source.clone(), shared.as_ref().map(|it| it.notices.clone()));
        let queue = CompletionQueue::new(capacity(cqe)?, move |notice| match (notice, &notices) {
            (Notice::Overflow, _) => subject.raise(IBV_EVENT_CQ_ERR),
            (_, Some(notices)) => notices.push(subject.clone()),
            (_, None) => {}
        })?;
        let public = ibv_cq_ex { context, channel, cq_context, cqe, ..Default::default() };
        let cq = Cq::new(
            public,
            CqState {
                queue,
                source,
                current: Section::default(),
                channel: shared,
                _context: parent.clone(),
            },
        );
        cq.source.name(cq.as_ptr());
        Ok(cq.publish().cast())
    })
}

fn capacity(cqe: c_int) -> Result<u32> {
    cqe.try_into().map_err(|_| INVALID)
}

pub(crate) unsafe extern "C" fn ibv_resize_cq(cq: *mut ibv_cq, cqe: c_int) -> c_int {
    status(|| {
        // SAFETY: see the module `verbs`.
        let cq = unsafe { Cq::get(cq.cast()) }?;
        cq.queue.resize(capacity(cqe)?)?;
        public!(cq.cqe).set(cqe);
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int {
    let close = |cq: &Arc<Cq>| {
        cq.check_childless()?;
        if let Some(channel) = &cq.channel {
            channel.notices.extract(|source| Arc::ptr_eq(source, &cq.source));
        }
        Ok(cq.source.retire())
    };
    // SAFETY: see the module `verbs`.
    status(|| unsafe { Cq::destroy_with(cq.cast(), close) })
}

pub(super) unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    let wake = if solicited_only == 0 { Wake::Any } else { Wake::Solicited };
    // SAFETY: see the module `verbs`.
    status(|| unsafe { Cq::get(cq.cast()) }.map(|cq| cq.queue.arm(wake)))
}

pub(crate) unsafe extern "C-unwind" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: *mut *mut ibv_cq,
    cq_context: *mut *mut c_void,
) -> c_int {
    // SAFETY: see the module `verbs`. A claimed queue stays in memory until it is acknowledged.
    wait::for_event(move || unsafe {
        let channel = if cq.is_null() { Err(INVALID) } else { CompChannel::get(channel) }?;
        while let Some(source) = channel.notices.try_pop() {
            if let Some(found) = source.claim::<ibv_cq>() {
                output(cq, found)?;
                let _ = output(cq_context, (*found).cq_context);
                return Ok(Attempt::Taken);
            }
        }
        Ok(Attempt::WaitFor(public!(channel.fd).get()))
    })
}

pub(crate) unsafe extern "C" fn ibv_ack_cq_events(cq: *mut ibv_cq, events: c_uint) {
    let _ = guard(|| {
        // SAFETY: see the module `verbs`. The queue may be freed as soon as the count is settled.
        let source = unsafe { Cq::get(cq.cast()) }?.source.clone();
        source.unacknowledged.acknowledge(events.into());
        Ok(())
    });
}
