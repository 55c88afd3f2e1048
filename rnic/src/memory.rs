//! Registered memory: who may touch which bytes, and the only way to touch them.

pub(crate) mod keys;
mod list;
mod mapping;
mod region;
mod window;

pub use list::Sge;
pub(crate) use list::{List, Piece, Spares};
pub(crate) use mapping::{Mapping, Pinned, Pins, StreamId};
pub use region::{Access, Domain, Region};
pub(crate) use window::PendingBind;
pub use window::{Binding, Window};
