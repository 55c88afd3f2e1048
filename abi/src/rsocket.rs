//! The stream calls of `rsocket.h`, on the byte streams of the crate `iwarp`.
//!
//! # Safety
//! Each pointer is null, or valid as for the socket call of the same name. Buffers that one call fills
//! do not overlap.

mod errors;
mod iomap;
mod options;
mod poll;
mod select;
mod setup;
mod socket;
mod transfer;
mod wait;

pub(crate) use self::{iomap::*, options::*, poll::rpoll, select::rselect, setup::*, transfer::*};
