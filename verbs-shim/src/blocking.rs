//! Connections and byte streams whose calls sleep until they are done, on any device.
//!
//! ```
//! use iwarp::blocking::{Connection, Listener};
//!
//! let listener = Listener::bind("127.0.0.1:0")?;
//! let address = listener.address();
//! std::thread::spawn(move || {
//!     let client = listener.accept()?;
//!     while let Some(message) = client.recv()? {
//!         client.send(&message)?;
//!     }
//!     client.close()
//! });
//!
//! let server = Connection::connect(address)?;
//! server.send(b"hello")?;
//! assert_eq!(server.recv()?.unwrap(), b"hello");
//! # Ok::<(), iwarp::Error>(())
//! ```

mod patience;
mod stream;

use std::{
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use self::patience::Patience;
pub use self::stream::{Stream, StreamListener};
use crate::{
    Access, Buffer, Buffers, ConnectionOptions, End, Grant, Permit, ProtectionDomain, RemoteRegion,
    Result, Slice, connection, driver::Executor, stats,
};

/// Accepts [`Connection`]s, which all share its [domain](Self::domain).
///
/// The [module's example](self) uses one.
#[derive(Debug)]
pub struct Listener(connection::Listener, Patience);

impl Listener {
    /// Listens, with the options that the environment sets. Port 0 lets the system choose.
    pub fn bind(address: impl ToSocketAddrs) -> Result<Self> {
        Self::bind_with(address, &ConnectionOptions::from_env()?)
    }

    /// Listens.
    pub fn bind_with(address: impl ToSocketAddrs, options: &ConnectionOptions) -> Result<Self> {
        let addresses = address.to_socket_addrs()?;
        let listener = connection::Listener::on_any(addresses, options, Executor::Blocking)?;
        Ok(Self(listener, Patience::default()))
    }

    /// The address, with the port that the system chose.
    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }

    /// Where to get regions that every client may use.
    pub fn domain(&self) -> &ProtectionDomain {
        self.0.domain()
    }

    /// Has later calls fail with [`TimedOut`](crate::Error::TimedOut) when no peer comes for so long.
    /// The default is `None`.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        self.1.set(timeout);
    }

    /// Accepts the next [request](Self::request).
    pub fn accept(&self) -> Result<Connection> {
        self.1.block_on(self.0.accept()).map(Connection::new)
    }

    /// The next peer that wishes to connect. Those that are no `Connection`, or that are more than
    /// [`max_connections`](ConnectionOptions::max_connections), are rejected.
    pub fn request(&self) -> Result<Request> {
        self.1.block_on(self.0.request()).map(Request)
    }
}

/// A peer's wish to connect. Dropping it undecided rejects it.
#[derive(Debug)]
pub struct Request(connection::Request);

impl Request {
    /// The peer's address.
    pub fn peer(&self) -> SocketAddr {
        self.0.peer()
    }

    /// The peer's [`ConnectionOptions::private_data`].
    pub fn private_data(&self) -> &[u8] {
        self.0.private_data()
    }

    /// What it will be accepted with: at first, the listener's options.
    pub fn options_mut(&mut self) -> &mut ConnectionOptions {
        self.0.options_mut()
    }

    /// Accepts it, without waiting for the peer. The connection can be used at once.
    pub fn accept(self) -> Result<Connection> {
        self.0.accept().map(Connection::new)
    }

    /// Refuses it. The peer finds the `reason` in [`End::Rejected`].
    pub fn reject(self, reason: &[u8]) -> Result<()> {
        self.0.reject(reason)
    }
}

/// A connection whose peer is a `Connection` too, blocking or not. Threads may share it.
///
/// Messages carry credits, so a fast sender waits for a slow receiver on any device.
///
/// The [module's example](self) connects two.
#[derive(Debug)]
pub struct Connection(connection::Connection, Patience);

impl Connection {
    fn new(connection: connection::Connection) -> Self {
        Self(connection, Patience::default())
    }

    /// Connects to a [`Listener`], with the options that the environment sets.
    pub fn connect(address: impl ToSocketAddrs) -> Result<Self> {
        Self::connect_with(address, &ConnectionOptions::from_env()?)
    }

    /// Connects to a [`Listener`], within [`Timeouts::handshake`](crate::Timeouts::handshake) for
    /// each address.
    pub fn connect_with(address: impl ToSocketAddrs, options: &ConnectionOptions) -> Result<Self> {
        let addresses = address.to_socket_addrs()?;
        let connecting = connection::Connection::to_any(addresses, options, Executor::Blocking);
        Patience::default().block_on(connecting).map(Self::new)
    }

