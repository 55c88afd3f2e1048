//! Opening IP sockets by the system call. A preloaded library that replaces `socket`, as librspreload
//! does, would hand ours back to us as rsockets.

use std::{io, net::SocketAddr};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use socket2::Socket;

/// One of the `family` of that address, which does not block.
pub(crate) fn open(family: SocketAddr, kind: SocketType) -> io::Result<Socket> {
    let family = if family.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    Ok(net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?.into())
}
