//! The queues that rdma_cm makes for an identifier.

use std::{cell::Cell, ffi::c_int, io, ptr, sync::Arc};

use iwarp_rnic::{Manager, fault::Call};
use iwarp_sys::*;

use super::Id;
use crate::{
    call::{Errno, INVALID, Result, admit, guard, in_out, minus_one, unsupported},
    object::public,
    verbs::{self, Qp},
};

pub(super) fn created<T>(object: *mut T) -> Result<*mut T> {
    if object.is_null() { Err(Errno::from(io::Error::last_os_error())) } else { Ok(object) }
}

impl Id {
    /// `given`, or else its own domain, if it has a device.
    fn domain(&self, given: *mut ibv_pd) -> Result<*mut ibv_pd> {
        [given, public!(self.pd).get()].into_iter().find(|pd| !pd.is_null()).ok_or(INVALID)
    }

    /// A completion queue with a channel of its own.
    fn completion_queue(
        self: &Arc<Self>,
        size: u32,
    ) -> Result<(*mut ibv_comp_channel, *mut ibv_cq)> {
        let (context, size) = (public!(self.verbs).get(), size.clamp(1, i32::MAX as u32) as c_int);
        // SAFETY: the context is never closed, and the channel is not used after its destruction.
        unsafe {
            let channel = created(verbs::ibv_create_comp_channel(context))?;
            let cq = created(verbs::ibv_create_cq(context, size, self.as_ptr().cast(), channel, 0));
            Ok((channel, cq.inspect_err(|_| _ = verbs::ibv_destroy_comp_channel(channel))?))
        }
    }

    /// # Safety
    /// The objects that `asked` names are valid.
    pub(super) unsafe fn create_qp(
        self: &Arc<Self>,
        asked: &mut ibv_qp_init_attr_ex,
    ) -> Result<()> {
        admit(Call::CmCreateQp)?;
        if !public!(self.qp).get().is_null() || public!(self.verbs).get().is_null() {
            return Err(INVALID);
        }
        let has_pd = asked.comp_mask & IBV_QP_INIT_ATTR_PD != 0;
        let mut whole = *asked;
        whole.pd = self.domain(if has_pd { asked.pd } else { ptr::null_mut() })?;
        whole.comp_mask |= IBV_QP_INIT_ATTR_PD;
        if whole.srq.is_null() {
            whole.srq = public!(self.srq).get();
        }
        for (given, own) in [
            (&mut whole.send_cq, public!(self.send_cq).get()),
            (&mut whole.recv_cq, public!(self.recv_cq).get()),
        ] {
            match (given.is_null(), own.is_null()) {
                (true, _) => *given = own,
                (false, false) if *given != own => return Err(INVALID),
                _ => {}
            }
        }
        let mut create = || {
            if whole.send_cq.is_null() {
                let (channel, cq) = self.completion_queue(whole.cap.max_send_wr)?;
                public!(self.send_cq_channel).set(channel);
                public!(self.send_cq).set(cq);
                whole.send_cq = cq;
            }
            if whole.recv_cq.is_null() {
                // SAFETY: the SRQ is null, the one that `asked` names, or the identifier's own.
                let shared = unsafe { verbs::Srq::share(whole.srq) }.map(|srq| srq.queue.depth());
                let (channel, cq) =
                    self.completion_queue(shared.unwrap_or(whole.cap.max_recv_wr))?;
                public!(self.recv_cq_channel).set(channel);
                public!(self.recv_cq).set(cq);
                whole.recv_cq = cq;
            }
            // SAFETY: `whole` names only the live objects of `asked`, the identifier's, and new
            // CQs.
            unsafe { Qp::create(&mut whole, Manager::Cm) }
        };
        let qp = create().inspect_err(|_| self.destroy_qp())?;
        // A UD QP has no connection to wait for.
        let last = if whole.qp_type == IBV_QPT_UD { IBV_QPS_RTS } else { IBV_QPS_INIT };
        let modified = (IBV_QPS_INIT..=last).try_for_each(|state| {
            let (step, mask) = self.step_to(state)?;
            qp.modify(&step, mask)
        });
        public!(self.qp).set(qp.publish().cast());
        public!(self.pd).set(whole.pd);
        *asked = whole;
        modified
    }

