//! The faults that have been ordered: which of their occasions fire, and the state of the device.

pub(crate) mod order;
pub(crate) mod table;
