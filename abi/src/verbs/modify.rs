//! A QP's state and attributes.

use std::ffi::c_int;

use iwarp_rnic::{Modify, PeerPath, QpState, ReadDepths, Retries, Route, fault::Call, limits, log};
use iwarp_sys::*;

use super::{PORT, Qp, Transport, gid::dgid, memory::rights};
use crate::{
    call::{Result, admit, input, invalid, output, status, unsupported},
    object::public,
    process,
};

const STATES: [(u32, QpState); 6] = [
    (IBV_QPS_RESET, QpState::Reset),
    (IBV_QPS_INIT, QpState::Init),
    (IBV_QPS_RTR, QpState::Rtr),
    (IBV_QPS_RTS, QpState::Rts),
    (IBV_QPS_SQD, QpState::Sqd),
    (IBV_QPS_ERR, QpState::Error),
];

impl Qp {
    fn state(&self) -> u32 {
        let state = match &self.transport {
            Transport::Rc(qp) => qp.state(),
            Transport::Ud(qp) => qp.state(),
        };
        STATES.iter().find(|(_, it)| *it == state).map_or(IBV_QPS_ERR, |(number, _)| *number)
    }

    pub(crate) fn modify(&self, asked: &ibv_qp_attr, mask: u32) -> Result<()> {
        check(asked, mask)?;
        let (mut attributes, has) = (self.attributes.lock(), |flag| mask & flag != 0);
        let named = STATES.iter().find(|(number, _)| *number == asked.qp_state).map(|it| it.1);
        let state = has(IBV_QP_STATE).then(|| named.ok_or_else(|| invalid("no such state")));
        let state = state.transpose()?;
        let mut next = *attributes;
        if state == Some(QpState::Rtr) && has(IBV_QP_DEST_QPN) {
            // These come with the step to RTS. Until then nothing is to fail for them.
            (next.timeout, next.rnr_retry) = (Retries::PATIENT.timeout, Retries::PATIENT.rnr_retry);
        }
        remember(&mut next, asked, mask);
        match &self.transport {
            Transport::Ud(qp) => qp.modify(state, next.qkey)?,
            Transport::Rc(qp) => {
                let is_direct =
                    state == Some(QpState::Rtr) && has(IBV_QP_DEST_QPN) && qp.cm_depths().is_none();
                let ibv_qp_attr { timeout, retry_cnt, rnr_retry, min_rnr_timer, .. } = next;
                qp.modify(Modify {
                    state,
                    remote_rights: rights(next.qp_access_flags),
                    retries: Retries { timeout, retry_cnt, rnr_retry, min_rnr_timer },
                    path: is_direct.then(|| path(asked)).transpose()?,
                    sq_psn: has(IBV_QP_SQ_PSN).then_some(asked.sq_psn),
                })?;
                if is_direct {
                    self.mark_pd_direct();
                } else if state == Some(QpState::Reset) {
                    self.tell_owner_of_reset();
                }
            }
        }
        *attributes = next;
        public!(self.qp_base.state).set(self.state());
        Ok(())
    }

    /// Notes what rdma_cm would set on InfiniBand. It is only read back: TCP has its own timers.
    pub(crate) fn describe_connection(&self, asked: &ibv_qp_attr, mask: u32) {
        remember(&mut self.attributes.lock(), asked, mask);
    }
}

/// No GID means this host.
fn path(asked: &ibv_qp_attr) -> Result<PeerPath> {
    let route = match dgid(&asked.ah_attr) {
        Some(peer) => process::gids()?
            .route(asked.ah_attr.grh.sgid_index, peer)
            .inspect_err(|why| log::warn(None, why))?,
        None => Route::loopback(),
    };
    Ok(PeerPath { route, dest_qpn: asked.dest_qp_num, rq_psn: asked.rq_psn })
}

