//! Socket calls that gather from, or scatter into, registered memory.
//!
//! They are raw system calls, because libc's wrappers are points at which a C program may cancel
//! the thread.

use std::{
    io,
    marker::PhantomData,
    mem,
    os::fd::{AsRawFd, BorrowedFd},
};

use arrayvec::ArrayVec;

use crate::memory::{Pinned, Pins};

/// Up to `N` ranges to send, of which `PINS` may be registered memory.
pub(crate) struct Gather<'a, const N: usize, const PINS: usize> {
    ranges: ArrayVec<libc::iovec, N>,
    pins: ArrayVec<Pins<'a>, PINS>,
    bytes: PhantomData<&'a [u8]>,
}

impl<'a, const N: usize, const PINS: usize> Gather<'a, N, PINS> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { ranges: ArrayVec::new(), pins: ArrayVec::new(), bytes: PhantomData }
    }

    pub(crate) fn push(&mut self, bytes: &'a [u8]) {
        if !bytes.is_empty() {
            self.ranges.push(range(bytes.as_ptr().cast_mut(), bytes.len()));
        }
    }

    pub(crate) fn push_pinned(&mut self, pinned: Pinned<'a>) {
        self.ranges.push(range(pinned.as_ptr(), pinned.len()));
        self.pins.push(pinned.into_pins());
    }

    pub(crate) fn send(&mut self, socket: BorrowedFd<'_>) -> io::Result<usize> {
        // SAFETY: each range is borrowed or pinned for as long as `self` lives.
        unsafe { transfer(libc::SYS_sendmsg, socket, &mut self.ranges, libc::MSG_NOSIGNAL) }
    }
}

/// Reads into `target`, and what follows into `rest`.
pub(crate) fn read_into_pinned(
    socket: BorrowedFd<'_>,
    target: &Pinned<'_>,
    rest: &mut [u8],
) -> io::Result<usize> {
    assert!(target.is_writable());
    let mut ranges = [range(target.as_ptr(), target.len()), range(rest.as_mut_ptr(), rest.len())];
    // SAFETY: one range is pinned and writable, the other borrowed exclusively.
    unsafe { transfer(libc::SYS_recvmsg, socket, &mut ranges, 0) }
}

/// Appends up to `len` bytes to `target`, and reads what follows into `rest`.
pub(crate) fn read_appending(
    socket: BorrowedFd<'_>,
    target: &mut Vec<u8>,
    len: usize,
    rest: &mut [u8],
) -> io::Result<usize> {
    target.reserve(len);
    let spare = target.spare_capacity_mut().as_mut_ptr().cast();
    let mut ranges = [range(spare, len), range(rest.as_mut_ptr(), rest.len())];
    // SAFETY: both ranges are borrowed exclusively, and the kernel fills them in order.
    unsafe {
        let read = transfer(libc::SYS_recvmsg, socket, &mut ranges, 0)?;
        target.set_len(target.len() + read.min(len));
        Ok(read)
    }
}

fn range(start: *mut u8, len: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast(), iov_len: len }
}

/// # Safety
/// The ranges must be valid for what `call`, which is `sendmsg` or `recvmsg`, does to them.
unsafe fn transfer(
    call: libc::c_long,
    socket: BorrowedFd<'_>,
    ranges: &mut [libc::iovec],
    flags: libc::c_int,
) -> io::Result<usize> {
    // SAFETY: zeros are a valid header, and the caller vouches for the ranges.
    let result = unsafe {
        let mut header: libc::msghdr = mem::zeroed();
        header.msg_iov = ranges.as_mut_ptr();
        header.msg_iovlen = ranges.len() as _;
        libc::syscall(call, socket.as_raw_fd(), &raw mut header, flags)
    };
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
