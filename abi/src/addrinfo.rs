//! `rdma_getaddrinfo`: names to addresses, by way of the C library.

use std::{
    ffi::{c_char, c_int},
    mem, ptr,
};

use iwarp_sys::*;
use libc::{sockaddr, sockaddr_storage, socklen_t};

use crate::call::{INVALID, Result, array, guard, output, unsupported};

/// Asks InfiniBand's subnet administrator instead of DNS.
const RAI_SA: c_int = 0x10;

/// A result, and the addresses that it points to.
#[repr(C)]
struct Answer {
    info: rdma_addrinfo,
    source: sockaddr_storage,
    destination: sockaddr_storage,
}

/// Copies an address, and returns the pointer and length by which to refer to the copy.
///
/// # Safety
/// `address` is null, or valid for reading `len` bytes.
unsafe fn store(
    storage: &mut sockaddr_storage,
    address: *const sockaddr,
    len: socklen_t,
) -> Result<(*mut sockaddr, socklen_t)> {
    // SAFETY: the caller's promise is the one needed.
    let bytes = unsafe { array(address.cast::<u8>(), len) }?;
    if bytes.len() > size_of_val(storage) {
        return Err(INVALID);
    }
    let copy = ptr::from_mut(storage);
    // SAFETY: the bytes fit, and any make a valid `sockaddr_storage`.
    unsafe { bytes.as_ptr().copy_to_nonoverlapping(copy.cast(), bytes.len()) };
    Ok((if bytes.is_empty() { ptr::null_mut() } else { copy.cast() }, len))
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
        hints: &rdma_addrinfo,
    ) -> std::result::Result<Self, c_int> {
        let flag = |ours, theirs| if hints.ai_flags & ours != 0 { theirs } else { 0 };
        let wanted = libc::addrinfo {
            ai_flags: flag(RAI_PASSIVE, libc::AI_PASSIVE)
                | flag(RAI_NUMERICHOST, libc::AI_NUMERICHOST),
            ai_family: hints.ai_family,
            ai_socktype: libc::SOCK_STREAM,
            // SAFETY: it holds only numbers and pointers.
            ..unsafe { mem::zeroed() }
        };
        let mut first = ptr::null_mut();
        // SAFETY: the caller promises the strings, and the rest is ours.
        match unsafe { libc::getaddrinfo(node, service, &wanted, &mut first) } {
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

/// The hints, with their gaps filled by what was found and by iWARP's only kind of connection.
///
/// # Safety
/// The addresses in `hints` are as long as it says.
unsafe fn answer(hints: &rdma_addrinfo, found: Option<&libc::addrinfo>) -> Result<Box<Answer>> {
    let is_passive = hints.ai_flags & RAI_PASSIVE != 0;
    let mut source = (hints.ai_src_addr, hints.ai_src_len);
    let mut destination = (hints.ai_dst_addr, hints.ai_dst_len);
    if let Some(found) = found {
        *if is_passive { &mut source } else { &mut destination } =
            (found.ai_addr, found.ai_addrlen);
    }
    // SAFETY: it holds only numbers and pointers.
    let mut answer: Box<Answer> = Box::new(unsafe { mem::zeroed() });
    let info = &mut answer.info;
    // SAFETY: each address is the caller's or the C library's, with its length.
    unsafe {
        (info.ai_src_addr, info.ai_src_len) = store(&mut answer.source, source.0, source.1)?;
        (info.ai_dst_addr, info.ai_dst_len) =
            store(&mut answer.destination, destination.0, destination.1)?;
    }
    info.ai_flags = hints.ai_flags;
    info.ai_family = found.map_or(hints.ai_family, |found| found.ai_family);
    let is_datagram =
        hints.ai_qp_type == IBV_QPT_UD as c_int || hints.ai_port_space == RDMA_PS_UDP as c_int;
    let (qp_type, port_space) =
        if is_datagram { (IBV_QPT_UD, RDMA_PS_UDP) } else { (IBV_QPT_RC, RDMA_PS_TCP) };
    let or = |hint, default| if hint == 0 { default } else { hint };
    info.ai_qp_type = or(hints.ai_qp_type, qp_type as c_int);
    info.ai_port_space = or(hints.ai_port_space, port_space as c_int);
    Ok(answer)
}

/// Returns zero, an `EAI_*` code, or -1 with `errno` set.
pub(crate) unsafe extern "C" fn rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: *const rdma_addrinfo,
    out: *mut *mut rdma_addrinfo,
) -> c_int {
    // SAFETY: see the module `verbs`. Zeros are valid hints.
    let code = guard(|| unsafe {
        let has_name = !node.is_null() || !service.is_null();
        if out.is_null() || (!has_name && hints.is_null()) {
            return Err(INVALID);
        }
        let no_hints = mem::zeroed();
        let hints = hints.as_ref().unwrap_or(&no_hints);
        if hints.ai_flags & RAI_SA != 0 || hints.ai_family == libc::AF_IB {
            return Err(unsupported("InfiniBand addresses"));
        }
        let found = match has_name.then(|| Found::look_up(node, service, hints)).transpose() {
            Ok(found) => found,
            Err(code) => return Ok(code),
        };
        let answer = answer(hints, found.as_ref().map(Found::first))?;
        output(out, Box::into_raw(answer).cast()).map(|()| 0)
    });
    code.unwrap_or(-1)
}

pub(crate) unsafe extern "C" fn rdma_freeaddrinfo(info: *mut rdma_addrinfo) {
    if !info.is_null() {
        // SAFETY: it is the first field of an `Answer` that `rdma_getaddrinfo` gave away.
        drop(unsafe { Box::from_raw(info.cast::<Answer>()) });
    }
}
