//! Completion queues that are read one field at a time.
//!
//! Beyond the contract of the module `verbs`, programs promise to read a field, move on or end a
//! round only on the thread whose `ibv_start_poll` succeeded.

use std::ffi::c_int;

use iwarp_rnic::fault::Call;
use iwarp_sys::*;

use super::{Cq, completion::translate, ibv_create_cq};
use crate::{
    call::{Errno, INVALID, Result, admit, input, pointer, status, unsupported},
    object::public,
};

pub(super) unsafe extern "C" fn create_cq_ex(
    context: *mut ibv_context,
    attributes: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    // SAFETY: the context and channel are null or live, and `attributes` is null or readable.
    // Nobody else knows of the new CQ yet.
    pointer(|| unsafe {
        let asked = input(attributes)?;
        check_kind(asked)?;
        let (cqe, vector) = (asked.cqe as c_int, asked.comp_vector as c_int);
        let cq = ibv_create_cq(context, cqe, asked.cq_context, asked.channel, vector);
        let cq = cq.cast::<ibv_cq_ex>();
        install(cq.as_mut().ok_or_else(std::io::Error::last_os_error)?);
        Ok(cq)
    })
}

fn check_kind(asked: &ibv_cq_init_attr_ex) -> Result<()> {
    if asked.wc_flags & !IBV_WC_STANDARD_FLAGS != 0 {
        return Err(unsupported("timestamps, VLANs or tags in completions"));
    }
    match asked.comp_mask {
        0 => Ok(()),
        IBV_CQ_INIT_ATTR_MASK_FLAGS if asked.flags & !IBV_CREATE_CQ_ATTR_SINGLE_THREADED == 0 => {
            Ok(())
        }
        _ => Err(unsupported("these extended attributes of a completion queue")),
    }
}

fn install(cq: &mut ibv_cq_ex) {
    macro_rules! readers {
        ($($slot:ident: $type:ty = $field:ident,)*) => {$(
            unsafe extern "C" fn $slot(cq: *mut ibv_cq_ex) -> $type {
                // SAFETY: `cq` is live, and this thread is between `ibv_start_poll` and
                // `ibv_end_poll`.
                unsafe { Cq::get(cq).map_or(0, |cq| cq.current.with(|wc| wc.0.$field.into())) }
            }
            cq.$slot = Some($slot);
        )*};
    }
    readers! {
        read_opcode: u32 = opcode,
        read_vendor_err: u32 = vendor_err,
        read_byte_len: u32 = byte_len,
        read_imm_data: u32 = imm_data,
        read_qp_num: u32 = qp_num,
        read_src_qp: u32 = src_qp,
        read_wc_flags: u32 = wc_flags,
        read_slid: u32 = slid,
        read_sl: u8 = sl,
        read_dlid_path_bits: u8 = dlid_path_bits,
    }
    cq.start_poll = Some(start_poll);
    cq.next_poll = Some(next_poll);
    cq.end_poll = Some(end_poll);
}

/// The completion that the program is looking at.
#[derive(Default)]
pub(super) struct Current(ibv_wc);

unsafe extern "C" fn start_poll(cq: *mut ibv_cq_ex, options: *mut ibv_poll_cq_attr) -> c_int {
    // SAFETY: `cq` is null or live, and `options` is null or readable. The section is entered
    // before it is used.
    status(|| unsafe {
        admit(Call::PollCq)?;
        let cq = Cq::get(cq)?;
        if options.as_ref().is_some_and(|options| options.comp_mask != 0) {
            return Err(INVALID);
        }
        cq.current.enter();
        advance(&cq).inspect_err(|_| cq.current.leave())
    })
}

unsafe extern "C" fn next_poll(cq: *mut ibv_cq_ex) -> c_int {
    // SAFETY: `cq` is live, and this thread has entered its section in `ibv_start_poll`.
    status(|| unsafe { advance(&*Cq::get(cq)?) })
}

unsafe extern "C" fn end_poll(cq: *mut ibv_cq_ex) {
    // SAFETY: `cq` is live, and this thread has entered its section in `ibv_start_poll`.
    let _ = unsafe { Cq::get(cq).map(|cq| cq.current.leave()) };
}

/// Takes one completion only, so that a round may end anywhere and lose nothing.
///
/// # Safety
/// This thread has entered `cq.current`.
#[inline]
unsafe fn advance(cq: &Cq) -> Result<()> {
    let taken = cq.queue.poll(1, |completion| {
        let wc = translate(&completion);
        public!(cq.wr_id).set(wc.wr_id);
        public!(cq.status).set(wc.status);
        // SAFETY: the caller has entered the section, and the closure only stores.
        unsafe { cq.current.with(|current| current.0 = wc) };
    });
    if taken == 0 { Err(Errno(libc::ENOENT)) } else { Ok(()) }
}
