//! The process's one device, and what becomes of it at `fork` and `exit`.
//!
//! A child keeps its parent's PDs and regions, and gets a worker and QP numbers of its own. The
//! parent's connections stay the parent's.
//!
//! `exit` may be called by a signal handler that has interrupted a call of ours, or `malloc`. So the
//! exiting thread waits for no lock without a limit. It leaves the ending of connections to the
//! worker, and does the least that is needed itself if that one gets stuck.

use std::{
    any::Any,
    cell::RefCell,
    sync::{Arc, LazyLock, mpsc},
};

use crate::{
    carrier::tcp::exit::flush_sockets,
    context::Context,
    device::Device,
    log,
    os::{
        descriptor::{self, Frozen},
        process, thread,
    },
    progress::{exit::STUCK, workers::Workers},
};

static DEVICE: LazyLock<Device> = LazyLock::new(|| {
    descriptor::install_fork_hooks();
    process::at_fork(Some(before_fork), Some(after_fork), Some(after_fork));
    process::at_exit(exit);
    let context = Context::new(Workers::new(process::postpone_exit_hook));
    Device { context, keys: Arc::default(), qpns: Arc::default(), opened: Default::default() }
});

thread_local! {
    /// The process-wide locks, held across a fork so that the child finds them free.
    static HELD: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

impl Device {
    /// That of this process.
    pub fn get() -> &'static Self {
        &DEVICE
    }
}

extern "C" fn before_fork() {
    let Device { context, keys, qpns, opened } = Device::get();
    let _ = HELD.try_with(|held| {
        held.replace(Some(Box::new((
            qpns.freeze(),
            opened.lock(),
            context.injector.freeze(),
            context.counters.freeze(),
            context.workers.freeze(),
            keys.freeze(),
            context.freeze(),
            context.registry.freeze(),
            log::freeze(),
        ))))
    });
}

extern "C" fn after_fork() {
    let _ = HELD.try_with(RefCell::take);
}

fn exit() {
    let workers = &Device::get().context.workers;
    if !workers.wind_down() {
        Frozen::within(STUCK).inspect(|it| flush_sockets(it, workers.longest_linger()));
    } else if log::has_counts() {
        // No worker has printed them. In this thread, a subscriber's thread-local storage is gone.
        let (finished, wait) = mpsc::channel::<()>();
        let _ = thread::spawn("iwarp", move || {
            log::print_counts();
            drop(finished);
        });
        let _ = wait.recv_timeout(STUCK);
    }
}
