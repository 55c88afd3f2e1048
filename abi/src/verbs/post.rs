//! Posting lists of work requests.

use std::{ffi::c_int, io::IoSlice, ptr};

use arrayvec::ArrayVec;
use iwarp_rnic::{
    Access, Action, Atomic, Binding, Destination, Error, Operation, Payload, Refused, Remote, Sge,
    Stag, WindowKey, WorkRequest, fault::Call, limits,
};
use iwarp_sys::*;

use super::{
    Context, Qp, Srq, Transport, WrId, ah::Ah, explain_exact_size, memory::Mw, memory::RIGHTS,
};
use crate::call::{Errno, Result, admit, array, input, invalid, output, status};

/// Posts each request of a list, and names the one that fails in `bad`.
///
/// # Safety
/// The list is valid, and `bad` is null or writable.
#[inline]
unsafe fn post_each<W, P>(
    mut request: *mut W,
    bad: *mut *mut W,
    next: impl Fn(&W) -> *mut W,
    target: Result<P>,
    post: impl Fn(&mut P, &W) -> Result<()>,
) -> Result<()> {
    let outcome = target.and_then(|mut target| {
        // SAFETY: each link of the list is null or a readable request.
        while let Some(current) = unsafe { request.as_ref() } {
            post(&mut target, current)?;
            request = next(current);
        }
        Ok(())
    });
    // SAFETY: `bad` is null or has room for a pointer.
    outcome.inspect_err(|_| _ = unsafe { output(bad, request) })
}

/// # Safety
/// `first` is valid for `count` entries.
#[inline]
unsafe fn sges<'a>(first: *const ibv_sge, count: c_int) -> Result<&'a [Sge]> {
    // SAFETY: the two types have one layout.
    unsafe { array(first.cast(), count) }
}

/// Programs such as libfabric post receives until the queue is full, so that merits no warning.
#[cold]
fn refused_receive(refused: Refused<WrId>, depth: u32, context: &Context) -> Errno {
    let Error::QueueFull = refused.error else { return refused.into() };
    explain_exact_size(depth, context);
    Errno(libc::ENOMEM)
}

#[cold]
pub(super) fn refused_send(refused: Refused<WrId>, qp: &Qp) -> Errno {
    if let Error::QueueFull = refused.error {
        explain_exact_size(qp.cap.max_send_wr, &qp.context);
    }
    refused.into()
}

pub(super) unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    first: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: `qp` is null or live, each request and what its opcode names is valid, and `bad` is
    // null or writable.
    status(|| unsafe {
        let qp = Qp::get(qp.cast())?;
        let (admitted, refused) = (admit(Call::PostSend), |it| refused_send(it, &qp));
        match &qp.transport {
            Transport::Rc(rc) => {
                let posting = admitted.and_then(|()| Ok(rc.posting()?));
                post_each(
                    first,
                    bad,
                    |wr| wr.next,
                    posting,
                    |posting, wr| {
                        let is_last = wr.next.is_null();
                        translate(wr, qp.signals_all, |wr| {
                            if is_last { posting.send_last(wr) } else { posting.send(wr) }
                                .map_err(refused)
                        })
                    },
                )
            }
            Transport::Ud(ud) => ud.send(|datagrams| {
                post_each(
                    first,
                    bad,
                    |wr| wr.next,
                    admitted.map(|()| datagrams),
                    |datagrams, wr| {
                        let to = destination(wr)?;
                        translate(wr, qp.signals_all, |wr| datagrams.push(wr, to).map_err(refused))
                    },
                )
            }),
        }
    })
}

pub(super) unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: `qp` is null or live, each request has its `num_sge` entries, and `bad` is null or
    // writable.
    status(|| unsafe {
        let qp = Qp::get(qp.cast())?;
        let admitted = admit(Call::PostRecv);
        let refused = |it| refused_receive(it, qp.cap.max_recv_wr, &qp.context);
        match &qp.transport {
            Transport::Rc(rc) => {
                let posting = admitted.and_then(|()| Ok(rc.posting()?));
                post_each(
                    first,
                    bad,
                    |wr| wr.next,
                    posting,
                    |posting, wr| {
                        posting.receive(sges(wr.sg_list, wr.num_sge)?, wr.wr_id).map_err(refused)
                    },
                )
            }
            Transport::Ud(ud) => post_each(
                first,
                bad,
                |wr| wr.next,
                admitted,
                |(), wr| ud.receive(sges(wr.sg_list, wr.num_sge)?, wr.wr_id).map_err(refused),
            ),
        }
    })
}

pub(super) unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: `srq` is null or live, each request has its `num_sge` entries, and `bad` is null or
    // writable.
    status(|| unsafe {
        post_each(
            first,
            bad,
            |wr| wr.next,
            admit(Call::PostSrqRecv).and_then(|()| Srq::get(srq)),
            |srq, wr| {
                let posted = srq.queue.post(sges(wr.sg_list, wr.num_sge)?, wr.wr_id);
                posted.map_err(|it| refused_receive(it, srq.queue.depth(), &srq.pd.context))
            },
        )
    })
}

