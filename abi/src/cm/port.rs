//! rdma_cm's ports are TCP's, which the program may want for itself too.

use std::{
    io,
    net::SocketAddr,
    sync::atomic::{AtomicU64, Ordering},
};

use iwarp_rnic::{Port, PortOptions, log};

use super::sockaddr::from_c;
use crate::{
    call::{Result, guard},
    process,
};

/// One bit for each port that an identifier of this process has asked for, and got.
static BOUND: [AtomicU64; 1 << 10] = [const { AtomicU64::new(0) }; 1 << 10];

fn bit(port: u16) -> (&'static AtomicU64, u64) {
    (&BOUND[usize::from(port / 64)], 1 << (port % 64))
}

fn was_bound(port: u16) -> bool {
    let (word, bit) = bit(port);
    word.load(Ordering::Relaxed) & bit != 0
}

/// TCP's address for the program's.
pub(crate) fn to_wire(address: SocketAddr) -> SocketAddr {
    process::personality().map_or(address, |it| it.port_offset.to_wire(address))
}

/// The program's for TCP's.
pub(crate) fn to_program(address: SocketAddr) -> SocketAddr {
    process::personality().map_or(address, |it| it.port_offset.to_program(address))
}

pub(crate) fn bind_port(address: SocketAddr, options: PortOptions) -> Result<Port> {
    process::personality()?;
    let wire = to_wire(address);
    let (word, bit) = bit(wire.port());
    // Our own `bind` must not find the bit set, or `iwarp_bind_failed` would take it for the program's.
    let before = word.fetch_and(!bit, Ordering::Relaxed) & bit;
    let port = Port::bind(wire, options);
    word.fetch_or(if port.is_ok() && wire.port() != 0 { bit } else { before }, Ordering::Relaxed);
    // Two identifiers collide on an adapter too.
    Ok(port.inspect_err(|error| {
        if before == 0 {
            explain_port(wire, error)
        }
    })?)
}

/// Logs the way out, if `error` says that the port is taken.
pub(crate) fn explain_port(address: SocketAddr, error: &io::Error) {
    if error.kind() == io::ErrorKind::AddrInUse && address.port() != 0 {
        let remedy =
            "to serve TCP and RDMA on one number, give both ends a --port-offset that is free";
        log::warn(
            None,
            format_args!(
                "TCP port {} is in use (EADDRINUSE), and iWARP needs it; {remedy}",
                address.port()
            ),
        );
    }
}

/// Called when the program's own `bind` has failed with `EADDRINUSE`.
///
/// # Safety
/// `address` is as long as its family says.
pub(crate) unsafe extern "C" fn iwarp_bind_failed(address: *const libc::sockaddr) {
    let _ = guard(|| {
        // SAFETY: the kernel has just read it.
        let address = unsafe { from_c(address) }?.filter(|it| was_bound(it.port()));
        address.inspect(|it| explain_port(*it, &io::ErrorKind::AddrInUse.into()));
        Ok(())
    });
}
