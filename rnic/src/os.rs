//! Thin wrappers for what the standard library does not offer. With `memory`, this holds all
//! the crate's `unsafe` code.
#![allow(unsafe_code)]

pub(crate) mod clock;
pub(crate) mod copy;
pub(crate) mod descriptor;
pub(crate) mod event_fd;
pub(crate) mod file_lock;
pub(crate) mod process;
pub(crate) mod shared;
pub(crate) mod socket;
pub(crate) mod tcp;
pub(crate) mod thread;
pub(crate) mod timer;
pub(crate) mod unix;
pub(crate) mod vectored;
