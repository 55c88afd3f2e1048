//! `rdma_getaddrinfo`: names to addresses, by way of the C library.
//!
//! Each part of a result comes from `malloc`, as in librdmacm: programs take over or replace them.

use std::{
    cell::Cell,
    ffi::{CStr, c_char, c_int},
    mem, ptr,
};

use iwarp_sys::*;
use libc::{sockaddr, socklen_t};

use crate::call::{Errno, INVALID, Result, array, guard, output, unsupported};

/// Makes the hints' family binding.
const RAI_FAMILY: c_int = 0x8;
/// Asks InfiniBand's subnet administrator instead of DNS.
const RAI_SA: c_int = 0x10;

thread_local! {
    /// The source of this thread's last passive result for "localhost" without a service.
    static PLACEHOLDER: Cell<*const sockaddr> = const { Cell::new(ptr::null()) };
}

/// QUIRK(libfabric-localhost): to list devices, libfabric looks up "localhost" and binds that very
/// result. If that finds a device, as it cannot with an adapter, it tells its peers the address.
pub(crate) fn is_placeholder(address: *const sockaddr) -> bool {
    PLACEHOLDER.get() == address
}

/// What the C library found.
struct Found(*mut libc::addrinfo);

impl Found {
    /// Fails with one of the `EAI_*` codes.
    ///
    /// # Safety
    /// `node` and `service` are null or strings.
    unsafe fn look_up(
        node: *const c_char,
        service: *const c_char,
        hints: Option<&rdma_addrinfo>,
    ) -> std::result::Result<Self, c_int> {
        let wanted = hints.map(|hints| {
            let flag = |ours, theirs| if hints.ai_flags & ours != 0 { theirs } else { 0 };
            libc::addrinfo {
                ai_flags: flag(RAI_PASSIVE, libc::AI_PASSIVE)
                    | flag(RAI_NUMERICHOST, libc::AI_NUMERICHOST),
                ai_family: if hints.ai_family == libc::AF_IB { 0 } else { hints.ai_family },
                ai_socktype: libc::SOCK_STREAM,
                // SAFETY: it holds only numbers and pointers.
                ..unsafe { mem::zeroed() }
            }
        });
        let (wanted, mut first) =
            (wanted.as_ref().map_or(ptr::null(), ptr::from_ref), ptr::null_mut());
        // SAFETY: the caller promises the strings, and the rest is ours.
        match unsafe { libc::getaddrinfo(node, service, wanted, &mut first) } {
            0 => Ok(Self(first)),
            code => Err(code),
        }
    }

    fn first(&self) -> &libc::addrinfo {
        // SAFETY: a successful lookup has at least one result.
        unsafe { &*self.0 }
    }
}

impl Drop for Found {
    fn drop(&mut self) {
        // SAFETY: the list came from `getaddrinfo`.
        unsafe { libc::freeaddrinfo(self.0) };
    }
}

/// A result that the program has not been given yet.
pub(crate) struct Answer(*mut rdma_addrinfo);

// SAFETY: it owns plain memory from `malloc`.
unsafe impl Send for Answer {}

impl Answer {
    /// The hints, with their gaps filled by what was found and by iWARP's only kind of connection.
    ///
    /// # Safety
    /// The addresses in `hints` are as long as it says.
    unsafe fn new(hints: &rdma_addrinfo, found: Option<&libc::addrinfo>) -> Result<Self> {
        let mut source = (hints.ai_src_addr, hints.ai_src_len);
        let mut destination = (hints.ai_dst_addr, hints.ai_dst_len);
        let (mut flags, mut family) = (hints.ai_flags, hints.ai_family);
        if let Some(found) = found {
            (flags, family) = (flags & RAI_PASSIVE, found.ai_family);
            destination = (found.ai_addr, found.ai_addrlen);
            if flags == RAI_PASSIVE {
                source = mem::replace(&mut destination, (ptr::null_mut(), 0));
            }
        }
        let is_datagram =
            hints.ai_qp_type == IBV_QPT_UD as c_int || hints.ai_port_space == RDMA_PS_UDP as c_int;
        let (qp_type, port_space) =
            if is_datagram { (IBV_QPT_UD, RDMA_PS_UDP) } else { (IBV_QPT_RC, RDMA_PS_TCP) };
        let or = |hint, default| if hint == 0 { default } else { hint };
        // SAFETY: zeros are a valid result, which nobody else knows yet. Each address is the
        // caller's or the C library's, with its length.
        unsafe {
            let answer = Self(libc::calloc(1, size_of::<rdma_addrinfo>()).cast());
            let info = answer.0.as_mut().ok_or(Errno(libc::ENOMEM))?;
            (info.ai_flags, info.ai_family) = (flags, family);
            info.ai_qp_type = or(hints.ai_qp_type, qp_type as c_int);
            info.ai_port_space = or(hints.ai_port_space, port_space as c_int);
            (info.ai_src_addr, info.ai_src_len) = duplicate(source)?;
            (info.ai_dst_addr, info.ai_dst_len) = duplicate(destination)?;
            Ok(answer)
        }
    }

