//! Direct Data Placement (RFC 5041).
//!
//! DDP cuts messages into segments that each say where their payload belongs: at an offset in a
//! *tagged* buffer, which an [`Stag`] names, or in the next *untagged* buffer of a queue. A
//! [`Sender`] numbers and cuts messages; a [`Receiver`] checks each segment and grants a
//! [`ValidatedRange`]. The crate touches no payload and owns no socket, thread or clock.
//!
//! ```
//! use iwarp_ddp::{Header, QueueNumber, Receiver, Sender};
//!
//! let mut message = Sender::<1>::new().untagged(QueueNumber(0), 0x43, 0, 200);
//! let mut receiver = Receiver::<1>::new();
//! let mut ranges = Vec::new();
//! while let Some(segment) = message.next_segment(128) {
//!     let Header::Untagged(header) = Header::parse(&segment.header.encode())? else { panic!() };
//!     let range = receiver.untagged(&header, segment.len, Some(4096))?;
//!     ranges.push((range.offset(), range.len()));
//! }
//! assert_eq!(ranges, [(0, 110), (110, 90)]);
//! # Ok::<(), iwarp_ddp::Error>(())
//! ```
#![forbid(unsafe_code)]

mod coverage;
mod error;
mod header;
mod ids;
mod receiver;
mod sender;

pub use coverage::Coverage;
pub use error::Error;
pub use header::{EncodedHeader, Header, Tagged, Untagged};
pub use ids::{Msn, QueueNumber, Stag};
pub use receiver::{Receiver, TaggedBuffer, ValidatedRange};
pub use sender::{Message, Segment, Sender};
