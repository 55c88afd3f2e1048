//! Byte streams for tasks.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::{Shutdown, SocketAddr},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use ::tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{ToSocketAddrs, lookup_host},
};

use crate::{
    Result, StreamOptions,
    driver::{Executor, Topic, Wait},
    stream::{self, Session, Socket},
};

/// Accepts [`Stream`]s, and librdmacm's rsockets. Others are rejected.
#[derive(Debug)]
pub struct StreamListener(stream::Listener);

impl StreamListener {
    /// Listens, with the options that the environment sets. Port 0 lets the system choose.
    pub async fn bind(address: impl ToSocketAddrs) -> Result<Self> {
        Self::bind_with(address, &StreamOptions::from_env()?).await
    }

    /// Listens.
    pub async fn bind_with(address: impl ToSocketAddrs, options: &StreamOptions) -> Result<Self> {
        stream::Listener::on_any(lookup_host(address).await?, options, Executor::Shared).map(Self)
    }

    /// The address, with the port that the system chose.
    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }

    /// The next stream. Cancelling it loses none.
    pub async fn accept(&self) -> Result<Stream> {
        Ok(Stream::new(self.0.accept().await))
    }
}

/// A stream of bytes each way, like `TcpStream`. Its peer is a `Stream` too, or one of librdmacm's
/// rsockets. A read or a write that is cancelled has moved no byte.
///
/// `shutdown` ends writing alone. Dropping it ends the stream behind all that has been written; a
/// program that is about to exit has to flush or shut down first.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> std::io::Result<()> {
/// use iwarp::tokio::{Stream, StreamListener};
/// use tokio::io::{AsyncReadExt, AsyncWriteExt};
///
/// let listener = StreamListener::bind("127.0.0.1:0").await?;
/// let mut client = Stream::connect(listener.address()).await?;
/// client.write_u32(7).await?;
/// assert_eq!(listener.accept().await?.read_u32().await?, 7);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Stream {
    reader: OwnedReadHalf,
    writer: OwnedWriteHalf,
}

/// The half of a [`Stream`] that reads.
#[derive(Debug)]
pub struct OwnedReadHalf {
    socket: Arc<Socket>,
    input: Wait,
}

/// The half of a [`Stream`] that writes. Dropping it ends writing.
#[derive(Debug)]
pub struct OwnedWriteHalf {
    socket: Arc<Socket>,
    room: Wait,
    sent: Wait,
}

impl Stream {
    fn new(socket: Socket) -> Self {
        let socket = Arc::new(socket);
        Self {
            reader: OwnedReadHalf { socket: socket.clone(), input: Wait::new(Topic::Input) },
            writer: OwnedWriteHalf {
                socket,
                room: Wait::new(Topic::Room),
                sent: Wait::new(Topic::Sent),
            },
        }
    }

    /// Connects, with the options that the environment sets.
    pub async fn connect(address: impl ToSocketAddrs) -> Result<Self> {
        Self::connect_with(address, &StreamOptions::from_env()?).await
    }

    /// Connects. Cancelling it gives the attempt up.
    pub async fn connect_with(
        address: impl ToSocketAddrs,
        options: &StreamOptions,
    ) -> Result<Self> {
        let addresses: Vec<_> = lookup_host(address).await?.collect();
        Socket::to_any(addresses.into_iter(), options, Executor::Shared).await.map(Self::new)
    }

    /// The peer's address.
    pub fn peer(&self) -> SocketAddr {
        self.reader.socket.peer
    }

    /// This side's address.
    pub fn local_addr(&self) -> SocketAddr {
        self.reader.socket.local
    }

    /// Its halves, for two tasks. The stream lasts until both are dropped.
    pub fn into_split(self) -> (OwnedReadHalf, OwnedWriteHalf) {
        (self.reader, self.writer)
    }
}

impl AsyncRead for OwnedReadHalf {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, input } = self.get_mut();
        input.poll(&socket.session, context, |session| {
            // Only so much has to be zeroed. One byte tells the end from a buffer without room.
            let room =
                buffer.initialize_unfilled_to(session.unread_len().max(1).min(buffer.remaining()));
            Some(session.read(&mut [IoSliceMut::new(room)], true)?.map(|len| buffer.advance(len)))
        })
    }
}

impl AsyncWrite for OwnedWriteHalf {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(buffer)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, room, .. } = self.get_mut();
        room.poll(&socket.session, context, |session| session.write(buffers))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, sent, .. } = self.get_mut();
        sent.poll(&socket.session, context, Session::flushed)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.shut_down(Shutdown::Write);
        self.poll_flush(context)
    }
}

impl Drop for OwnedWriteHalf {
    fn drop(&mut self) {
        // The last half says all in one word.
        if Arc::strong_count(&self.socket) > 1 {
            self.socket.shut_down(Shutdown::Write);
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(context, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writer).poll_write(context, buffer)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writer).poll_write_vectored(context, buffers)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(context)
    }
}
