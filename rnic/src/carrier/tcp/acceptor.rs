//! A listening socket.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use rustix::{io::Errno, net::SocketFlags};

use crate::{
    carrier::tcp::{
        port::Port,
        stream::{Socket, Tcp},
    },
    os::descriptor::Private,
};

#[derive(Debug)]
pub(crate) struct Acceptor(Socket);

/// Why no connection was accepted.
pub(crate) enum NotAccepted {
    NoneWaits,
    /// This one broke first. Others may wait.
    Broke,
    /// The kernel says this before it looks for a connection, so none may wait.
    NoDescriptor(io::Error),
    Failed(io::Error),
}

impl Acceptor {
    pub(crate) fn listen(port: Port) -> io::Result<Self> {
        // Accepted sockets inherit this, so that they do not keep a successor off the port.
        port.socket.set_reuse_address(true)?;
        port.socket.listen(i32::MAX)?;
        Ok(Self(port.socket))
    }

    pub(crate) fn accept(&self) -> Result<Tcp, NotAccepted> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        match Private::open(|| Ok(rustix::net::accept_with(&self.0, flags)?.into())) {
            Ok(socket) => Tcp::connected(socket).map_err(|_| NotAccepted::Broke),
            Err(error) => Err(match Errno::from_io_error(&error) {
                Some(Errno::AGAIN) => NotAccepted::NoneWaits,
                Some(Errno::CONNABORTED | Errno::INTR) => NotAccepted::Broke,
                Some(Errno::MFILE | Errno::NFILE) => NotAccepted::NoDescriptor(error),
                _ => NotAccepted::Failed(error),
            }),
        }
    }
}

impl AsFd for Acceptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
