//! Connections in memory, with virtual time: against each other, and against a scripted peer.
//!
//! A failed property test prints its seed. `IWARP_SEED=N` replays that one, and `IWARP_SEEDS=N`
//! runs more of them.

mod endpoint;
mod host;
mod negotiation;
mod pair;
mod properties;
mod rules;
mod script;
mod timeouts;
mod violations;
mod workload;
