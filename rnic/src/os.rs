//! What the standard library does not offer. With `memory::mapping`, this holds all the
//! crate's `unsafe` code.
#![allow(unsafe_code)]

pub(crate) mod copy;
pub(crate) mod descriptor;
pub(crate) mod event_fd;
pub(crate) mod lock;
pub(crate) mod process;
pub(crate) mod tcp;
pub(crate) mod thread;
pub(crate) mod vectored;