    /// Has each later call fail with [`TimedOut`](crate::Error::TimedOut) after so long. The default
    /// is `None`.
    ///
    /// The connection goes on, and no message is lost. A send or a transfer that has timed out takes
    /// place whole or not at all; [`reserve`](Self::reserve) avoids that doubt, and
    /// [`abort`](Self::abort) ends a transfer.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        self.1.set(timeout);
    }

    /// The peer's address.
    pub fn peer(&self) -> SocketAddr {
        self.0.peer()
    }

    /// This side's address.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local_addr()
    }

    /// The peer's [`ConnectionOptions::private_data`].
    pub fn private_data(&self) -> &[u8] {
        self.0.private_data()
    }

    /// The longest message that both sides allow.
    pub fn max_message(&self) -> usize {
        self.0.max_message()
    }

    /// What `iwarp stat` shows of it. Only the software device tells.
    pub fn stats(&self) -> Result<stats::Connection> {
        self.0.stats()
    }

    /// Where to get buffers, and regions to offer to the peer.
    pub fn domain(&self) -> &ProtectionDomain {
        self.0.domain()
    }

    /// Sends a message, once the peer has room for it.
    pub fn send(&self, message: &[u8]) -> Result<()> {
        self.1.block_on(self.0.send(message))
    }

    /// Waits until the peer has room for a message, which the permit then sends without waiting.
    pub fn reserve(&self) -> Result<Permit<'_>> {
        self.1.block_on(self.0.reserve())
    }

    /// The next message, or `None` once the peer has closed the connection.
    pub fn recv(&self) -> Result<Option<Vec<u8>>> {
        self.1.block_on(self.0.recv())
    }

    /// The next message, if one waits. When no more can come, the error is
    /// [`Ended`](crate::Error::Ended).
    pub fn try_recv(&self) -> Result<Option<Vec<u8>>> {
        self.0.try_recv()
    }

    /// Reads all of `source`. If a peer that you do not trust has stated its length, check that or
    /// set [`max_memory`](ConnectionOptions::max_memory).
    pub fn read(&self, source: RemoteRegion) -> Result<Buffer> {
        self.1.block_on(self.0.read(source))
    }

    /// Fills `sink`, up to its length, from the start of `source`.
    pub fn read_into(&self, sink: Buffer, source: RemoteRegion) -> Result<Buffer> {
        self.1.block_on(self.0.read_into(sink, source))
    }

    /// Writes `bytes` to the start of `target`. They are in place before the peer gets any message
    /// that is sent afterwards.
    pub fn write(&self, bytes: &[u8], target: RemoteRegion) -> Result<()> {
        self.1.block_on(self.0.write(bytes, target))
    }

    /// The same without a copy, from one piece of memory or a list. It hands the memory back.
    pub fn write_from(&self, source: impl Into<Buffers>, target: RemoteRegion) -> Result<Buffers> {
        self.1.block_on(self.0.write_from(source, target))
    }

    /// Adds to the aligned word at the start of `target`, and returns its old value.
    pub fn fetch_add(&self, target: RemoteRegion, add: u64) -> Result<u64> {
        self.1.block_on(self.0.fetch_add(target, add))
    }

    /// Replaces the aligned word at the start of `target` with `swap` if it equals `compare`, and
    /// returns its old value.
    pub fn compare_swap(&self, target: RemoteRegion, compare: u64, swap: u64) -> Result<u64> {
        self.1.block_on(self.0.compare_swap(target, compare, swap))
    }

    /// Opens `slice` to this connection's peer and to no other, whatever its memory's own key
    /// allows. Only the slice of a [`Region`](crate::Region) can be opened to Writes and atomics,
    /// and only the software device has grants.
    pub fn grant(&self, slice: &Slice, access: Access) -> Result<Grant> {
        self.0.grant(slice, access)
    }

    /// Finishes what this side has started, and the peer's Reads that have arrived, and waits for the
    /// peer to close too. It gives up when that makes no progress for one
    /// [linger](crate::Timeouts::linger). What the peer is still sending fails there.
    ///
    /// Merely dropping the connection also loses no message whose send has finished.
    pub fn close(&self) -> Result<()> {
        self.1.block_on(self.0.close())
    }

    /// Ends the connection now, without waiting for the peer. Unfinished sends and transfers fail,
    /// in other threads too. `recv` yields the messages that have arrived, and then `None`.
    pub fn abort(&self) {
        self.0.abort();
    }

    /// Waits until the connection has ended, and returns why. It fails only by timing out.
    pub fn closed(&self) -> Result<End> {
        self.1.block_on(async { Ok(self.0.closed().await) })
    }
}