fn check(asked: &ibv_qp_attr, mask: u32) -> Result<()> {
    let has = |flag| mask & flag != 0;
    let is_deep = |depth: u8| u16::from(depth) > limits::READ_DEPTH;
    if has(IBV_QP_CAP | IBV_QP_ALT_PATH | IBV_QP_RATE_LIMIT) {
        Err(unsupported("resizing a queue pair, alternate paths or rate limits"))
    } else if has(IBV_QP_PORT) && asked.port_num != PORT {
        Err(invalid("the device has only port 1"))
    } else if has(IBV_QP_PKEY_INDEX) && asked.pkey_index != 0 {
        Err(invalid("the port has one partition key"))
    } else if has(IBV_QP_MAX_QP_RD_ATOMIC) && is_deep(asked.max_rd_atomic)
        || has(IBV_QP_MAX_DEST_RD_ATOMIC) && is_deep(asked.max_dest_rd_atomic)
    {
        Err(invalid(format_args!("at most {} Reads can be outstanding", limits::READ_DEPTH)))
    } else {
        Ok(())
    }
}

fn remember(attributes: &mut ibv_qp_attr, asked: &ibv_qp_attr, mask: u32) {
    macro_rules! copy {
        ($($flag:ident => $field:ident,)*) => {
            $(if mask & $flag != 0 { attributes.$field = asked.$field; })*
        };
    }
    copy! {
        IBV_QP_ACCESS_FLAGS => qp_access_flags,
        IBV_QP_PORT => port_num,
        IBV_QP_QKEY => qkey,
        IBV_QP_AV => ah_attr,
        IBV_QP_PATH_MTU => path_mtu,
        IBV_QP_TIMEOUT => timeout,
        IBV_QP_RETRY_CNT => retry_cnt,
        IBV_QP_RNR_RETRY => rnr_retry,
        IBV_QP_RQ_PSN => rq_psn,
        IBV_QP_SQ_PSN => sq_psn,
        IBV_QP_MAX_QP_RD_ATOMIC => max_rd_atomic,
        IBV_QP_MAX_DEST_RD_ATOMIC => max_dest_rd_atomic,
        IBV_QP_MIN_RNR_TIMER => min_rnr_timer,
        IBV_QP_DEST_QPN => dest_qp_num,
    }
}

pub(crate) unsafe extern "C" fn ibv_modify_qp(
    qp: *mut ibv_qp,
    attributes: *mut ibv_qp_attr,
    mask: u32,
) -> c_int {
    status(|| {
        admit(Call::ModifyQp)?;
        // SAFETY: `qp` is null or live, and `attributes` is null or readable.
        unsafe { Qp::get(qp.cast())?.modify(input(attributes)?, mask) }
    })
}

pub(crate) unsafe extern "C" fn ibv_query_qp(
    qp: *mut ibv_qp,
    attributes: *mut ibv_qp_attr,
    _mask: u32,
    initial: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: `qp` is null or live, and both outputs are null or writable.
    status(|| unsafe {
        admit(Call::QueryQp)?;
        let qp = Qp::get(qp.cast())?;
        let (set, qp_state) = (qp.attributes.lock(), qp.state());
        let mut found = ibv_qp_attr { qp_state, cur_qp_state: qp_state, cap: qp.cap, ..*set };
        if let Some(ReadDepths { ird, ord }) = qp.transport.rc().and_then(|rc| rc.cm_depths()) {
            [found.max_dest_rd_atomic, found.max_rd_atomic] =
                [ird, ord].map(|depth| depth.try_into().unwrap_or(u8::MAX));
        }
        output(attributes, found)?;
        public!(qp.qp_base.state).set(qp_state);
        let created_with = ibv_qp_init_attr {
            qp_context: public!(qp.qp_base.qp_context).get(),
            send_cq: public!(qp.qp_base.send_cq).get(),
            recv_cq: public!(qp.qp_base.recv_cq).get(),
            srq: public!(qp.qp_base.srq).get(),
            cap: qp.cap,
            qp_type: public!(qp.qp_base.qp_type).get(),
            sq_sig_all: qp.signals_all.into(),
        };
        output(initial, created_with)
    })
}

/// Only a message's last word is sure to be stored last, which is less than this asks.
pub(crate) unsafe extern "C" fn ibv_query_qp_data_in_order(
    _: *mut ibv_qp,
    _: u32,
    _: u32,
) -> c_int {
    0
}
