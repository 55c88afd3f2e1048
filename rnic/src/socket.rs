//! TCP sockets as connections need them.

use std::{
    io,
    net::{SocketAddr, TcpStream},
};

use rustix::net::{RecvFlags, SendFlags, SocketFlags};

use crate::os::descriptor::Private;

/// A non-blocking TCP socket.
pub(crate) type Socket = Private<socket2::Socket>;

/// The two ends of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Addresses {
    /// This side's.
    pub local: SocketAddr,
    /// The other's.
    pub peer: SocketAddr,
}

pub(crate) fn accept(listener: &Socket) -> io::Result<Socket> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Private::open(|| Ok(rustix::net::accept_with(listener, flags)?.into()))
}

/// Takes over a connection of the application's.
pub(crate) fn adopt(stream: TcpStream) -> io::Result<Socket> {
    stream.set_nonblocking(true)?;
    Private::open_for_program(|| Ok(stream.into()))
}

pub(crate) fn addresses(socket: &Socket) -> io::Result<Addresses> {
    let peer = socket.peer_addr()?.as_socket().ok_or(io::ErrorKind::Unsupported)?;
    Ok(Addresses { local: local_address(socket)?, peer })
}

pub(crate) fn local_address(socket: &Socket) -> io::Result<SocketAddr> {
    socket.local_addr()?.as_socket().ok_or(io::ErrorKind::Unsupported.into())
}

#[inline]
pub(crate) fn send(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::net::send(socket, bytes, SendFlags::NOSIGNAL)?)
}

#[inline]
pub(crate) fn receive(socket: &Socket, buffer: &mut [u8]) -> io::Result<usize> {
    Ok(rustix::net::recv(socket, buffer, RecvFlags::empty())?.0)
}

#[inline]
pub(crate) fn would_block(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR))
}

/// The bytes that a call has moved, which are none if it would have blocked.
pub(crate) fn unless_blocked(moved: io::Result<usize>) -> io::Result<usize> {
    moved.or_else(|error| if would_block(&error) { Ok(0) } else { Err(error) })
}

/// Whether the kernel could not reach the memory that it was given.
pub(crate) fn is_fault(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EFAULT)
}
