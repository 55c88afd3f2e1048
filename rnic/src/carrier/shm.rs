//! The carrier between two of our ends on one host: rings in shared memory, beside their TCP
//! connection.
//!
//! The MPA startup frames go over TCP, while the ends [meet](meeting). Each direction's FPDUs then
//! go through its [ring]. TCP carries only the byte that wakes a sleeping peer, and the news of that
//! peer's death.

pub(crate) mod budget;
mod meeting;
pub(crate) mod ring;
pub(crate) mod rings;
pub(crate) mod stream;
