//! The send and receive families.

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    io::{self, IoSlice, IoSliceMut},
    slice,
};

use arrayvec::ArrayVec;
use iwarp::c_library::{Interest, Stream};
use libc::{iovec, msghdr, sockaddr, socklen_t};

use super::{
    errors,
    socket::{Patience, Subject},
    wait::{self, Step, Timer},
};
use crate::call::{Errno, INVALID, Result, array, guard, in_out, input, output, unsupported};

/// How many of a call's buffers one step takes.
const BATCH: usize = 16;

/// Has `step` move the bytes from the count that it is given on, until there are `len` of them or it
/// moves none. It waits only while the count is below `least`. An error after any byte is left for the
/// next call.
pub(super) fn transfer(
    number: c_int,
    (interest, flags): (Interest, c_int),
    (least, len): (usize, usize),
    step: impl Fn(&Stream, usize) -> Option<io::Result<usize>> + Copy,
) -> isize {
    let (subject, timer, count) = (&Subject::new(number), &Timer::default(), &Cell::new(0));
    let outcome = wait::repeat(|| {
        if flags & libc::MSG_OOB != 0 {
            return Err(unsupported("out-of-band data on rsockets"));
        }
        let socket = subject.find()?;
        let state = socket.state();
        let (stream, patience) = (state.stream()?, state.patience(interest, flags));
        drop(state);
        let mut call = || step(&stream, count.get());
        let step =
            match count.get() == 0 || count.get() < least && !matches!(patience, Patience::None) {
                true => wait::attempt(&stream, interest, (timer, patience), &mut call)?,
                false => Step::Done(call().unwrap_or(Ok(0))),
            };
        step.then(|moved| {
            let moved = moved.map_err(|error| errors::of_io(&error))?;
            count.set(count.get() + moved);
            let is_done = moved == 0 || count.get() == len || flags & libc::MSG_PEEK != 0;
            Ok(if is_done { Step::Done(()) } else { Step::Again })
        })
    });
    if outcome.is_ok() || count.get() > 0 { count.get() as isize } else { -1 }
}

/// The program's buffers, and their length in all.
///
/// # Safety
/// `first` is null, or has `count` entries for the call.
unsafe fn vectors<'a>(
    first: *const iovec,
    count: impl TryInto<usize>,
) -> Result<(&'a [iovec], usize)> {
    // SAFETY: `first` is null, which `array` refuses, or has that many.
    let vectors = unsafe { array(first, count) }?;
    if vectors.iter().any(|it| it.iov_base.is_null() && it.iov_len > 0) {
        return Err(Errno(libc::EFAULT));
    }
    let len = vectors.iter().try_fold(0_usize, |sum, it| sum.checked_add(it.iov_len));
    Ok((vectors, len.filter(|len| *len <= isize::MAX as usize).ok_or(INVALID)?))
}

/// The first few that are not empty, from the byte `skip` on.
fn behind(vectors: &[iovec], mut skip: usize) -> impl Iterator<Item = (*mut u8, usize)> {
    let rest = vectors.iter().filter_map(move |it| {
        let skipped = skip.min(it.iov_len);
        skip -= skipped;
        (skipped < it.iov_len)
            .then(|| (it.iov_base.cast::<u8>().wrapping_add(skipped), it.iov_len - skipped))
    });
    rest.take(BATCH)
}

/// # Safety
/// `first` is null, or has `count` writable buffers that do not overlap.
unsafe fn receive(
    number: c_int,
    first: *const iovec,
    count: impl TryInto<usize>,
    flags: c_int,
) -> isize {
    // SAFETY: `first` is null, or has that many.
    let Ok((vectors, len)) = unsafe { vectors(first, count) }.inspect_err(|it| it.set()) else {
        return -1;
    };
    let least = if flags & libc::MSG_WAITALL != 0 { len } else { 1 };
    transfer(number, (Interest::Input, flags), (least, len), |stream, skip| {
        // SAFETY: each is the rest of a buffer that is writable, and apart from the others.
        let buffer =
            |(start, len)| IoSliceMut::new(unsafe { slice::from_raw_parts_mut(start, len) });
        let mut buffers: ArrayVec<_, BATCH> = behind(vectors, skip).map(buffer).collect();
        stream.read(&mut buffers, flags & libc::MSG_PEEK == 0)
    })
}

