//! A byte stream over RDMA, in the format of librdmacm's rsockets on iWARP. `docs/streams.md`
//! describes that.
//!
//! Each side has a ring into which the peer writes the stream, and a table into which the peer writes
//! where this side may write. A [`Word`] in a Send announces each such Write. This crate decides what
//! to post and what the words mean. It has no socket, thread or clock, and touches memory only
//! through [`Table`].

#![forbid(unsafe_code)]

mod maps;
mod receiver;
mod sender;
mod stream;
mod table;
mod terms;
mod word;

pub use crate::{
    maps::MapSlot,
    stream::{Control, Entry, MAX_CONTROLS, Stream},
    table::{Table, table_len},
    terms::{MAX_MAP_SLOTS, MAX_RING, MIN_CREDITS, Place, Refusal, Terms},
    word::{Violation, Word},
};
