//! The software device against a scripted peer: what is on the wire, and when.

mod gate;
mod held_sends;
mod lingering;
mod restart;
mod startup;
mod support;
mod timeouts;
mod violations;
