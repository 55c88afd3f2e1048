//! Faults on order, and the figures of `Device::stats`. Both concern the whole process, so the
//! tests take turns.

mod calls;
mod device;
mod links;
mod requests;
mod schedules;
mod stats;
mod support;
