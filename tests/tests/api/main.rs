//! The safe API, on the device that [`iwarp_tests::device`] picks.

mod completions;
mod connecting;
mod mistakes;
mod ordering;
mod support;
mod teardown;
mod transfers;
