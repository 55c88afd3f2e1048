//! Connections whose calls sleep until they are done, on any device.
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

use std::net::{SocketAddr, ToSocketAddrs};

use pollster::block_on;

use crate::{
    Buffer, Buffers, ConnectionOptions, ProtectionDomain, RemoteRegion, Result, connection,
};

/// Accepts [`Connection`]s, which all share its [domain](Self::domain).
///
/// The [module's example](self) uses one.
#[derive(Debug)]
pub struct Listener(connection::Listener);

impl Listener {
    /// Listens, with the options that the environment sets. Port 0 lets the system choose.
    pub fn bind(address: impl ToSocketAddrs) -> Result<Self> {
        Self::bind_with(address, &ConnectionOptions::from_env()?)
    }

    /// Listens.
    pub fn bind_with(address: impl ToSocketAddrs, options: &ConnectionOptions) -> Result<Self> {
        connection::Listener::on_any(address.to_socket_addrs()?, options).map(Self)
    }

    /// The address, with the port that the system chose.
    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }

    /// Where to get regions that every client may use.
    pub fn domain(&self) -> &ProtectionDomain {
        self.0.domain()
    }

    /// The next connection. Peers that are no `Connection` are rejected.
    pub fn accept(&self) -> Result<Connection> {
        block_on(self.0.accept()).map(Connection)
    }
}

/// A connection whose peer is a `Connection` too, blocking or not. Threads may share it.
///
/// Messages carry credits, so a fast sender waits for a slow receiver on any device.
///
/// The [module's example](self) connects two.
#[derive(Debug)]
pub struct Connection(connection::Connection);

impl Connection {
    /// Connects to a [`Listener`], with the options that the environment sets.
    pub fn connect(address: impl ToSocketAddrs) -> Result<Self> {
        Self::connect_with(address, &ConnectionOptions::from_env()?)
    }

    /// Connects to a [`Listener`].
    pub fn connect_with(address: impl ToSocketAddrs, options: &ConnectionOptions) -> Result<Self> {
        block_on(connection::Connection::to_any(address.to_socket_addrs()?, options)).map(Self)
    }

    /// The peer's address.
    pub fn peer(&self) -> SocketAddr {
        self.0.peer()
    }

    /// Where to get buffers, and regions to offer to the peer.
    pub fn domain(&self) -> &ProtectionDomain {
        self.0.domain()
    }

    /// Sends a message, once the peer has room for it.
    pub fn send(&self, message: &[u8]) -> Result<()> {
        block_on(self.0.send(message))
    }

    /// The next message, or `None` once the peer has closed the connection.
    pub fn recv(&self) -> Result<Option<Vec<u8>>> {
        block_on(self.0.recv())
    }

    /// Reads all of `source`.
    pub fn read(&self, source: RemoteRegion) -> Result<Buffer> {
        block_on(self.0.read(source))
    }

    /// Fills `sink`, up to its length, from the start of `source`.
    pub fn read_into(&self, sink: Buffer, source: RemoteRegion) -> Result<Buffer> {
        block_on(self.0.read_into(sink, source))
    }

    /// Writes `bytes` to the start of `target`. They are in place before the peer gets any message
    /// that is sent afterwards.
    pub fn write(&self, bytes: &[u8], target: RemoteRegion) -> Result<()> {
        block_on(self.0.write(bytes, target))
    }

    /// The same without a copy. It hands the memory back.
    pub fn write_from(&self, source: impl Into<Buffers>, target: RemoteRegion) -> Result<Buffers> {
        block_on(self.0.write_from(source, target))
    }

    /// Adds to the aligned word at the start of `target`, and returns its old value.
    pub fn fetch_add(&self, target: RemoteRegion, add: u64) -> Result<u64> {
        block_on(self.0.fetch_add(target, add))
    }

    /// Replaces the aligned word at the start of `target` with `swap` if it equals `compare`, and
    /// returns its old value.
    pub fn compare_swap(&self, target: RemoteRegion, compare: u64, swap: u64) -> Result<u64> {
        block_on(self.0.compare_swap(target, compare, swap))
    }

    /// Waits for the peer to close too. Merely dropping the connection also loses no message that
    /// has been sent.
    pub fn close(&self) -> Result<()> {
        block_on(self.0.close())
    }
}
