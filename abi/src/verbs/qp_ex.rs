//! Work requests that are built by calls, and posted together or not at all.
//!
//! Beyond the contract of the module `verbs`, programs promise to build, complete or abort a batch
//! only on the thread that called `ibv_wr_start`.

use std::{
    ffi::{c_int, c_void},
    mem,
    ops::Range,
    ptr,
};

use iwarp_rnic::{Staged, fault::Call, limits};
use iwarp_sys::*;

use super::{Qp, Transport, WrId, post};
use crate::{
    call::{Errno, Result, admit, array, guard, input, invalid, pointer, status, unsupported},
    object::public,
};

const OPERATIONS: u64 = IBV_QP_EX_WITH_RDMA_WRITE
    | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
    | IBV_QP_EX_WITH_SEND
    | IBV_QP_EX_WITH_SEND_WITH_IMM
    | IBV_QP_EX_WITH_SEND_WITH_INV
    | IBV_QP_EX_WITH_RDMA_READ
    | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
    | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD
    | IBV_QP_EX_WITH_LOCAL_INV
    | IBV_QP_EX_WITH_BIND_MW;

/// The table of calls for a new queue pair, which is empty unless the program asked for them.
pub(super) fn calls(asked: &ibv_qp_init_attr_ex) -> Result<ibv_qp_ex> {
    if asked.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS == 0 {
        return Ok(ibv_qp_ex::default());
    }
    let sends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    if asked.qp_type == IBV_QPT_UD && asked.send_ops_flags & !sends != 0 {
        return Err(unsupported("anything but Sends on a UD queue pair"));
    }
    if asked.send_ops_flags & !OPERATIONS != 0 {
        return Err(unsupported("TSO, Flush or Atomic Write"));
    }
    Ok(ibv_qp_ex {
        wr_start: Some(start),
        wr_complete: Some(complete),
        wr_abort: Some(abort),
        wr_send: Some(send),
        wr_send_imm: Some(send_imm),
        wr_send_inv: Some(send_inv),
        wr_rdma_write: Some(write),
        wr_rdma_write_imm: Some(write_imm),
        wr_rdma_read: Some(read),
        wr_atomic_cmp_swp: Some(compare_swap),
        wr_atomic_fetch_add: Some(fetch_add),
        wr_bind_mw: Some(bind),
        wr_local_inv: Some(invalidate),
        wr_set_ud_addr: Some(set_ud_addr),
        wr_set_sge: Some(set_sge),
        wr_set_sge_list: Some(set_sge_list),
        wr_set_inline_data: Some(set_inline_data),
        wr_set_inline_data_list: Some(set_inline_data_list),
        ..Default::default()
    })
}

pub(crate) unsafe extern "C" fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> *mut ibv_qp_ex {
    pointer(|| {
        // SAFETY: `qp` is null or a QP that the program has not destroyed.
        let qp = unsafe { Qp::get(qp.cast()) }?;
        match public!(qp.wr_start).get() {
            Some(_) => Ok(qp.as_ptr()),
            None => Err(invalid("the queue pair was created without send_ops_flags")),
        }
    })
}

/// The requests since `ibv_wr_start`. The next batch reuses its memory.
#[derive(Default)]
pub(super) struct Batch {
    requests: Vec<(ibv_send_wr, Data)>,
    sges: Vec<ibv_sge>,
    inline: Vec<u8>,
    staged: Staged<WrId>,
    /// The first, which `ibv_wr_complete` reports.
    error: Option<Errno>,
}

// SAFETY: its pointers name windows and regions, which any thread may use.
unsafe impl Send for Batch {}

/// Where in its batch a request's data is.
enum Data {
    Sges(Range<usize>),
    Inline(Range<usize>),
}

impl Batch {
    fn set_data(&mut self, data: Data) -> Result<()> {
        let last = self.requests.last_mut().ok_or_else(|| invalid("data before any request"))?;
        last.1 = data;
        Ok(())
    }

