//! Memory that the peer writes directly.

use std::{
    ffi::{c_int, c_void},
    ptr::NonNull,
};

use iwarp::{
    Access, Region,
    c_library::{Interest, MapSlot},
};
use libc::off_t;

use super::{errors, socket::Socket, transfer::transfer};
use crate::call::{INVALID, array, guard, invalid, minus_one};

pub(super) struct Mapping {
    /// Its address and length.
    place: (usize, usize),
    /// One without `PROT_WRITE` only has to be remembered.
    offered: Option<(Region, MapSlot)>,
}

pub(crate) unsafe extern "C" fn riomap(
    number: c_int,
    buffer: *mut c_void,
    len: usize,
    protection: c_int,
    _flags: c_int,
    offset: off_t,
) -> off_t {
    let map = || {
        let (socket, start) = (Socket::find(number)?, NonNull::new(buffer.cast()).ok_or(INVALID)?);
        let mut state = socket.state();
        let stream = state.stream().map_err(|_| invalid("riomap needs a connected rsocket"))?;
        let offset = if offset == -1 { buffer.addr() as off_t } else { offset };
        let offered = match protection {
            libc::PROT_NONE => None,
            libc::PROT_WRITE if u32::try_from(len).is_ok() => {
                // SAFETY: the program lends the memory until `riounmap` or `rclose`, which drop the
                // region. Nothing here makes a reference to it.
                let region =
                    unsafe { stream.domain().register(start, len, Access::REMOTE_WRITE, ()) }?;
                let slot =
                    stream.map(offset as u64, &region).map_err(|error| errors::of_io(&error))?;
                Some((region, slot))
            }
            _ => return Err(invalid("riomap takes PROT_WRITE or PROT_NONE, and less than 4 GiB")),
        };
        state.mappings.push(Mapping { place: (buffer.addr(), len), offered });
        Ok(offset)
    };
    guard(map).unwrap_or(-1)
}

pub(crate) extern "C" fn riounmap(number: c_int, buffer: *mut c_void, len: usize) -> c_int {
    minus_one(|| {
        let socket = Socket::find(number)?;
        let mut state = socket.state();
        let at = state.mappings.iter().position(|it| it.place == (buffer.addr(), len));
        if let Some((_, slot)) = state.mappings.remove(at.ok_or(INVALID)?).offered {
            state.stream()?.unmap(slot);
        }
        Ok(())
    })
}

/// Its result is a `size_t`, which callers take for an `ssize_t`.
pub(crate) unsafe extern "C-unwind" fn riowrite(
    number: c_int,
    buffer: *const c_void,
    len: usize,
    offset: off_t,
    flags: c_int,
) -> isize {
    // SAFETY: the buffer is null, which `array` refuses, or has `len` bytes.
    let Ok(bytes) = guard(|| unsafe { array(buffer.cast::<u8>(), len) }) else { return -1 };
    // It needs no room at the peer, only in the send queue.
    transfer(number, (Interest::Sent, flags), (len, len), |stream, skip| {
        stream.write_mapped(&bytes[skip..], (offset as u64).wrapping_add(skip as u64))
    })
}