    /// Its inner error is one of the `EAI_*` codes.
    ///
    /// # Safety
    /// The arguments are those of `rdma_getaddrinfo`.
    pub(crate) unsafe fn find(
        node: *const c_char,
        service: *const c_char,
        hints: *const rdma_addrinfo,
    ) -> Result<std::result::Result<Self, c_int>> {
        let has_name = !node.is_null() || !service.is_null();
        // SAFETY: the strings and the hints are null or valid, and zeros are valid hints.
        unsafe {
            let (given, none) = (hints.as_ref(), mem::zeroed());
            let hints = given.or(has_name.then_some(&none)).ok_or(INVALID)?;
            let wants_ib = hints.ai_family == libc::AF_IB && hints.ai_flags & RAI_FAMILY != 0;
            if hints.ai_flags & RAI_SA != 0 || wants_ib {
                return Err(unsupported("InfiniBand addresses"));
            }
            let found = match has_name.then(|| Found::look_up(node, service, given)).transpose() {
                Ok(found) => found,
                Err(code) => return Ok(Err(code)),
            };
            let answer = Self::new(hints, found.as_ref().map(Found::first))?;
            if service.is_null() && has_name && CStr::from_ptr(node) == c"localhost" {
                PLACEHOLDER.set((*answer.0).ai_src_addr);
            }
            Ok(Ok(answer))
        }
    }

    /// # Safety
    /// `out` is null, or valid for writing.
    pub(crate) unsafe fn hand_over(self, out: *mut *mut rdma_addrinfo) -> Result<()> {
        // SAFETY: `out` is null or has room for a pointer.
        unsafe { output(out, self.0) }.map(|()| mem::forget(self))
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        // SAFETY: it is null or a whole result, and is not used again.
        unsafe { rdma_freeaddrinfo(self.0) }
    }
}

/// # Safety
/// `address` is null, or valid for reading `len` bytes.
unsafe fn duplicate(
    (address, len): (*mut sockaddr, socklen_t),
) -> Result<(*mut sockaddr, socklen_t)> {
    // SAFETY: the address is readable for its length, and the copy has room for it.
    unsafe {
        let bytes = array(address.cast::<u8>(), len)?;
        if bytes.is_empty() {
            return Ok((ptr::null_mut(), 0));
        }
        let copy = ptr::NonNull::new(libc::malloc(bytes.len())).ok_or(Errno(libc::ENOMEM))?;
        bytes.as_ptr().copy_to_nonoverlapping(copy.as_ptr().cast(), bytes.len());
        Ok((copy.as_ptr().cast(), len))
    }
}

/// Returns zero, an `EAI_*` code, or -1 with `errno` set.
pub(crate) unsafe extern "C" fn rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: *const rdma_addrinfo,
    out: *mut *mut rdma_addrinfo,
) -> c_int {
    // SAFETY: `node` and `service` are null or C strings, `hints` is null or readable, and `out` is
    // null or writable.
    let code = guard(|| unsafe {
        Answer::find(node, service, hints)?
            .map_or_else(Ok, |answer| answer.hand_over(out).map(|()| 0))
    });
    code.unwrap_or(-1)
}

pub(crate) unsafe extern "C" fn rdma_freeaddrinfo(mut next: *mut rdma_addrinfo) {
    // SAFETY: each result and each of its parts is null or came from `malloc`, and the program has
    // done with them.
    unsafe {
        while let Some(info) = next.as_ref().copied() {
            if is_placeholder(info.ai_src_addr) {
                PLACEHOLDER.take();
            }
            let addresses = [info.ai_src_addr.cast(), info.ai_dst_addr.cast()];
            let names = [info.ai_src_canonname.cast(), info.ai_dst_canonname.cast()];
            for part in [addresses, names, [info.ai_route, info.ai_connect]].into_iter().flatten() {
                libc::free(part);
            }
            libc::free(mem::replace(&mut next, info.ai_next).cast());
        }
    }
}
