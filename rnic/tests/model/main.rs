//! Checks with loom that no wake-up is lost, and that completions and events keep their order.
//!
//! This is a second crate root for the real QP, CQ, poller and worker, and for the `iwarp` crate's
//! sleepers. Only their locks, atomics, clock and thread are replaced.

#[path = "../rig/engine.rs"]
mod engine;
mod handover;
#[path = "../rig/host.rs"]
mod host;
mod order;
mod rings;
#[path = "../../../verbs-shim/src/completion_queue/sleepers.rs"]
mod sleepers;
mod sleeping;
mod sync;

use loom::thread::{self, JoinHandle, yield_now};

use self::engine::*;

/// Runs `model` in every order of events with up to this many preemptions. loom fails it if its
/// threads all sleep.
fn check(preemptions: usize, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    builder.check(move || {
        os::clock::rewind();
        spawn(model).join().unwrap();
    });
}

/// loom's own stacks are too small for a debug build of the engine.
fn spawn<T: Send + 'static>(run: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 14).spawn(run).unwrap()
}
