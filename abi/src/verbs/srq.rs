//! Shared receive queues.

use std::{ffi::c_int, sync::Arc};

use iwarp_rnic::{Device, SharedReceiveQueue, fault::Call};
use iwarp_sys::*;

use super::{Pd, WrId, async_event::EventSource, granted_depth};
use crate::{
    call::{admit, in_out, input, invalid, output, pointer, require_device, status},
    object::Object,
};

pub(crate) type Srq = Object<ibv_srq, SrqState>;

pub(crate) struct SrqState {
    pub(crate) queue: SharedReceiveQueue<WrId>,
    pub(super) source: Arc<EventSource>,
    max_sge: u32,
    pub(super) pd: Arc<Pd>,
}

pub(crate) unsafe extern "C" fn ibv_create_srq(
    pd: *mut ibv_pd,
    attributes: *mut ibv_srq_init_attr,
) -> *mut ibv_srq {
    pointer(|| {
        admit(Call::CreateSrq)?;
        // SAFETY: `pd` is null or live, and nothing else uses `attributes` meanwhile.
        let (parent, asked) = unsafe { (Pd::get(pd)?, in_out(attributes)?) };
        let (max_wr, max_sge) =
            (granted_depth(asked.attr.max_wr, &parent.context), asked.attr.max_sge.max(1));
        let (source, semantics) =
            (EventSource::new(&parent.context), parent.context.settings.semantics);
        let subject = source.clone();
        let on_limit = move || subject.raise(IBV_EVENT_SRQ_LIMIT_REACHED);
        let queue =
            Device::get().create_srq(&parent.domain, max_wr, max_sge, semantics, on_limit)?;
        (asked.attr.max_wr, asked.attr.max_sge) = (max_wr, max_sge);
        let (context, srq_context) = (parent.context.handle(), asked.srq_context);
        let public = ibv_srq { context, srq_context, pd, ..Default::default() };
        let srq = Srq::new(public, SrqState { queue, source, max_sge, pd: parent.clone() });
        srq.source.name(srq.as_ptr());
        Ok(srq.publish())
    })
}

pub(crate) unsafe extern "C" fn ibv_modify_srq(
    srq: *mut ibv_srq,
    attributes: *mut ibv_srq_attr,
    mask: u32,
) -> c_int {
    status(|| {
        require_device()?;
        // SAFETY: `srq` is null or live, and `attributes` is null or readable.
        let (srq, asked) = unsafe { (Srq::get(srq)?, input(attributes)?) };
        let depth = if mask & IBV_SRQ_MAX_WR == 0 { srq.queue.depth() } else { asked.max_wr };
        let limit = (mask & IBV_SRQ_LIMIT != 0).then_some(asked.srq_limit);
        if limit.is_some_and(|limit| limit > depth) {
            return Err(invalid("the limit exceeds the depth of the shared receive queue"));
        }
        srq.queue.resize(depth)?;
        Ok(limit.map_or(Ok(()), |limit| srq.queue.set_limit(limit))?)
    })
}

pub(crate) unsafe extern "C" fn ibv_query_srq(srq: *mut ibv_srq, out: *mut ibv_srq_attr) -> c_int {
    // SAFETY: `srq` is null or live, and `out` is null or writable.
    status(|| unsafe {
        require_device()?;
        let srq = Srq::get(srq)?;
        let (max_wr, srq_limit) = (srq.queue.depth(), srq.queue.limit());
        output(out, ibv_srq_attr { max_wr, max_sge: srq.max_sge, srq_limit })
    })
}

pub(crate) unsafe extern "C" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
    let close = |srq: &Arc<Srq>| srq.check_childless().map(|()| srq.source.retire());
    // SAFETY: `srq` is null or live, and the program does not use it again after success.
    status(|| unsafe { Srq::destroy_with(srq, close) })
}