/// # Safety
/// `first` is null, or has `count` readable buffers.
unsafe fn send(
    number: c_int,
    first: *const iovec,
    count: impl TryInto<usize>,
    flags: c_int,
) -> isize {
    // SAFETY: `first` is null, or has that many.
    let Ok((vectors, len)) = unsafe { vectors(first, count) }.inspect_err(|it| it.set()) else {
        return -1;
    };
    transfer(number, (Interest::Room, flags & !libc::MSG_PEEK), (len, len), |stream, skip| {
        let buffer = |(start, len): (*mut u8, usize)| {
            // SAFETY: each is the rest of a buffer that is readable.
            IoSlice::new(unsafe { slice::from_raw_parts(start, len) })
        };
        stream.write(&behind(vectors, skip).map(buffer).collect::<ArrayVec<_, BATCH>>())
    })
}

pub(crate) unsafe extern "C-unwind" fn rrecv(
    number: c_int,
    buffer: *mut c_void,
    len: usize,
    flags: c_int,
) -> isize {
    // SAFETY: the one buffer is null, or writable.
    unsafe { receive(number, &iovec { iov_base: buffer, iov_len: len }, 1, flags) }
}

pub(crate) unsafe extern "C-unwind" fn rread(
    number: c_int,
    buffer: *mut c_void,
    len: usize,
) -> isize {
    // SAFETY: the buffer is null, or writable.
    unsafe { rrecv(number, buffer, len, 0) }
}

pub(crate) unsafe extern "C-unwind" fn rreadv(
    number: c_int,
    first: *const iovec,
    count: c_int,
) -> isize {
    // SAFETY: `first` is null, or has that many buffers.
    unsafe { receive(number, first, count, 0) }
}

/// Unlike TCP, librdmacm tells the peer's address.
pub(crate) unsafe extern "C-unwind" fn rrecvfrom(
    number: c_int,
    buffer: *mut c_void,
    len: usize,
    flags: c_int,
    peer: *mut sockaddr,
    peer_len: *mut socklen_t,
) -> isize {
    // SAFETY: the buffer is null or writable, and so are the address and its length.
    unsafe {
        let received = rrecv(number, buffer, len, flags);
        if received >= 0 && !peer.is_null() && super::rgetpeername(number, peer, peer_len) < 0 {
            let _ = output(peer_len, 0);
        }
        received
    }
}

pub(crate) unsafe extern "C-unwind" fn rrecvmsg(
    number: c_int,
    message: *mut msghdr,
    flags: c_int,
) -> isize {
    // SAFETY: the header is null or writable.
    let Ok(message) = guard(|| unsafe { in_out(message) }) else { return -1 };
    (message.msg_namelen, message.msg_controllen, message.msg_flags) = (0, 0, 0);
    // SAFETY: it lists writable buffers.
    unsafe { receive(number, message.msg_iov, message.msg_iovlen, flags) }
}

pub(crate) unsafe extern "C-unwind" fn rsend(
    number: c_int,
    buffer: *const c_void,
    len: usize,
    flags: c_int,
) -> isize {
    // SAFETY: the one buffer is null, or readable.
    unsafe { send(number, &iovec { iov_base: buffer.cast_mut(), iov_len: len }, 1, flags) }
}

pub(crate) unsafe extern "C-unwind" fn rwrite(
    number: c_int,
    buffer: *const c_void,
    len: usize,
) -> isize {
    // SAFETY: the buffer is null, or readable.
    unsafe { rsend(number, buffer, len, 0) }
}

pub(crate) unsafe extern "C-unwind" fn rwritev(
    number: c_int,
    first: *const iovec,
    count: c_int,
) -> isize {
    // SAFETY: `first` is null, or has that many buffers.
    unsafe { send(number, first, count, 0) }
}

/// As with TCP, the address is ignored.
pub(crate) unsafe extern "C-unwind" fn rsendto(
    number: c_int,
    buffer: *const c_void,
    len: usize,
    flags: c_int,
    _peer: *const sockaddr,
    _peer_len: socklen_t,
) -> isize {
    // SAFETY: the buffer is null, or readable.
    unsafe { rsend(number, buffer, len, flags) }
}

pub(crate) unsafe extern "C-unwind" fn rsendmsg(
    number: c_int,
    message: *const msghdr,
    flags: c_int,
) -> isize {
    // SAFETY: the header is null or readable.
    let checked = guard(|| match unsafe { input(message) }? {
        msghdr { msg_controllen: 1.., .. } => Err(unsupported("control messages on rsockets")),
        message => Ok(message),
    });
    // SAFETY: it lists readable buffers.
    checked
        .map_or(-1, |message| unsafe { send(number, message.msg_iov, message.msg_iovlen, flags) })
}
