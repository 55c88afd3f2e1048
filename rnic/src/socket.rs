//! TCP sockets as connections need them.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket},
    time::Duration,
};

use rustix::net::{RecvFlags, SendFlags, SocketFlags};
use socket2::{Domain, TcpKeepalive, Type};

use crate::{Config, os::process::Private};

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

/// How to bind a [`Port`].
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct PortOptions {
    /// Whether an IPv6 wildcard leaves IPv4 to others. The system decides by default.
    pub only_v6: Option<bool>,
    /// The type-of-service byte, or traffic class, of its connections' packets.
    pub type_of_service: Option<u8>,
}

/// A local address and TCP port, to listen on or to connect from.
#[derive(Debug)]
pub struct Port {
    pub(crate) socket: Socket,
    address: SocketAddr,
}

impl Port {
    /// Binds `address`. Port 0 lets the system choose.
    pub fn bind(address: SocketAddr, options: PortOptions) -> io::Result<Self> {
        let socket = open(address)?;
        // A restarted server gets its port back while its old connections linger.
        socket.set_reuse_address(address.port() != 0)?;
        if let Some(only_v6) = options.only_v6.filter(|_| address.is_ipv6()) {
            socket.set_only_v6(only_v6)?;
        }
        socket.bind(&address.into())?;
        let port = Self { address: local_address(&socket)?, socket };
        options.type_of_service.map_or(Ok(()), |class| port.set_type_of_service(class))?;
        Ok(port)
    }

    /// Changes [`PortOptions::type_of_service`].
    pub fn set_type_of_service(&self, class: u8) -> io::Result<()> {
        match self.address {
            SocketAddr::V4(_) => self.socket.set_tos_v4(class.into()),
            SocketAddr::V6(_) => self.socket.set_tclass_v6(class.into()),
        }
    }

    /// Lets the port be bound again, by number, while this holds it without listening.
    pub fn share(&self) -> io::Result<()> {
        self.socket.set_reuse_address(true)
    }

    /// The address, with the port that the system chose.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// Port 0 of the address from which the kernel would reach `peer`. No packet is sent.
pub fn source_for(peer: SocketAddr) -> io::Result<SocketAddr> {
    let socket = match peer {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    }?;
    socket.connect(peer)?;
    let mut source = socket.local_addr()?;
    source.set_port(0);
    Ok(source)
}

fn open(family: SocketAddr) -> io::Result<Socket> {
    Private::open(|| {
        socket2::Socket::new(Domain::for_address(family), Type::STREAM.nonblocking(), None)
    })
}

/// Starts to connect. Until that has finished, reads and writes would block; if it fails, they do.
pub(crate) fn dial(from: Option<Port>, peer: SocketAddr) -> io::Result<(Socket, Addresses)> {
    let socket = from.map_or_else(|| open(peer), |port| Ok(port.socket))?;
    match rustix::net::connect(&socket, &peer) {
        Ok(()) | Err(rustix::io::Errno::INPROGRESS) => {}
        Err(error) => return Err(error.into()),
    }
    let local = local_address(&socket)?;
    Ok((socket, Addresses { local, peer }))
}

pub(crate) fn accept(listener: &Socket) -> io::Result<Socket> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Private::open(|| Ok(rustix::net::accept_with(listener, flags)?.into()))
}

/// Takes over a connection of the application's.
pub(crate) fn adopt(stream: TcpStream) -> io::Result<Socket> {
    stream.set_nonblocking(true)?;
    Private::open(|| Ok(stream.into()))
}

pub(crate) fn addresses(socket: &Socket) -> io::Result<Addresses> {
    let peer = socket.peer_addr()?.as_socket().ok_or(io::ErrorKind::Unsupported)?;
    Ok(Addresses { local: local_address(socket)?, peer })
}

fn local_address(socket: &Socket) -> io::Result<SocketAddr> {
    socket.local_addr()?.as_socket().ok_or(io::ErrorKind::Unsupported.into())
}

pub(crate) fn configure(socket: &Socket, config: &Config) -> io::Result<()> {
    const SECOND: Duration = Duration::from_secs(1);
    const LONGEST_PROBE_INTERVAL: Duration = Duration::from_secs(i16::MAX as u64);
    const LONGEST_PATIENCE: Duration = Duration::from_millis(i32::MAX as u64);
    socket.set_tcp_nodelay(true)?;
    // TCP's patience starts afresh when data follows unanswered probes, so it can run twice.
    let patience = (config.timeouts.dead_peer / 5 * 2).min(LONGEST_PATIENCE);
    let interval = (patience / 3).clamp(SECOND, LONGEST_PROBE_INTERVAL);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval))?;
    socket.set_tcp_user_timeout(Some(patience))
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
