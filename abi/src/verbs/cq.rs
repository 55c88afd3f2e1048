//! Completion queues and their channels.

use std::{
    ffi::{c_int, c_uint, c_void},
    os::fd::AsRawFd,
    sync::Arc,
};

use iwarp_rnic::{
    CompletionQueue, Device, DrivenBy, EventQueue, Notice, Wake, fault::Call, limits, lock_order,
    log, sync::Mutex,
};
use iwarp_sys::*;

use super::{
    COMPLETION_VECTORS, Context, async_event::EventSource, cq_ex::Current, section::Section,
};
use crate::{
    call::{BUSY, INVALID, Result, admit, guard, invalid, output, pointer, status},
    object::{Object, public},
    process,
    unused::Use,
    wait::{self, Attempt, Directory, Listing},
};

const EXACT_SIZE: &str =
    "strict: a CQ is full, and holds exactly as many entries as were asked for; ask for more";

pub(crate) type WrId = u64;

pub(crate) type Cq = Object<ibv_cq_ex, CqState>;
type CompChannel = Object<ibv_comp_channel, ChannelState>;

pub(crate) struct CqState {
    pub(super) queue: CompletionQueue<WrId>,
    pub(super) source: Arc<EventSource>,
    pub(super) current: Section<Current>,
    channel: Option<Arc<CompChannel>>,
    context: Arc<Context>,
    _use: Use,
}

pub(crate) struct ChannelState {
    notices: Arc<EventQueue<Arc<EventSource>>>,
    /// Guards the public count of its completion queues.
    refcnt: Mutex<lock_order::Leaf, ()>,
    listing: Listing<CompChannel>,
    _context: Arc<Context>,
}

static CHANNELS: Directory<CompChannel> = Directory::new();

impl CompChannel {
    /// Changes the count of its completion queues, and returns it.
    fn count_queues(&self, change: c_int) -> c_int {
        let (_guard, count) = (self.refcnt.lock(), public!(self.refcnt));
        count.set(count.get() + change);
        count.get()
    }
}

pub(crate) unsafe extern "C" fn ibv_create_comp_channel(
    context: *mut ibv_context,
) -> *mut ibv_comp_channel {
    pointer(|| {
        admit(Call::CreateCompChannel)?;
        // SAFETY: `context` is null or open.
        let parent = unsafe { Context::of(context) }?;
        let notices = Arc::new(EventQueue::default());
        let public = ibv_comp_channel { context, fd: notices.descriptor()?.as_raw_fd(), refcnt: 0 };
        let (refcnt, listing) = (Mutex::new(()), Listing::new());
        let state = ChannelState { notices, refcnt, listing, _context: parent.clone() };
        let channel = CompChannel::new(public, state);
        channel.listing.enter(&CHANNELS, channel.as_ptr(), &channel);
        Ok(channel.publish())
    })
}

pub(crate) unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    let close = |it: &Arc<CompChannel>| if it.count_queues(0) == 0 { Ok(true) } else { Err(BUSY) };
    // SAFETY: `channel` is null or live, and the program does not use it again after success.
    status(|| unsafe { CompChannel::destroy_with(channel, close) })
}

