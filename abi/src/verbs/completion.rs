//! Completions, as verbs spells them.

use std::ffi::c_int;

use iwarp_rnic::{Cause, Kind, Status, WorkCompletion, fault::Call};
use iwarp_sys::*;

use super::{Cq, WrId};
use crate::call::{INVALID, admit, guard};

pub(super) unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, max: c_int, out: *mut ibv_wc) -> c_int {
    let polled = guard(|| {
        admit(Call::PollCq)?;
        // SAFETY: `cq` is null or a CQ that the program has not destroyed.
        let cq = unsafe { Cq::get(cq.cast()) }?;
        let max = usize::try_from(max).ok().filter(|max| *max == 0 || !out.is_null());
        let mut next = out;
        // SAFETY: the program has room for `max` entries, and no more are taken.
        Ok(cq.queue.poll(max.ok_or(INVALID)?, |completion| unsafe {
            next.write(translate(&completion));
            next = next.add(1);
        }))
    });
    polled.map_or_else(|errno| -errno.0, |count| count as c_int)
}

#[inline]
pub(super) fn translate(done: &WorkCompletion<WrId>) -> ibv_wc {
    let mut wc = ibv_wc {
        wr_id: done.wr_id,
        status: status(done.status, done.kind),
        opcode: match done.kind {
            Kind::Write => IBV_WC_RDMA_WRITE,
            Kind::Read => IBV_WC_RDMA_READ,
            Kind::FetchAdd => IBV_WC_FETCH_ADD,
            Kind::CompareSwap => IBV_WC_COMP_SWAP,
            Kind::Bind => IBV_WC_BIND_MW,
            Kind::Invalidate => IBV_WC_LOCAL_INV,
            Kind::Receive => IBV_WC_RECV,
            _ => IBV_WC_SEND,
        },
        byte_len: done.len,
        qp_num: done.qpn,
        ..Default::default()
    };
    if let Some(data) = done.immediate {
        (wc.opcode, wc.wc_flags) = (IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM);
        wc.imm_data = super::immediate::narrow(data);
    } else if let Some(data) = done.send_immediate {
        (wc.wc_flags, wc.imm_data) = (IBV_WC_WITH_IMM, data.to_be());
    } else if let Some(key) = done.invalidated {
        (wc.wc_flags, wc.imm_data) = (IBV_WC_WITH_INV, key.0);
    }
    if let Some(qpn) = done.source_qpn {
        (wc.src_qp, wc.wc_flags) = (qpn, wc.wc_flags | IBV_WC_GRH);
    }
    if let Status::Refused(cause) = done.status {
        let (layer, error_type, code) = cause.numbers();
        wc.vendor_err = u32::from_be_bytes([0, layer, error_type, code]);
    }
    wc
}

#[inline]
fn status(status: Status, kind: Kind) -> u32 {
    match status {
        Status::Success => IBV_WC_SUCCESS,
        Status::Flushed => IBV_WC_WR_FLUSH_ERR,
        Status::PeerLost => IBV_WC_RETRY_EXC_ERR,
        Status::TooLong => IBV_WC_LOC_LEN_ERR,
        Status::LocalFailure if kind == Kind::Bind => IBV_WC_MW_BIND_ERR,
        Status::LocalFailure => IBV_WC_LOC_PROT_ERR,
        Status::Refused(cause) if cause.is_protection_error() => IBV_WC_REM_ACCESS_ERR,
        Status::Refused(Cause::NO_BUFFER) => IBV_WC_RNR_RETRY_EXC_ERR,
        Status::Refused(Cause::LOCAL_CATASTROPHE) => IBV_WC_REM_OP_ERR,
        Status::Refused(_) => IBV_WC_REM_INV_REQ_ERR,
        Status::Injected(status) => status as u32,
        _ => IBV_WC_GENERAL_ERR,
    }
}
