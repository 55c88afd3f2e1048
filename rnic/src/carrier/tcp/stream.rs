//! One TCP connection.

use std::{
    io,
    net::{self, SocketAddr, TcpStream},
    os::fd::{AsFd, BorrowedFd},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use crate::{
    carrier::{
        stream::{Addresses, MIN_EMSS, Path, Shutdown, Stream},
        tcp::liveness::Liveness,
    },
    os::{
        descriptor::Private,
        tcp,
        vectored::{self, Sink, Source},
    },
    stats,
};

/// A non-blocking TCP socket.
pub(super) type Socket = Private<socket2::Socket>;

/// A TCP connection, which may still be coming up.
#[derive(Debug)]
pub struct Tcp {
    socket: Socket,
    addresses: Addresses,
    liveness: OnceLock<Liveness>,
    has_sent_fin: AtomicBool,
    holds_next_send: AtomicBool,
}

impl Tcp {
    /// Takes over a connection of the application's.
    pub fn adopt(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Self::connected(Private::open_for_program(|| Ok(stream.into()))?)
    }

    pub(super) fn connected(socket: Socket) -> io::Result<Self> {
        let peer = socket.peer_addr()?.as_socket().ok_or(io::ErrorKind::Unsupported)?;
        Self::new(socket, peer)
    }

    pub(super) fn new(socket: Socket, peer: SocketAddr) -> io::Result<Self> {
        let addresses = Addresses { local: local_address(&socket)?, peer };
        let (liveness, has_sent_fin, holds_next_send) = Default::default();
        Ok(Self { socket, addresses, liveness, has_sent_fin, holds_next_send })
    }

    /// How dialing has ended, once the socket is writable.
    pub(crate) fn dial_outcome(&self) -> io::Result<()> {
        self.socket.take_error()?.map_or(Ok(()), Err)
    }
}

pub(super) fn local_address(socket: &Socket) -> io::Result<SocketAddr> {
    socket.local_addr()?.as_socket().ok_or(io::ErrorKind::Unsupported.into())
}

impl Stream for Tcp {
    #[inline]
    fn send(&self, sources: &[Source<'_>]) -> io::Result<usize> {
        let expects_more = self.holds_next_send.load(Ordering::Relaxed);
        self.holds_next_send.store(false, Ordering::Relaxed);
        vectored::send(self.socket.as_fd(), sources, expects_more)
    }

    #[inline]
    fn receive(&self, sinks: &mut [Sink<'_>]) -> io::Result<usize> {
        vectored::receive(self.socket.as_fd(), sinks)
    }

    fn shut_down(&self, how: Shutdown) -> io::Result<()> {
        match how {
            Shutdown::Output => self.socket.shutdown(net::Shutdown::Write)?,
            Shutdown::Both => self.socket.shutdown(net::Shutdown::Both)?,
            Shutdown::Reset => return self.socket.set_linger(Some(Duration::ZERO)),
        }
        self.has_sent_fin.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn path(&self) -> &dyn Path {
        self
    }
}

impl Path for Tcp {
    fn readiness(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn addresses(&self) -> Addresses {
        self.addresses
    }

    fn segment_size(&self) -> usize {
        self.socket.tcp_mss().map_or(MIN_EMSS, |mss| mss as usize)
    }

    fn start(&self, dead_peer: Duration) -> io::Result<()> {
        self.socket.set_tcp_nodelay(true)?;
        let _ = self.liveness.set(Liveness::new(&self.socket, dead_peer)?);
        Ok(())
    }

    fn check_peer(&self, retry_limit: Option<Duration>) -> io::Result<bool> {
        self.liveness.get().map_or(Ok(false), |liveness| liveness.check(&self.socket, retry_limit))
    }

    fn hold_next_send(&self) {
        self.holds_next_send.store(true, Ordering::Relaxed);
    }

    /// See tcp(7). If this fails, the kernel's own timer sends them.
    fn push(&self) {
        let _ = self.socket.set_tcp_nodelay(true);
    }

    fn undelivered(&self) -> usize {
        let unacknowledged = tcp::unacknowledged(self.socket.as_fd()).unwrap_or(0);
        unacknowledged.saturating_sub(self.has_sent_fin.load(Ordering::Relaxed).into())
    }

    fn report(&self, stats: &mut stats::Connection) {
        (stats.carrier, stats.tcp) = (Some("tcp".into()), tcp::stats(self.socket.as_fd()).ok());
    }
}

impl AsFd for Tcp {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        if let Some(liveness) = self.liveness.get() {
            liveness.hand_over_to_kernel(&self.socket);
        }
    }
}
