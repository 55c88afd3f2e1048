//! Byte streams for threads.

use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    net::{Shutdown, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use super::Patience;
use crate::{
    Result, StreamOptions,
    driver::Executor,
    stream::{self, Socket},
};

/// Accepts [`Stream`]s, and librdmacm's rsockets. Others are rejected.
#[derive(Debug)]
pub struct StreamListener(stream::Listener, Patience);

impl StreamListener {
    /// Listens, with the options that the environment sets. Port 0 lets the system choose.
    pub fn bind(address: impl ToSocketAddrs) -> Result<Self> {
        Self::bind_with(address, &StreamOptions::from_env()?)
    }

    /// Listens.
    pub fn bind_with(address: impl ToSocketAddrs, options: &StreamOptions) -> Result<Self> {
        let listener =
            stream::Listener::on_any(address.to_socket_addrs()?, options, Executor::Blocking)?;
        Ok(Self(listener, Patience::default()))
    }

    /// The address, with the port that the system chose.
    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }

    /// Has later calls fail with [`TimedOut`](crate::Error::TimedOut) when no peer comes for so long.
    /// The default is `None`.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        self.1.set(timeout);
    }

    /// The next stream.
    pub fn accept(&self) -> Result<Stream> {
        self.1.block_on(async { Ok(Stream(self.0.accept().await, Patience::default())) })
    }
}

/// A stream of bytes each way, like `TcpStream`. Its peer is a `Stream` too, or one of librdmacm's
/// rsockets. Threads may share it, since a reference reads and writes too.
///
/// Dropping it ends the stream behind all that has been written. A program that is about to exit has
/// to [flush](Write::flush) first.
///
/// ```
/// use std::{io::{Read, Write}, net::Shutdown};
///
/// use iwarp::blocking::{Stream, StreamListener};
///
/// let listener = StreamListener::bind("127.0.0.1:0")?;
/// let mut client = Stream::connect(listener.address())?;
/// client.write_all(b"hello")?;
/// client.shutdown(Shutdown::Write);
/// assert_eq!(std::io::read_to_string(listener.accept()?)?, "hello");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Stream(Socket, Patience);

impl Stream {
    /// Connects, with the options that the environment sets.
    pub fn connect(address: impl ToSocketAddrs) -> Result<Self> {
        Self::connect_with(address, &StreamOptions::from_env()?)
    }

    /// Connects, within [`Timeouts::handshake`](crate::Timeouts::handshake) for each address.
    pub fn connect_with(address: impl ToSocketAddrs, options: &StreamOptions) -> Result<Self> {
        let connecting = Socket::to_any(address.to_socket_addrs()?, options, Executor::Blocking);
        let patience = Patience::default();
        Ok(Self(patience.block_on(connecting)?, patience))
    }

    /// The peer's address.
    pub fn peer(&self) -> SocketAddr {
        self.0.peer
    }

    /// This side's address.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local
    }

    /// Has each later call fail with [`io::ErrorKind::TimedOut`] after so long, having moved no byte.
    /// The default is `None`.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        self.1.set(timeout);
    }

    /// Ends reading, writing or both, without waiting. The peer reads all that has been written, and
    /// then the end.
    pub fn shutdown(&self, how: Shutdown) {
        self.0.shut_down(how);
    }

    fn block_on<T>(&self, call: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        self.1.block_on(async { Ok(call.await) })?
    }
}

macro_rules! read_and_write {
    ($($type:ty),*) => {$(
        impl Read for $type {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.read_vectored(&mut [IoSliceMut::new(buffer)])
            }

            fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                self.block_on(self.0.read(buffers))
            }
        }

        impl Write for $type {
            fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
                self.write_vectored(&[IoSlice::new(buffer)])
            }

            fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
                self.block_on(self.0.write(buffers))
            }

            /// Waits until the transport has taken all that was written. Bytes leave without it too.
            fn flush(&mut self) -> io::Result<()> {
                self.block_on(self.0.flush())
            }
        }
    )*};
}

read_and_write!(Stream, &Stream);
