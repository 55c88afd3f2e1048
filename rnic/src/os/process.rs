//! The hooks on `fork` and `exit`.

use std::{
    any::Any,
    cell::RefCell,
    sync::{
        Once,
        atomic::{AtomicU32, Ordering},
    },
};

use super::descriptor::Frozen;
use crate::{engine, exit, log, memory::keys};

static FORKS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// The process-wide locks, held across a fork so that the child finds them free.
    static HELD: RefCell<Option<(Box<dyn Any>, Frozen)>> = const { RefCell::new(None) };
}

/// Tells a process from those that it was forked from, without a system call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Generation(u32);

impl Generation {
    /// That of this process.
    pub fn current() -> Self {
        install_hooks();
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this process is the one that asked for it.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

pub(crate) fn install_hooks() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // The linker takes only those parts of a library that are referred to.
        std::hint::black_box(&DESTRUCTOR);
        // SAFETY: the hooks are functions of this library that take nothing and do not unwind.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
}

extern "C" fn before_fork() {
    let _ = HELD.try_with(|held| {
        let locks = Box::new((engine::CURRENT.lock(), keys::freeze(), log::freeze()));
        held.replace(Some((locks, Frozen::new())));
    });
}

extern "C" fn in_parent() {
    let _ = HELD.try_with(RefCell::take);
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    if let Ok(Some((_, descriptors))) = HELD.try_with(RefCell::take) {
        descriptors.disown();
    }
}

/// A destructor runs after the program's `atexit` handlers, which may still use their connections.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = destructor;

extern "C" fn destructor() {
    std::cfg_select! {
        // So may other libraries' destructors. glibc runs a handler that is added now after those.
        target_env = "gnu" => {
            use std::{ffi::{c_int, c_void}, ptr::null_mut};
            unsafe extern "C" {
                fn __cxa_atexit(run: extern "C" fn(*mut c_void), argument: *mut c_void, library: *mut c_void) -> c_int;
            }
            extern "C" fn last(_: *mut c_void) {
                exit::wind_down();
            }
            // SAFETY: the handler ignores its argument. A library that has started a thread is
            // never unloaded, so the handler's code stays.
            if engine::has_ever_started() && unsafe { __cxa_atexit(last, null_mut(), null_mut()) } != 0 {
                exit::wind_down();
            }
        }
        _ => exit::wind_down(),
    }
}
