//! The safe API, on the device that [`iwarp_tests::device`] picks.

mod atomics;
mod completions;
mod connecting;
mod connections;
mod immediates;
mod mistakes;
mod ordering;
mod queue_sizes;
mod shared_receives;
mod support;
mod teardown;
mod transfers;
mod windows;