    /// # Safety
    /// The windows, regions and address handles that its requests name are valid.
    unsafe fn post(&mut self, qp: &Qp) -> Result<()> {
        admit(Call::PostSend)?;
        self.error.map_or(Ok(()), Err)?;
        let refused = |it| post::refused_send(it, qp);
        let mut staged = mem::take(&mut self.staged);
        // SAFETY: the caller promises what the requests name, and each builder has filled its
        // opcode's fields.
        let outcome = unsafe {
            match &qp.transport {
                Transport::Rc(rc) => rc.posting().map_err(Errno::from).and_then(|mut posting| {
                    self.each(|wr| {
                        post::translate(wr, qp.signals_all, |wr| {
                            posting.stage(wr, &mut staged).map_err(refused)
                        })
                    })?;
                    posting.commit(&mut staged);
                    Ok(())
                }),
                Transport::Ud(ud) => ud.send(|datagrams| {
                    let added = self.each(|wr| {
                        let to = post::destination(wr)?;
                        post::translate(wr, qp.signals_all, |wr| {
                            datagrams.push(wr, to).map_err(refused)
                        })
                    });
                    added.inspect_err(|_| datagrams.clear())
                }),
            }
        };
        self.staged = staged;
        outcome
    }

    /// Hands each request to `take`, with a gather list that lasts for that call.
    fn each(&mut self, mut take: impl FnMut(&ibv_send_wr) -> Result<()>) -> Result<()> {
        for (wr, data) in &mut self.requests {
            let copy;
            let list = match data {
                Data::Sges(range) => &self.sges[range.clone()],
                Data::Inline(range) => {
                    let addr = self.inline[range.clone()].as_ptr().expose_provenance() as u64;
                    wr.send_flags |= IBV_SEND_INLINE;
                    copy = [ibv_sge { addr, length: range.len() as u32, lkey: 0 }];
                    &copy
                }
            };
            (wr.sg_list, wr.num_sge) = (list.as_ptr().cast_mut(), list.len() as c_int);
            take(wr)?;
        }
        Ok(())
    }

    fn clear(&mut self) {
        self.requests.clear();
        self.sges.clear();
        self.inline.clear();
        self.staged.clear();
        self.error = None;
    }
}

unsafe extern "C" fn start(qp: *mut ibv_qp_ex) {
    // SAFETY: `qp` is null or a QP that the program has not destroyed.
    let _ = unsafe { Qp::get(qp) }.map(|qp| qp.batch.enter());
}

unsafe extern "C" fn complete(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: `qp` is live, this thread has called `ibv_wr_start`, and the batch's windows and
    // regions are still live.
    unsafe {
        let outcome = status(|| Qp::get(qp).and_then(|qp| qp.batch.with(|batch| batch.post(&qp))));
        abort(qp);
        outcome
    }
}

unsafe extern "C" fn abort(qp: *mut ibv_qp_ex) {
    // SAFETY: `qp` is live, and this thread has entered its section in `ibv_wr_start`.
    unsafe {
        let Ok(qp) = Qp::get(qp) else { return };
        qp.batch.with(Batch::clear);
        qp.batch.leave();
    }
}

/// Changes the batch, unless it has already failed.
///
/// # Safety
/// See this module.
#[inline]
unsafe fn edit(qp: *mut ibv_qp_ex, change: impl FnOnce(&mut Batch) -> Result<()>) {
    // SAFETY: `qp` is live, this thread has entered its section, and `change` does not enter it
    // again.
    unsafe {
        let Ok(qp) = Qp::get(qp) else { return };
        qp.batch.with(|batch| batch.error = batch.error.or_else(|| guard(|| change(batch)).err()));
    }
}

/// Defines calls that each begin a request, of which they give the fields that are their own.
macro_rules! builders {
    ($($name:ident($($argument:ident: $type:ty),*) => $wr:expr;)*) => {$(
        unsafe extern "C" fn $name(qp: *mut ibv_qp_ex $(, $argument: $type)*) {
            // SAFETY: `qp` is live, this thread has called `ibv_wr_start`, and any pointer argument
            // is readable.
            unsafe { edit(qp, |batch| begin(batch, &*Qp::get(qp)?, $wr)) }
        }
    )*};
}

builders! {
    send() => plain(IBV_WR_SEND, 0);
    send_imm(data: u32) => plain(IBV_WR_SEND_WITH_IMM, data);
    send_inv(rkey: u32) => plain(IBV_WR_SEND_WITH_INV, rkey);
    invalidate(rkey: u32) => plain(IBV_WR_LOCAL_INV, rkey);
    read(rkey: u32, address: u64) => rdma(plain(IBV_WR_RDMA_READ, 0), rkey, address);
    write(rkey: u32, address: u64) => rdma(plain(IBV_WR_RDMA_WRITE, 0), rkey, address);
    write_imm(rkey: u32, address: u64, data: u32) =>
        rdma(plain(IBV_WR_RDMA_WRITE_WITH_IMM, data), rkey, address);
    fetch_add(rkey: u32, address: u64, add: u64) =>
        atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, [add, 0]);
    compare_swap(rkey: u32, address: u64, compare: u64, swap: u64) =>
        atomic(IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, [compare, swap]);
    bind(mw: *mut ibv_mw, rkey: u32, info: *const ibv_mw_bind_info) => ibv_send_wr {
        bind_mw: ibv_send_wr_bind_mw { mw, rkey, bind_info: *input(info)? },
        ..plain(IBV_WR_BIND_MW, 0)
    };
}

