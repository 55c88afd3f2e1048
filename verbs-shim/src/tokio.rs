//! Connections and byte streams as futures, on any device.
//!
//! While answers come within 100 µs, one waiting task polls for all the connections that its thread
//! has made, and yields in between. Otherwise nothing spins: the device's own thread wakes the task.
//!
//! [`Connection`] has an example.

mod stream;

use ::tokio::net::{ToSocketAddrs, lookup_host};

pub use self::stream::{OwnedReadHalf, OwnedWriteHalf, Stream, StreamListener};
pub use crate::connection::{Connection, Listener, Request};
use crate::{ConnectionOptions, Result, driver::Executor};

impl Connection {
    /// Connects to a [`Listener`], with the options that the environment sets.
    pub async fn connect(address: impl ToSocketAddrs) -> Result<Self> {
        Self::connect_with(address, &ConnectionOptions::from_env()?).await
    }

    /// Connects to a [`Listener`]. Cancelling it gives the attempt up.
    pub async fn connect_with(
        address: impl ToSocketAddrs,
        options: &ConnectionOptions,
    ) -> Result<Self> {
        let addresses: Vec<_> = lookup_host(address).await?.collect();
        Self::to_any(addresses.into_iter(), options, Executor::Shared).await
    }
}

impl Listener {
    /// Listens, with the options that the environment sets. Port 0 lets the system choose.
    pub async fn bind(address: impl ToSocketAddrs) -> Result<Self> {
        Self::bind_with(address, &ConnectionOptions::from_env()?).await
    }

    /// Listens.
    pub async fn bind_with(
        address: impl ToSocketAddrs,
        options: &ConnectionOptions,
    ) -> Result<Self> {
        Self::on_any(lookup_host(address).await?, options, Executor::Shared)
    }
}
