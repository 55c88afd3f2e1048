//! Hooks on `fork` and `exit`.

use std::sync::{
    Once, OnceLock,
    atomic::{AtomicBool, AtomicU32, Ordering},
};

static FORKS: AtomicU32 = AtomicU32::new(0);
static AT_EXIT: OnceLock<fn()> = OnceLock::new();
static IS_POSTPONED: AtomicBool = AtomicBool::new(false);

/// Tells a process from those that it was forked from, without a system call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Generation(u32);

impl Generation {
    /// That of this process.
    pub fn current() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static INSTALLED: Once = Once::new();
        INSTALLED.call_once(|| at_fork(None, None, Some(count_fork)));
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this process is the one that asked for it.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

type Hook = Option<extern "C" fn()>;

/// Adds hooks. Of those that run `before`, the one that was added first runs last.
pub(crate) fn at_fork(before: Hook, in_parent: Hook, in_child: Hook) {
    let [before, in_parent, in_child] =
        [before, in_parent, in_child].map(|hook| hook.map(|hook| hook as unsafe extern "C" fn()));
    // SAFETY: the hooks are safe functions that take nothing, and `extern "C"` ones do not unwind.
    unsafe { libc::pthread_atfork(before, in_parent, in_child) };
}

/// Has `exit` call `hook` after the program's `atexit` handlers, which may still use their
/// connections.
pub(crate) fn at_exit(hook: fn()) {
    // The linker takes only those parts of a library that are referred to.
    std::hint::black_box(&DESTRUCTOR);
    let _ = AT_EXIT.set(hook);
}

/// Has it also wait for the destructors of other libraries. From now on ours must stay loaded, as
/// it must once it has started a thread.
pub(crate) fn postpone_exit_hook() {
    IS_POSTPONED.store(true, Ordering::Relaxed);
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = destructor;

extern "C" fn destructor() {
    let Some(hook) = AT_EXIT.get() else { return };
    #[cfg(target_env = "gnu")]
    if IS_POSTPONED.load(Ordering::Relaxed) {
        use std::{
            ffi::{c_int, c_void},
            ptr::null_mut,
        };
        type Handler = extern "C" fn(*mut c_void);
        unsafe extern "C" {
            fn __cxa_atexit(run: Handler, argument: *mut c_void, library: *mut c_void) -> c_int;
        }
        extern "C" fn last(_: *mut c_void) {
            AT_EXIT.get().inspect(|hook| hook());
        }
        // glibc runs a handler that is added now after the destructors of all other libraries.
        // SAFETY: the handler ignores its argument, and a library that postpones stays loaded.
        if unsafe { __cxa_atexit(last, null_mut(), null_mut()) } == 0 {
            return;
        }
    }
    hook();
}
