//! Memory that the device allocates, and registration by a struct. Both came after rdma-core 44,
//! whose types `iwarp-sys` has. A device without memory of its own gives the C library's.

use std::{
    ffi::{c_int, c_uint, c_void},
    ptr,
};

use iwarp_sys::*;

use super::ibv_reg_mr_iova2;
use crate::call::{Errno, INVALID, input, minus_one, output, pointer, unsupported};

const HAS_IOVA: u64 = 1 << 0;
const HAS_ADDRESS: u64 = 1 << 1;
const HAS_BUFFER: u64 = 1 << 5;
const PAGE: usize = 4096;

/// `ibv_buf`, which programs know only by its address.
pub(crate) struct Buffer {
    pd: *mut ibv_pd,
    start: *mut c_void,
    len: usize,
}

/// `ibv_mr_init_attr`. Its last field exists only if the mask says so.
#[repr(C)]
pub(crate) struct RegionAttributes {
    length: usize,
    access: c_int,
    comp_mask: u64,
    iova: u64,
    addr: *mut c_void,
    fd: c_int,
    fd_offset: u64,
    dmah: *mut c_void,
    buf: *mut Buffer,
}

pub(crate) unsafe extern "C" fn ibv_alloc_buf(
    pd: *mut ibv_pd,
    len: usize,
    handle: *mut *mut Buffer,
) -> *mut c_void {
    pointer(|| {
        if pd.is_null() || handle.is_null() {
            return Err(INVALID);
        }
        let mut start = ptr::null_mut();
        // SAFETY: each call writes one pointer, to a place that is ours or that the program gave.
        unsafe {
            let page = usize::try_from(libc::sysconf(libc::_SC_PAGESIZE)).unwrap_or(PAGE);
            match libc::posix_memalign(&mut start, page, len) {
                0 => output(handle, Box::into_raw(Box::new(Buffer { pd, start, len })))?,
                errno => return Err(Errno(errno)),
            }
        }
        Ok(start)
    })
}

pub(crate) unsafe extern "C" fn ibv_free_buf(buffer: *mut Buffer) {
    if !buffer.is_null() {
        // SAFETY: both allocations are those of `ibv_alloc_buf`, and the program has done with them.
        unsafe { libc::free(Box::from_raw(buffer).start) };
    }
}

/// Plain memory has none.
pub(crate) unsafe extern "C" fn ibv_export_buf_dmabuf_fd(_: *mut Buffer) -> c_int {
    minus_one(|| Err(Errno(libc::ENODATA)))
}

pub(crate) unsafe extern "C" fn ibv_reg_buf_mr(
    pd: *mut ibv_pd,
    buf: *mut Buffer,
    addr: *mut c_void,
    length: usize,
    access: c_int,
) -> *mut ibv_mr {
    let (comp_mask, dmah) = (HAS_BUFFER | HAS_ADDRESS, ptr::null_mut());
    let asked = RegionAttributes {
        length,
        access,
        comp_mask,
        iova: 0,
        addr,
        fd: -1,
        fd_offset: 0,
        dmah,
        buf,
    };
    // SAFETY: the attributes are whole, and the memory that they name stays mapped.
    unsafe { ibv_reg_mr_ex(pd, &asked) }
}

pub(crate) unsafe extern "C" fn ibv_reg_mr_ex(
    pd: *mut ibv_pd,
    asked: *const RegionAttributes,
) -> *mut ibv_mr {
    // SAFETY: only those fields are read that the program's mask says it has filled in.
    pointer(|| unsafe {
        let mask = if asked.is_null() { Err(INVALID) } else { Ok((*asked).comp_mask) }?;
        if mask & !(HAS_IOVA | HAS_ADDRESS | HAS_BUFFER) != 0 {
            return Err(unsupported("dma-buf or DMA handles"));
        }
        let start = if mask & HAS_ADDRESS == 0 { Err(INVALID) } else { Ok((*asked).addr) }?;
        let len = (*asked).length;
        if mask & HAS_BUFFER != 0 {
            let buffer = input((*asked).buf)?;
            let offset = start.addr().checked_sub(buffer.start.addr());
            let room = offset.and_then(|offset| buffer.len.checked_sub(offset));
            if buffer.pd != pd || room.is_none_or(|room| room < len) {
                return Err(INVALID);
            }
        }
        let base = if mask & HAS_IOVA == 0 { start.addr() as u64 } else { (*asked).iova };
        // It has set `errno` if it fails.
        Ok(ibv_reg_mr_iova2(pd, start, len, base, (*asked).access as c_uint))
    })
}