    /// As in librdmacm, the queues and channels in its fields go too, whoever has put them there.
    pub(super) fn destroy_qp(&self) {
        let qp = public!(self.qp).take();
        // SAFETY: the identifier no longer refers to any of them, and each is destroyed once.
        unsafe {
            if !qp.is_null() {
                verbs::ibv_destroy_qp(qp);
            }
            for cq in take_distinct(public!(self.recv_cq), public!(self.send_cq)) {
                verbs::ibv_destroy_cq(cq);
            }
            for channel in
                take_distinct(public!(self.recv_cq_channel), public!(self.send_cq_channel))
            {
                verbs::ibv_destroy_comp_channel(channel);
            }
        }
    }
}

/// Empties both fields, and yields each object that they held once.
fn take_distinct<T>(first: &Cell<*mut T>, second: &Cell<*mut T>) -> impl Iterator<Item = *mut T> {
    let (first, second) = (first.take(), second.take());
    [Some(first), (second != first).then_some(second)]
        .into_iter()
        .flatten()
        .filter(|it| !it.is_null())
}

pub(crate) unsafe extern "C" fn rdma_create_qp(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    attributes: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: `id`, `pd` and the queues in `attributes` are null or live, and nothing else uses
    // `attributes` meanwhile.
    minus_one(|| unsafe {
        verbs::with_extended(pd, in_out(attributes)?, |asked| Id::get(id)?.create_qp(asked))
    })
}

pub(crate) unsafe extern "C" fn rdma_create_qp_ex(
    id: *mut rdma_cm_id,
    attributes: *mut ibv_qp_init_attr_ex,
) -> c_int {
    // SAFETY: `id` and the objects in `attributes` are null or live, and nothing else uses
    // `attributes` meanwhile.
    minus_one(|| unsafe { Id::get(id)?.create_qp(in_out(attributes)?) })
}

pub(crate) unsafe extern "C" fn rdma_destroy_qp(id: *mut rdma_cm_id) {
    // SAFETY: `id` is null or an identifier that the program has not destroyed.
    let _ = guard(|| unsafe { Id::get(id) }.map(|id| id.destroy_qp()));
}

pub(crate) unsafe extern "C" fn rdma_create_srq(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    attributes: *mut ibv_srq_init_attr,
) -> c_int {
    // SAFETY: `id` and `pd` are null or live, and `attributes` is null or writable.
    minus_one(|| unsafe {
        let id = Id::get(id)?;
        let pd = if public!(id.srq).get().is_null() { id.domain(pd) } else { Err(INVALID) }?;
        let srq = created(verbs::ibv_create_srq(pd, attributes))?;
        public!(id.srq).set(srq);
        if public!(id.pd).get().is_null() {
            public!(id.pd).set(pd);
        }
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn rdma_create_srq_ex(
    id: *mut rdma_cm_id,
    attributes: *mut ibv_srq_init_attr_ex,
) -> c_int {
    // SAFETY: `id` and the PD in `attributes` are null or live. That struct is writable, and begins
    // with the plain one.
    minus_one(|| unsafe {
        let asked = in_out(attributes)?;
        let has = |flag| asked.comp_mask & flag != 0;
        if has(IBV_SRQ_INIT_ATTR_TYPE) && asked.srq_type != IBV_SRQT_BASIC {
            return Err(unsupported("XRC or tag matching"));
        }
        let pd = if has(IBV_SRQ_INIT_ATTR_PD) { asked.pd } else { ptr::null_mut() };
        let pd = Id::get(id)?.domain(pd)?;
        (asked.pd, asked.comp_mask) = (pd, asked.comp_mask | IBV_SRQ_INIT_ATTR_PD);
        match rdma_create_srq(id, pd, attributes.cast()) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error().into()),
        }
    })
}

pub(crate) unsafe extern "C" fn rdma_destroy_srq(id: *mut rdma_cm_id) {
    // SAFETY: `id` is null or live. Its SRQ is taken out of it, and so is destroyed once.
    let _ = guard(|| unsafe {
        let id = Id::get(id)?;
        let srq = public!(id.srq).take();
        if !srq.is_null() {
            verbs::ibv_destroy_srq(srq);
        }
        Ok(())
    });
}