#[inline]
fn begin(batch: &mut Batch, qp: &Qp, wr: ibv_send_wr) -> Result<()> {
    if batch.requests.len() >= limits::QUEUE_DEPTH as usize {
        return Err(Errno(libc::ENOMEM));
    }
    // Here the call that sets the data says whether it is inline.
    let send_flags = public!(qp.wr_flags).get() & !IBV_SEND_INLINE;
    let wr_id = public!(qp.wr_id).get();
    batch.requests.push((ibv_send_wr { wr_id, send_flags, ..wr }, Data::Sges(0..0)));
    Ok(())
}

fn plain(opcode: u32, imm_data: u32) -> ibv_send_wr {
    ibv_send_wr { opcode, imm_data, ..Default::default() }
}

fn rdma(mut wr: ibv_send_wr, rkey: u32, remote_addr: u64) -> ibv_send_wr {
    wr.wr.rdma = ibv_send_wr_rdma { remote_addr, rkey };
    wr
}

fn atomic(opcode: u32, rkey: u32, remote_addr: u64, [compare_add, swap]: [u64; 2]) -> ibv_send_wr {
    let mut wr = plain(opcode, 0);
    wr.wr.atomic = ibv_send_wr_atomic { remote_addr, compare_add, swap, rkey };
    wr
}

unsafe extern "C" fn set_ud_addr(
    qp: *mut ibv_qp_ex,
    ah: *mut ibv_ah,
    remote_qpn: u32,
    remote_qkey: u32,
) {
    let address = |batch: &mut Batch| {
        let (wr, _) =
            batch.requests.last_mut().ok_or_else(|| invalid("an address before any request"))?;
        wr.wr.ud = ibv_send_wr_ud { ah, remote_qpn, remote_qkey };
        Ok(())
    };
    // SAFETY: this thread has called `ibv_wr_start` on `qp`.
    unsafe { edit(qp, address) }
}

unsafe extern "C" fn set_sge(qp: *mut ibv_qp_ex, lkey: u32, addr: u64, length: u32) {
    // SAFETY: this thread has called `ibv_wr_start` on `qp`, and the one entry outlives the call.
    unsafe { set_sge_list(qp, 1, &ibv_sge { addr, length, lkey }) }
}

unsafe extern "C" fn set_sge_list(qp: *mut ibv_qp_ex, count: usize, list: *const ibv_sge) {
    // SAFETY: this thread has called `ibv_wr_start` on `qp`, and the list has `count` entries.
    unsafe {
        edit(qp, |batch| {
            if count > limits::SGES as usize {
                return Err(invalid("too many gather entries"));
            }
            let start = batch.sges.len();
            batch.sges.extend_from_slice(array(list, count)?);
            batch.set_data(Data::Sges(start..batch.sges.len()))
        });
    }
}

unsafe extern "C" fn set_inline_data(qp: *mut ibv_qp_ex, addr: *mut c_void, length: usize) {
    // SAFETY: this thread has called `ibv_wr_start` on `qp`, and `addr` holds `length` bytes.
    unsafe { set_inline_data_list(qp, 1, ptr::from_ref(&ibv_data_buf { addr, length })) }
}

/// The bytes are copied now, since the program may reuse its buffers before the batch is complete.
unsafe extern "C" fn set_inline_data_list(
    qp: *mut ibv_qp_ex,
    count: usize,
    list: *const ibv_data_buf,
) {
    // SAFETY: this thread has called `ibv_wr_start` on `qp`, and each of the `count` buffers is
    // readable.
    unsafe {
        edit(qp, |batch| {
            let start = batch.inline.len();
            for piece in array(list, count)? {
                if piece.length > limits::INLINE as usize - (batch.inline.len() - start) {
                    return Err(invalid("too much inline data"));
                }
                batch.inline.extend_from_slice(array(piece.addr.cast(), piece.length)?);
            }
            batch.set_data(Data::Inline(start..batch.inline.len()))
        });
    }
}
