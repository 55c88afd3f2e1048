//! The software device against a scripted peer: what is on the wire, and when.

mod adapters;
mod extensions;
mod gate;
mod held_sends;
mod lingering;
mod recording;
mod restart;
mod startup;
mod support;
mod timeouts;
mod violations;
