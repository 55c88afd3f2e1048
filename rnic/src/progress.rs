//! Who drives a connection, and when.
//!
//! A thread that posts or polls does the work. The [worker] serves the connections while nobody
//! does. It stands aside while a CQ is polled densely, backs off from doing so when it finds that
//! input was left waiting, and returns at once when a CQ is armed. [`policy`] holds every number.

pub(crate) mod exit;
pub(crate) mod group;
pub(crate) mod handover;
pub(crate) mod members;
mod occupancy;
pub(crate) mod policy;
pub(crate) mod poll_set;
pub(crate) mod poller;
pub(crate) mod spin;
pub(crate) mod timeout;
mod timers;
pub(crate) mod watch;
pub(crate) mod worker;
pub(crate) mod workers;
