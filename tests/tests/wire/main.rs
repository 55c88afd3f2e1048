//! The software device against a scripted peer: what is on the wire, and when.

mod adapters;
mod changing_memory;
mod crowds;
mod extensions;
mod foreign_code;
mod gate;
mod guarded;
mod held_sends;
mod isolation;
mod limits;
mod lingering;
mod recording;
mod resources;
mod restart;
mod shared_memory;
mod startup;
mod support;
mod timeouts;
mod violations;
