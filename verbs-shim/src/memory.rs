//! Registered memory, in the forms that are safe to hand out.

mod block;
mod buffer;
mod buffers;
mod region;
mod remote;
mod window;

pub use buffer::{Buffer, Pool};
pub use buffers::{Buffers, Slice};
pub(crate) use buffers::{Sges, Use};
pub use region::{Access, Region};
pub use remote::RemoteRegion;
pub use window::Window;
