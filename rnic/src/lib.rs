//! A software RNIC: iWARP over ordinary TCP sockets.
//!
//! This crate gives the protocol crates what they lack: sockets, registered memory, queues, time
//! and a thread. It is the engine under the `iwarp` crate, which applications should use, and
//! under the replacement libibverbs.
//!
//! A thread that posts or polls does the work itself. One background thread per process serves
//! peers while the application does neither.
//!
//! Queues are generic over a tag, which goes in with each request and comes back with its
//! [`Completion`]. The tag of a request that finishes unsignaled is dropped.
//!
//! Observers are called with a lock held, on whichever thread made the progress. They may queue
//! what they learn, in an [`EventQueue`] for example, but must not call back into their source.

mod alarm;
mod capture;
mod completion;
mod completion_queue;
mod engine;
mod error;
mod event_queue;
mod exit;
mod fifo;
mod incoming;
pub mod limits;
mod lingering;
mod listener;
mod liveness;
pub mod log;
mod memory;
mod os;
mod pool;
mod port;
mod progress;
mod queue_pair;
mod receive_queue;
mod semantics;
pub mod settings;
mod socket;
pub mod sync;
mod vigil;
mod work;

pub use alarm::{Alarm, Connected};
pub use completion::{Completion, Kind, Status};
pub use completion_queue::{CompletionQueue, Notice, Outlet, Wake};
pub use error::{Error, Refused};
pub use event_queue::{EventQueue, Subject};
pub use incoming::Incoming;
pub use iwarp_cm::{
    Agreement, Config, End, Established, ReadDepths, Revision, Role, Rtr, RtrSet, Stage, Timeouts,
    Wait,
};
pub use iwarp_rdmap::{Atomic, Cause, Operation, Remote, Stag, Terminate};
pub use listener::Listener;
pub use memory::{Access, Binding, Domain, Region, Sge, Window};
pub use os::{
    copy::{copy_in, copy_out},
    descriptor::keep_sockets_above_the_soft_limit,
    process::Generation,
};
pub use port::{Origin, Port, PortOptions, source_for};
pub use queue_pair::{Capacity, Event, Posting, QueuePair, QueuePairOptions};
pub use receive_queue::SharedReceiveQueue;
pub use semantics::Semantics;
pub use socket::Addresses;
pub use work::{Action, Payload, Work};

/// The name under which the software RNIC appears among a host's devices.
pub const DEVICE_NAME: &str = "iwarp0";
