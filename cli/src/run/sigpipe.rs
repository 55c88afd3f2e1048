//! Passing an ignored SIGPIPE on to the program. Rust ignores that signal before `main`, and resets
//! it to the default before `exec`, so the caller's choice would be lost.
#![allow(unsafe_code)]

use std::{
    mem,
    os::unix::process::CommandExt,
    process::Command,
    ptr,
    sync::atomic::{AtomicBool, Ordering},
};

static WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: zeros are a valid action, and the call only writes the current one over it.
    let action = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
        action
    };
    WAS_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Ordering::Relaxed);
}

pub(super) fn pass_on(command: &mut Command) -> &mut Command {
    let restore = || {
        if WAS_IGNORED.load(Ordering::Relaxed) {
            // SAFETY: ignoring a signal installs no code.
            unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        }
        Ok(())
    };
    // SAFETY: `restore` makes one call that is safe at any moment.
    unsafe { command.pre_exec(restore) }
}