/// # Safety
/// The request is for a UD QP, and its address handle is null or live.
pub(super) unsafe fn destination(wr: &ibv_send_wr) -> Result<Destination> {
    if !matches!(wr.opcode, IBV_WR_SEND | IBV_WR_SEND_WITH_IMM) {
        return Err(invalid("a UD queue pair can only send"));
    }
    // SAFETY: that is the member of the union which a Send on such a QP fills.
    unsafe {
        let ibv_send_wr_ud { ah, remote_qpn: qpn, remote_qkey: qkey } = wr.wr.ud;
        Ok(Destination { ah: Ah::get(ah)?.0, qpn, qkey })
    }
}

/// Hands a request to `post` in the device's form.
///
/// # Safety
/// What the request points to is valid, and its unions hold what its opcode says.
#[inline]
pub(super) unsafe fn translate(
    wr: &ibv_send_wr,
    signals_all: bool,
    post: impl FnOnce(WorkRequest<'_, WrId>) -> Result<()>,
) -> Result<()> {
    let has = |flag| wr.send_flags & flag != 0;
    let post = |action: Action<'_>| {
        let (signaled, fence) = (signals_all || has(IBV_SEND_SIGNALED), has(IBV_SEND_FENCE));
        post(WorkRequest { action, signaled, fence, wr_id: wr.wr_id })
    };
    // SAFETY: each union is read only for its opcode. The request's window, gather list and inline
    // bytes are valid.
    unsafe {
        match wr.opcode {
            IBV_WR_LOCAL_INV => return post(Action::Invalidate(Stag(wr.imm_data))),
            IBV_WR_BIND_MW => return post(Action::Bind(binding(&*Mw::get(wr.bind_mw.mw)?, wr)?)),
            _ => {}
        }
        let (operation, list) = (operation(wr)?, sges(wr.sg_list, wr.num_sge)?);
        // The flag means nothing for a Read or an atomic.
        if !has(IBV_SEND_INLINE) || operation.has_response() {
            return post(Action::Transfer(operation, Payload::Registered(list)));
        }
        let mut slices = ArrayVec::<_, { limits::SGES as usize }>::new();
        for sge in list {
            let bytes = array(ptr::with_exposed_provenance(sge.address as usize), sge.len)?;
            slices.try_push(IoSlice::new(bytes)).map_err(|_| invalid("too many gather entries"))?;
        }
        post(Action::Transfer(operation, Payload::Inline(&slices)))
    }
}

/// # Safety
/// The request's unions hold what its opcode says.
#[inline]
unsafe fn operation(wr: &ibv_send_wr) -> Result<Operation> {
    let solicited = wr.send_flags & IBV_SEND_SOLICITED != 0;
    // SAFETY: each is called only for the opcodes that use its field.
    let (remote, atomic) = unsafe {
        (|| Remote { stag: Stag(wr.wr.rdma.rkey), offset: wr.wr.rdma.remote_addr }, || wr.wr.atomic)
    };
    let word = || Remote { stag: Stag(atomic().rkey), offset: atomic().remote_addr };
    Ok(match wr.opcode {
        IBV_WR_SEND => Operation::Send { solicited, invalidate: None },
        IBV_WR_SEND_WITH_INV => Operation::Send { solicited, invalidate: Some(Stag(wr.imm_data)) },
        IBV_WR_RDMA_WRITE => Operation::Write(remote()),
        IBV_WR_RDMA_READ => Operation::Read(remote()),
        IBV_WR_RDMA_WRITE_WITH_IMM => Operation::Immediate {
            write: Some(remote()),
            data: super::immediate::widen(wr.imm_data),
            solicited,
        },
        IBV_WR_ATOMIC_FETCH_AND_ADD => {
            Operation::Atomic(word(), Atomic::FetchAdd { add: atomic().compare_add, mask: 0 })
        }
        IBV_WR_ATOMIC_CMP_AND_SWP => {
            let (compare, swap, all) = (atomic().compare_add, atomic().swap, u64::MAX);
            let swap = Atomic::CompareSwap { compare, compare_mask: all, swap, swap_mask: all };
            Operation::Atomic(word(), swap)
        }
        IBV_WR_SEND_WITH_IMM => {
            Operation::SendImmediate { data: u32::from_be(wr.imm_data), solicited }
        }
        _ => return Err(invalid("unknown opcode")),
    })
}

/// # Safety
/// The request names a valid region.
unsafe fn binding<'a>(window: &'a Mw, wr: &ibv_send_wr) -> Result<Binding<'a>> {
    let ibv_mw_bind_info { mr, addr, length, mw_access_flags: flags } = wr.bind_mw.bind_info;
    Ok(Binding {
        window: &window.0,
        key: WindowKey::Chosen(Stag(wr.bind_mw.rkey)),
        // SAFETY: a bind names a region that is registered, or null.
        region: Stag(unsafe { input(mr) }?.lkey),
        address: addr,
        len: length as usize,
        base: if flags & IBV_ACCESS_ZERO_BASED == 0 { addr } else { 0 },
        access: Access::from_bits_truncate(flags & RIGHTS),
    })
}
