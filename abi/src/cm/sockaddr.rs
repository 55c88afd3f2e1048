//! Socket addresses, to and from C.

use std::{ffi::c_int, net::SocketAddr};

use libc::{sockaddr, sockaddr_in, sockaddr_in6, sockaddr_storage};
use socket2::{SockAddr, SockAddrStorage};

use crate::call::{Errno, Result};

/// Reads an address, if there is one.
///
/// # Safety
/// `address` is null, or as long as its family says.
pub(crate) unsafe fn from_c(address: *const sockaddr) -> Result<Option<SocketAddr>> {
    if address.is_null() {
        return Ok(None);
    }
    // SAFETY: every address begins with its family.
    let len = match c_int::from(unsafe { address.cast::<libc::sa_family_t>().read_unaligned() }) {
        libc::AF_UNSPEC => return Ok(None),
        libc::AF_INET => size_of::<sockaddr_in>(),
        libc::AF_INET6 => size_of::<sockaddr_in6>(),
        _ => return Err(Errno(libc::EAFNOSUPPORT)),
    };
    let mut copy = SockAddrStorage::zeroed();
    // SAFETY: that is its family's length, for which the storage has room.
    unsafe {
        address.cast::<u8>().copy_to_nonoverlapping((&raw mut copy).cast(), len);
        Ok(SockAddr::new(copy, len as _).as_socket())
    }
}

pub(crate) fn to_c(address: SocketAddr) -> sockaddr_storage {
    // SAFETY: this is the type that the storage wraps.
    unsafe { *SockAddr::from(address).as_storage().view_as() }
}
