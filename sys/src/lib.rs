//! The C types and constants of libibverbs and librdmacm.
//!
//! Everything has its C name, and rdma-core's manual pages say what it means. Nothing is linked.
//! It holds only what the crates `iwarp` and `iwarp-abi` use, with the layouts of rdma-core 44.
//!
//! - Enumerations are plain integers, since C may pass any value.
//! - Every record is `Copy`, and its `Default` is all zeros.
//! - An anonymous union appears as one of its members.
//! - A pointer to a type that is not declared here is a `*mut c_void`, and the slot of an
//!   operation that is not declared here is a `usize`.

#![allow(non_camel_case_types, non_snake_case)]

// Public only for the checks against rdma-core's headers. It may change in any release.
#[macro_use]
#[doc(hidden)]
pub mod table;

mod cm;
mod completion;
mod context;
mod device;
mod memory;
mod queue;
mod work;

pub use cm::*;
pub use completion::*;
pub use context::*;
pub use device::*;
pub use memory::*;
pub use queue::*;
pub use work::*;
