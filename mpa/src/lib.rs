//! Marker PDU Aligned framing (RFC 5044) with enhanced connection setup (RFC 6581).
//!
//! MPA turns a TCP byte stream into records. The two ends exchange one [`Startup`] frame each;
//! after that a [`Framer`] wraps every record in an FPDU and a [`Deframer`] unwraps it. The crate
//! owns no socket, thread or clock.
//!
//! A responder starts with a [`Gate`] in place of a framer, so it cannot send first:
//!
//! ```
//! use iwarp_mpa::{Deframed, Deframer, Framer, Framing, Gate};
//!
//! let framing = Framing { crc: true, markers: false };
//! let mut wire = Vec::new();
//! Framer::initiator(framing).frame(b"hello", &mut wire);
//!
//! let Deframed::Fpdu(first) = Deframer::new(framing).next(&mut wire)? else { panic!() };
//! assert_eq!(first.ulpdu(), b"hello");
//! let _responder: Framer = Gate::new(framing).open(&first);
//! # Ok::<(), iwarp_mpa::Error>(())
//! ```
#![forbid(unsafe_code)]

mod crc;
mod deframer;
mod enhanced;
mod error;
mod fpdu;
mod framer;
mod marker;
mod splitter;
mod startup;

pub use deframer::{Deframed, Deframer, UncheckedFpdu, VerifiedFpdu};
pub use enhanced::{Depth, Enhanced, Rtr, RtrSet};
pub use error::Error;
pub use fpdu::{Framing, MAX_FPDU, MAX_MULPDU};
pub use framer::{FpduWriter, Framer, Gate};
pub use splitter::Splitter;
pub use startup::{Kind, MAX_PRIVATE_DATA, Parsed, Revision, Startup};
