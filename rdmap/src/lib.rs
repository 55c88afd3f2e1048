//! The RDMA protocol (RFC 5040) with its atomic and immediate-data extensions (RFC 7306).
//!
//! A [`Stream`] turns posted [`Request`]s into DDP segments, and incoming segments into
//! placements, responses and completions, in the order that the RFCs demand. It owns no memory
//! of the application's: it names bytes by key, offset and length, and its [`Host`] moves them.
//! A violation comes back as the [`Terminate`] that reports it. The crate owns no socket, thread
//! or clock.
#![forbid(unsafe_code)]

mod acknowledge;
mod atomic;
mod cause;
mod cut_through;
mod describe;
mod held;
mod host;
mod inbound;
mod opcode;
mod outbound;
mod read;
mod request;
mod requester;
mod responder;
mod stream;
mod terminate;
mod traffic;
mod wire;

pub use acknowledge::{RNR_RETRY_FOR_EVER, WINDOW};
pub use atomic::{Atomic, AtomicRequest, AtomicResponse};
pub use cause::Cause;
pub use describe::describe;
pub use host::{Delivery, Grant, Host, Outcome, Revoked, Source, Target};
pub use inbound::{Arriving, Failure};
pub use iwarp_ddp as ddp;
pub use iwarp_ddp::Stag;
pub use opcode::Opcode;
pub use outbound::{Empty, Head, Outgoing};
pub use read::ReadRequest;
pub use request::{Operation, Remote, Request};
pub use stream::{ReadDepths, Stream};
pub use terminate::{Offender, Terminate};
pub use traffic::Traffic;
