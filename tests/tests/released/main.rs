//! The public API of `iwarp` 0.1.0, used as an application would, over loopback.
//!
//! Later versions must pass these tests unchanged: if one fails or does not compile, so would a
//! user's program. They check types, results and documented defaults, but neither the wording of
//! errors nor any timing. `IWARP_*` variables must not be set.

mod connecting;
mod connections;
mod memory;
mod queues;
mod support;
mod types;
mod work;
