//! The synchronous shorthand: endpoints, and their requests.

use std::{ffi::c_int, ptr, sync::Arc};

use iwarp_rnic::fault::Call;
use iwarp_sys::*;

use super::{
    Id, Stage, check_port_space, rdma_destroy_id, rdma_destroy_qp, rdma_destroy_srq, release_event,
    sockaddr::from_c,
};
use crate::{
    call::{INVALID, Result, admit, input, minus_one, output},
    object::public,
    process,
    verbs::with_extended,
    wait::{self, Attempt},
};

/// How a passive endpoint makes the queue pair of each connection.
#[derive(Clone, Copy)]
pub(super) struct Template(ibv_qp_init_attr);

// SAFETY: the objects that it names may be used from any thread.
unsafe impl Send for Template {}

impl Template {
    /// # Safety
    /// The objects that it names are valid.
    unsafe fn apply(&mut self, id: &Arc<Id>, pd: *mut ibv_pd) -> Result<()> {
        // SAFETY: the program keeps the PD and queues of a template alive for as long as it
        // listens.
        with_extended(pd, &mut self.0, |asked| unsafe { id.create_qp(asked) })
    }
}

pub(crate) unsafe extern "C" fn rdma_create_ep(
    out: *mut *mut rdma_cm_id,
    addresses: *mut rdma_addrinfo,
    pd: *mut ibv_pd,
    attributes: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: `addresses` and the addresses in it are readable, `pd` and the queues are null or
    // live, and the outputs are writable.
    minus_one(|| unsafe {
        process::start();
        admit(Call::CreateId)?;
        let addresses = input(addresses)?;
        check_port_space(addresses.ai_port_space as u32)?;
        let (source, peer) = (from_c(addresses.ai_src_addr)?, from_c(addresses.ai_dst_addr)?);
        let qp_type = addresses.ai_qp_type as u32;
        let template = attributes.as_ref().map(|it| Template(ibv_qp_init_attr { qp_type, ..*it }));
        let id = Id::create(None, ptr::null_mut(), Stage::Idle)?;
        id.set_port_space(addresses.ai_port_space as u32);
        let handle = id.clone().publish();
        let prepare = || {
            if addresses.ai_flags & RAI_PASSIVE != 0 {
                admit(Call::BindAddr)?;
                id.bind(source.ok_or(INVALID)?, true)?;
                id.inner().template = template;
                if !pd.is_null() {
                    public!(id.pd).set(pd);
                }
                return Ok(());
            }
            id.resolve_address(source, peer.ok_or(INVALID)?)?;
            id.resolve_route()?;
            let Some(mut template) = template else { return Ok(()) };
            template.apply(&id, pd).and_then(|()| output(attributes, template.0))
        };
        prepare().and_then(|()| output(out, handle)).inspect_err(|_| rdma_destroy_ep(handle))
    })
}

pub(crate) unsafe extern "C" fn rdma_destroy_ep(id: *mut rdma_cm_id) {
    // SAFETY: `id` is null or live, and only the last of these calls frees it.
    unsafe {
        rdma_destroy_qp(id);
        rdma_destroy_srq(id);
        rdma_destroy_id(id);
    }
}

pub(crate) unsafe extern "C-unwind" fn rdma_get_request(
    listener: *mut rdma_cm_id,
    out: *mut *mut rdma_cm_id,
) -> c_int {
    // SAFETY: `listener` is null or stays live while a thread waits on it, and the output is null
    // or writable.
    wait::for_event(move || unsafe {
        let listener = Id::get(listener)?;
        let inner = listener.inner();
        let is_listening = matches!(inner.stage, super::Stage::Listening { .. });
        if !inner.is_synchronous || !is_listening || out.is_null() {
            return Err(INVALID);
        }
        let (channel, template) = (inner.channel.clone(), inner.template);
        drop(inner);
        let Some(event) = channel.take()? else { return Ok(channel.nothing_yet()) };
        let handle = (*event).id;
        let id = Id::get(handle)?;
        if let Some(Err(errno)) =
            template.map(|mut template| template.apply(&id, public!(listener.pd).get()))
        {
            release_event(event)?;
            rdma_destroy_id(handle);
            return Err(errno);
        }
        public!(id.event).set(event);
        output(out, handle).map(|()| Attempt::Taken)
    })
}