pub(crate) unsafe extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    vector: c_int,
) -> *mut ibv_cq {
    pointer(|| {
        admit(Call::CreateCq)?;
        // SAFETY: `context` is null or open, and `channel` is null or live.
        let (parent, shared) = unsafe { (Context::of(context)?, CompChannel::share(channel)) };
        if !(0..COMPLETION_VECTORS).contains(&vector) {
            return Err(invalid("no such completion vector"));
        }
        let capacity = capacity(cqe, &parent)?;
        let (source, is_exact) =
            (EventSource::new(&parent), !parent.settings.semantics.rounds_sizes_up());
        let (subject, notices) = (source.clone(), shared.as_ref().map(|it| it.notices.clone()));
        let queue = Device::get().create_cq(
            capacity,
            DrivenBy::Vector(vector as u32),
            move |notice| match (notice, &notices) {
                (Notice::Overflow, _) => {
                    if is_exact {
                        log::warn(None, EXACT_SIZE);
                    }
                    subject.raise(IBV_EVENT_CQ_ERR);
                }
                (_, Some(notices)) => notices.push_about(&subject.notified, subject.clone()),
                (_, None) => {}
            },
        )?;
        if process::mimics_roce() {
            queue.count_always();
        }
        shared.as_ref().map(|channel| channel.count_queues(1));
        let cqe = capacity as c_int;
        let public = ibv_cq_ex { context, channel, cq_context, cqe, ..Default::default() };
        let cq = Cq::new(
            public,
            CqState {
                queue,
                source,
                current: Section::default(),
                channel: shared,
                context: parent.clone(),
                _use: Use::new(),
            },
        );
        cq.source.name(cq.as_ptr());
        Ok(cq.publish().cast())
    })
}

/// Adapters have rings whose size is a power of two, less one, and programs have come to rely on it.
fn capacity(cqe: c_int, context: &Context) -> Result<u32> {
    Ok(match cqe.try_into().map_err(|_| INVALID)? {
        asked @ 1..=limits::COMPLETIONS if context.settings.semantics.rounds_sizes_up() => {
            limits::COMPLETIONS.min((asked + 1).next_power_of_two() - 1)
        }
        asked => asked,
    })
}

pub(crate) unsafe extern "C" fn ibv_resize_cq(cq: *mut ibv_cq, cqe: c_int) -> c_int {
    status(|| {
        admit(Call::ResizeCq)?;
        // SAFETY: `cq` is null or a CQ that the program has not destroyed.
        let cq = unsafe { Cq::get(cq.cast()) }?;
        let capacity = capacity(cqe, &cq.context)?;
        cq.queue.resize(capacity)?;
        public!(cq.cqe).set(capacity as c_int);
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int {
    let close = |cq: &Arc<Cq>| {
        cq.check_childless()?;
        if let Some(channel) = &cq.channel {
            channel.notices.withdraw(&cq.source.notified);
            channel.count_queues(-1);
        }
        Ok(cq.source.retire())
    };
    status(|| {
        admit(Call::DestroyCq)?;
        // SAFETY: `cq` is null or live, and the program does not use it again after success.
        unsafe { Cq::destroy_with(cq.cast(), close) }
    })
}

pub(super) unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    let wake = if solicited_only == 0 { Wake::Any } else { Wake::Solicited };
    status(|| {
        admit(Call::ReqNotifyCq)?;
        // SAFETY: `cq` is null or a CQ that the program has not destroyed.
        unsafe { Cq::get(cq.cast()) }.map(|cq| cq.queue.arm(wake))
    })
}

pub(crate) unsafe extern "C-unwind" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: *mut *mut ibv_cq,
    cq_context: *mut *mut c_void,
) -> c_int {
    let take = move |channel: &Arc<CompChannel>| {
        while let Some(source) = channel.notices.try_pop() {
            if let Some(found) = source.claim::<ibv_cq>() {
                // SAFETY: the program has room for both pointers. A claimed queue stays in memory
                // until it is acknowledged.
                unsafe {
                    output(cq, found)?;
                    let _ = output(cq_context, (*found).cq_context);
                }
                return Ok(Attempt::Taken);
            }
        }
        Ok(Attempt::WaitFor(public!(channel.fd).get()))
    };
    wait::for_event(
        move || if cq.is_null() { Err(INVALID) } else { CHANNELS.attempt(channel, take) },
    )
}

pub(crate) unsafe extern "C" fn ibv_ack_cq_events(cq: *mut ibv_cq, events: c_uint) {
    let _ = guard(|| {
        // SAFETY: a CQ stays in memory until its events are acknowledged, and is not used after
        // that.
        let source = unsafe { Cq::get(cq.cast()) }?.source.clone();
        source.unacknowledged.acknowledge(events.into());
        Ok(())
    });
}
