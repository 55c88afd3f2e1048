//! The hint for a program that looks at the device and then does without it.

use std::sync::{
    OnceLock,
    atomic::{AtomicUsize, Ordering},
};

use iwarp_rnic::{Generation, log};
use tracing::level_filters::LevelFilter;

const HINT: &str = "iwarp: the program has looked at the RDMA device and left it unused; if it \
    takes only InfiniBand or RoCE, run it with --mimic roce\n";
/// Looking is all that these are for.
const VIEWERS: [&str; 2] = ["ibv_devices", "ibv_devinfo"];

/// The process that has looked. Its children have not.
static VIEWER: OnceLock<Generation> = OnceLock::new();
static USES: AtomicUsize = AtomicUsize::new(0);

/// Held by a PD or CQ. Those count only if they are kept, since programs make some to probe.
pub(crate) struct Use(());

impl Use {
    pub(crate) fn new() -> Self {
        USES.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        USES.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) fn looked() {
    VIEWER.get_or_init(|| {
        let program = std::env::current_exe().unwrap_or_default();
        if !VIEWERS.iter().any(|viewer| program.ends_with(viewer)) {
            // SAFETY: this library is never unloaded, so the function outlives the process.
            unsafe { libc::atexit(hint) };
        }
        Generation::current()
    });
}

/// For a region or an identifier, which count for good.
pub(crate) fn used() {
    USES.fetch_add(1, Ordering::Relaxed);
}

/// The log needs thread-local storage, which is gone by now.
extern "C" fn hint() {
    // A warning has said more to the point.
    if USES.load(Ordering::Relaxed) == 0
        && !log::has_warned()
        && VIEWER.get().is_some_and(|viewer| viewer.is_current())
        && LevelFilter::current() >= LevelFilter::WARN
    {
        let _ = rustix::io::write(rustix::stdio::stderr(), HINT.as_bytes());
    }
}
