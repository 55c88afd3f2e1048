//! RDMA for any Linux host with a TCP socket: a safe, verbs-like API.
//!
//! Start with a [`blocking::Connection`], or with `tokio::Connection` under the feature `tokio`.
//! They offer messages, Reads, Writes and atomics, and look after their own queues. A
//! [`blocking::Stream`] or `tokio::Stream` is a stream of bytes, like TCP's. The rest of this crate
//! is the verbs beneath them, for full speed and for peers of any other kind.
//!
//! A [`Device`] has [`ProtectionDomain`]s, which own memory. A [`QueuePair`] carries [`Work`] over
//! one connection, and reports each request's end to a [`CompletionQueue`].
//!
//! Memory comes in two kinds. A [`Buffer`] is yours alone: it moves into the queue when posted,
//! and comes back with its [`Completion`]. A [`Region`] is open to the peer, so it offers copies
//! and atomic loads, and never a slice.
//!
//! ```
//! use iwarp::{Capacity, Config, Device, Work};
//!
//! let (device, config) = (Device::software(), Config::default());
//! let domain = device.protection_domain()?;
//! let listener = device.listen("127.0.0.1:0".parse()?, &config)?;
//!
//! let sent = device.completion_queue(16)?;
//! let client = domain.queue_pair(&sent, &sent, Capacity::default())?;
//! client.connect(listener.address(), &config, &[])?;
//! client.post(Work::send(b"hello"))?; // Held until the connection is up.
//!
//! let received = device.completion_queue(16)?;
//! let server = domain.queue_pair(&received, &received, Capacity::default())?;
//! server.post_receive(1, domain.buffer(64)?)?;
//! server.accept(&mut listener.requests().next(), &[])?;
//!
//! let message = received.wait()?.into_buffer()?;
//! assert_eq!(&message[..], b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod attempts;
mod backend;
pub mod blocking;
#[cfg(feature = "c-library")]
#[doc(hidden)]
pub mod c_library;
mod completion;
mod completion_queue;
mod connection;
mod coop;
mod device;
mod domain;
mod driver;
mod end;
mod error;
mod events;
mod lifecycle;
mod listener;
mod memory;
mod queue_pair;
mod rdma_core;
mod shared_receives;
mod stream;
mod sync;
#[cfg(feature = "tokio")]
pub mod tokio;
mod work;

pub use completion::{Completion, Status};
pub use completion_queue::{CompletionQueue, Wake};
pub use connection::{ConnectionOptions, Grant, Permit, config_from_env};
pub use device::{Capabilities, Device};
pub use domain::ProtectionDomain;
pub use end::End;
pub use error::{Error, PostError, Result};
pub use events::{Event, Events};
// Plain data only: each public method, field and trait of these is this crate's promise too.
pub use iwarp_rnic::{
    Cause, Config, Established, Kind, ReadDepths, Revision, Rtr, RtrSet, Stag, Stage, Timeouts,
    Wait, fault, stats,
};
pub use lifecycle::{Agreement, ConnectionInfo};
pub use listener::{ConnectRequest, Listener};
pub use memory::{Access, Buffer, Buffers, Pool, Region, RemoteRegion, Slice, Window};
pub use queue_pair::{Capacity, QueuePair};
pub use shared_receives::SharedReceiveQueue;
pub use stream::StreamOptions;
pub use work::{Atomic, Source, Work};
