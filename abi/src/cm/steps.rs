//! The attributes with which rdma_cm would step a QP through its states.

use std::ffi::c_int;

use iwarp_rnic::{Gid, ReadDepths};
use iwarp_sys::*;

use super::{Id, Stage};
use crate::{
    call::{INVALID, Result, in_out, minus_one, output},
    object::public,
    process,
    verbs::{DEEPEST, PORT},
};

impl Id {
    /// The attributes of one step, and their mask. The peer's QP number is left out, so that no step
    /// connects a QP by itself.
    pub(super) fn step_to(&self, qp_state: u32) -> Result<(ibv_qp_attr, u32)> {
        let mut step = ibv_qp_attr { qp_state, port_num: PORT, ..Default::default() };
        if self.is_datagram() {
            step.qkey = RDMA_UDP_QKEY;
            return Ok((step, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
        }
        let ReadDepths { ird, ord } =
            if let Stage::Connected(_, depths) = self.inner().stage { depths } else { DEEPEST };
        step.qp_access_flags =
            IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
        (step.max_rd_atomic, step.max_dest_rd_atomic) =
            (ord.min(DEEPEST.ord) as u8, ird.min(DEEPEST.ird) as u8);
        let mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT;
        if qp_state != IBV_QPS_RTR || !process::mimics_roce() {
            return Ok((step, mask));
        }
        let rdma_ib_addr { sgid, dgid, .. } = public!(self.route.addr.ibaddr).get();
        let sgid_index = process::gids()?.index_for(Gid(sgid.raw).address());
        let grh = ibv_global_route { dgid, sgid_index, hop_limit: u8::MAX, ..Default::default() };
        step.ah_attr = ibv_ah_attr { grh, is_global: 1, port_num: PORT, ..Default::default() };
        step.path_mtu = IBV_MTU_4096;
        Ok((step, mask | IBV_QP_AV | IBV_QP_PATH_MTU))
    }
}

pub(crate) unsafe extern "C" fn rdma_init_qp_attr(
    id: *mut rdma_cm_id,
    attributes: *mut ibv_qp_attr,
    mask: *mut u32,
) -> c_int {
    // SAFETY: `id` is null or live, and `attributes` and `mask` are null or writable.
    minus_one(|| unsafe {
        let (id, attributes) = (Id::get(id)?, in_out(attributes)?);
        let is_step = (IBV_QPS_INIT..=IBV_QPS_RTS).contains(&attributes.qp_state);
        if !is_step || public!(id.verbs).get().is_null() {
            return Err(INVALID);
        }
        let (step, step_mask) = id.step_to(attributes.qp_state)?;
        *attributes = step;
        output(mask, step_mask)
    })
}
