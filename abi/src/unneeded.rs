//! Calls that succeed with nothing to do.

use std::ffi::{c_int, c_void};

use iwarp_sys::IBV_FORK_UNNEEDED;

/// No page is pinned, so none needs protection from copy-on-write.
pub(crate) extern "C" fn ibv_is_fork_initialized() -> u32 {
    IBV_FORK_UNNEEDED
}

pub(crate) extern "C" fn ibv_fork_init() -> c_int {
    0
}

pub(crate) extern "C" fn ibv_dontfork_range(_base: *mut c_void, _size: usize) -> c_int {
    0
}

pub(crate) use ibv_dontfork_range as ibv_dofork_range;

/// A vendor's library calls this as it loads. It will never be given a device.
pub(crate) extern "C" fn verbs_register_driver() {}

pub(crate) use {
    verbs_register_driver as __verbs_log, verbs_register_driver as ibv_register_driver,
};
