//! Registered memory: who may touch which bytes, and the only way to touch them.

pub(crate) mod access;
pub(crate) mod keys;
pub(crate) mod list;
pub(crate) mod mapping;
pub(crate) mod pd;
pub(crate) mod region;
pub(crate) mod rights;
pub(crate) mod window;
