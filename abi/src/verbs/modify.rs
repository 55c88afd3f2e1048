//! A queue pair's state and attributes.

use std::{
    ffi::c_int,
    sync::{Arc, atomic::Ordering},
};

use iwarp_rnic::{End, ReadDepths, limits};
use iwarp_sys::*;

use super::{PORT, Qp};
use crate::{
    call::{Result, input, invalid, output, status, unsupported},
    object::public,
};

impl Qp {
    fn state(&self) -> u32 {
        self.reporter.state.load(Ordering::Relaxed)
    }

    pub(crate) fn modify(self: &Arc<Self>, asked: &ibv_qp_attr, mask: u32) -> Result<()> {
        check(asked, mask)?;
        let mut attributes = self.attributes.lock();
        let current = self.state();
        let next = if mask & IBV_QP_STATE == 0 { current } else { asked.qp_state };
        // rdma_cm moves a queue pair by itself, and programs repeat the steps that it has taken.
        let is_managed = self.reporter.is_managed();
        let given = if mask & IBV_QP_ACCESS_FLAGS == 0 { &*attributes } else { asked };
        let access = given.qp_access_flags;
        match (current, next) {
            (_, IBV_QPS_RESET) => {
                self.reset();
                self.reporter.state.store(next, Ordering::Relaxed);
            }
            (_, IBV_QPS_ERR) => {
                self.forget_peer();
                self.pair.abort(End::Aborted);
            }
            // This is how iWARP spells an orderly close.
            (IBV_QPS_RTS | IBV_QPS_ERR, IBV_QPS_SQD) => self.pair.disconnect(),
            (_, IBV_QPS_SQD) if is_managed => self.pair.disconnect(),
            (_, IBV_QPS_INIT | IBV_QPS_RTR | IBV_QPS_RTS) if is_managed => {}
            (IBV_QPS_INIT, IBV_QPS_RTR) if mask & IBV_QP_DEST_QPN != 0 => {
                self.name_peer(asked, access)?;
                self.advance(current, next);
            }
            (IBV_QPS_RTR, IBV_QPS_RTS) if mask & IBV_QP_SQ_PSN != 0 => {
                self.advance(current, next);
                self.set_send_psn(asked.sq_psn);
            }
            (IBV_QPS_RESET | IBV_QPS_INIT, IBV_QPS_INIT)
            | (IBV_QPS_INIT, IBV_QPS_RTR)
            | (IBV_QPS_RTR | IBV_QPS_RTS, IBV_QPS_RTS) => self.advance(current, next),
            _ => return Err(invalid(format_args!("no way from state {current} to {next}"))),
        }
        self.restrict(access);
        remember(&mut attributes, asked, mask);
        public!(self.qp_base.state).set(self.state());
        Ok(())
    }

    /// Notes what rdma_cm would set on InfiniBand. It is only read back: TCP has its own timers.
    pub(crate) fn describe_connection(&self, asked: &ibv_qp_attr, mask: u32) {
        remember(&mut self.attributes.lock(), asked, mask);
    }

    /// A connection that has failed meanwhile stays failed.
    fn advance(&self, from: u32, to: u32) {
        let _ =
            self.reporter.state.compare_exchange(from, to, Ordering::Relaxed, Ordering::Relaxed);
    }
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
    // SAFETY: see the module `verbs`.
    status(|| unsafe { Qp::get(qp.cast())?.modify(input(attributes)?, mask) })
}

pub(crate) unsafe extern "C" fn ibv_query_qp(
    qp: *mut ibv_qp,
    attributes: *mut ibv_qp_attr,
    _mask: u32,
    initial: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: see the module `verbs`.
    status(|| unsafe {
        let qp = Qp::get(qp.cast())?;
        let (set, qp_state) = (qp.attributes.lock(), qp.state());
        let mut found = ibv_qp_attr { qp_state, cur_qp_state: qp_state, ..*set };
        if let Some(ReadDepths { ird, ord }) = *qp.reporter.depths.lock() {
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
            cap: set.cap,
            qp_type: IBV_QPT_RC,
            sq_sig_all: qp.signals_all.into(),
        };
        output(initial, created_with)
    })
}

/// Only a message's last byte is sure to be stored last, which is less than this asks.
pub(crate) unsafe extern "C" fn ibv_query_qp_data_in_order(
    _: *mut ibv_qp,
    _: u32,
    _: u32,
) -> c_int {
    0
}
