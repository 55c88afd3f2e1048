//! The device's files in `/sys` and `/dev`.
//!
//! They are plain files in a folder of the user's. The library built from `preload/sysfs.c` stands
//! in front of the C library's calls that take a path, and asks here where each leads.

mod counters;
mod files;
mod read;
mod redirect;
mod tree;

pub(crate) use self::{counters::add_counts, read::*, redirect::*};
