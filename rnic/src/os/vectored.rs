//! Ranges of memory for the kernel to gather from or scatter into, and the calls that take them.
//!
//! Unlike slices, the ranges may be registered memory that others change meanwhile. The calls are
//! raw system calls, because libc's wrappers are points at which a C program may cancel the thread.

use std::{
    io,
    marker::PhantomData,
    mem,
    os::fd::{AsRawFd, BorrowedFd},
    ptr,
};

use crate::os::copy;

/// Bytes to send. It has the layout of `iovec`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Source<'a>(libc::iovec, PhantomData<&'a [u8]>);

/// Room to receive into. It has the layout of `iovec`.
#[repr(transparent)]
pub(crate) struct Sink<'a>(libc::iovec, PhantomData<&'a mut [u8]>);

impl<'a> Source<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(range(bytes.as_ptr().cast_mut(), bytes.len()), PhantomData)
    }

    /// # Safety
    /// The `len` bytes at `start` stay valid for reading while the result is in use.
    #[inline]
    pub(crate) unsafe fn from_raw(start: *const u8, len: usize) -> Self {
        Self(range(start.cast_mut(), len), PhantomData)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.iov_len
    }

    /// All but its first `count` bytes.
    #[inline]
    pub(crate) fn skip(self, count: usize) -> Self {
        assert!(count <= self.len());
        Self(
            range(self.0.iov_base.cast::<u8>().wrapping_add(count), self.len() - count),
            PhantomData,
        )
    }

    /// Appends up to `limit` of its first bytes to `out`, and returns how many.
    pub(crate) fn append_to(&self, limit: usize, out: &mut Vec<u8>) -> usize {
        let (start, len) = (out.len(), limit.min(self.0.iov_len));
        out.resize(start + len, 0);
        // SAFETY: the range is readable, and `out` is borrowed exclusively, so they do not overlap.
        unsafe { copy::copy_out(self.0.iov_base.cast(), out[start..].as_mut_ptr(), len) };
        len
    }
}

impl<'a> Sink<'a> {
    #[inline]
    pub(crate) fn new(room: &'a mut [u8]) -> Self {
        Self(range(room.as_mut_ptr(), room.len()), PhantomData)
    }

    /// # Safety
    /// The `len` bytes at `start` stay valid for reading and writing while the result is in use,
    /// and no reference to them exists.
    #[inline]
    pub(crate) unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self(range(start, len), PhantomData)
    }

    /// Up to `limit` of its first bytes.
    #[inline]
    pub(crate) fn first(&mut self, limit: usize) -> Sink<'_> {
        Sink(range(self.0.iov_base.cast(), self.0.iov_len.min(limit)), PhantomData)
    }

    /// What it holds.
    pub(crate) fn as_source(&self) -> Source<'_> {
        Source(self.0, PhantomData)
    }

    /// Takes as much of `source` as fits, reading each of its words whole, and becomes the room that
    /// is left. Returns how many bytes that was.
    #[inline]
    pub(crate) fn gather(&mut self, source: Source<'_>) -> usize {
        let (start, len) = (self.0.iov_base.cast::<u8>(), self.0.iov_len.min(source.len()));
        // SAFETY: one range is readable and the other writable, and a sink overlaps no source.
        unsafe { copy::copy_out(source.0.iov_base.cast(), start, len) };
        self.0 = range(start.wrapping_add(len), self.0.iov_len - len);
        len
    }

    /// Overwrites its start with as much of `source` as fits, writing each of its own words whole.
    #[inline]
    pub(crate) fn place(&mut self, source: Source<'_>) -> usize {
        let len = self.0.iov_len.min(source.len());
        // SAFETY: one range is readable and the other writable, and a sink overlaps no source.
        unsafe { copy::copy_across(source.0.iov_base.cast(), self.0.iov_base.cast(), len) };
        len
    }

    /// Overwrites its start with as many of `bytes` as fit, and returns how many.
    pub(crate) fn fill(&mut self, bytes: &[u8]) -> usize {
        self.place(Source::new(bytes))
    }
}

#[inline]
pub(crate) fn send(
    socket: BorrowedFd<'_>,
    sources: &[Source<'_>],
    expects_more: bool,
) -> io::Result<usize> {
    let more = if expects_more { libc::MSG_MORE } else { 0 };
    let (socket, flags) = (socket.as_raw_fd(), libc::MSG_NOSIGNAL | more);
    // SAFETY: the kernel only reads the header and the ranges, and each `Source` is readable.
    outcome(unsafe {
        match sources {
            // The kernel takes one range faster without a header.
            [Source(only, _)] => {
                let (start, len) = (only.iov_base, only.iov_len);
                libc::syscall(libc::SYS_sendto, socket, start, len, flags, NO_ADDRESS, 0)
            }
            _ => libc::syscall(libc::SYS_sendmsg, socket, &header(sources), flags),
        }
    })
}

#[inline]
pub(crate) fn receive(socket: BorrowedFd<'_>, sinks: &mut [Sink<'_>]) -> io::Result<usize> {
    let socket = socket.as_raw_fd();
    // SAFETY: the kernel writes only the header and the ranges, and each `Sink` is writable.
    outcome(unsafe {
        match sinks {
            [Sink(only, _)] => {
                let (start, len) = (only.iov_base, only.iov_len);
                libc::syscall(libc::SYS_recvfrom, socket, start, len, 0, NO_ADDRESS, NO_ADDRESS)
            }
            _ => libc::syscall(libc::SYS_recvmsg, socket, &mut header(sinks), 0),
        }
    })
}

const NO_ADDRESS: *const libc::c_void = ptr::null();

fn range(start: *mut u8, len: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast(), iov_len: len }
}

fn header<Range>(ranges: &[Range]) -> libc::msghdr {
    // SAFETY: the header consists of pointers and integers, for which zero is valid.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    (header.msg_iov, header.msg_iovlen) = (ranges.as_ptr().cast_mut().cast(), ranges.len() as _);
    header
}

#[inline]
fn outcome(result: libc::c_long) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
