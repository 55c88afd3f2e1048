//! Locks on single bytes of a file, which belong to one opening of it and end with that.

use std::{fs::File, io, mem, os::fd::AsRawFd};

/// Locks the byte that `key` picks, which need not exist. Returns whether it was free.
pub(crate) fn try_lock_byte(file: &File, key: u64) -> io::Result<bool> {
    // SAFETY: zeros are a valid lock, and the call reads only that.
    let result = unsafe {
        let mut lock: libc::flock = mem::zeroed();
        lock.l_type = libc::F_WRLCK as _;
        (lock.l_start, lock.l_len) = (key as libc::off_t & (libc::off_t::MAX >> 1), 1);
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock)
    };
    match (result, io::Error::last_os_error()) {
        (0, _) => Ok(true),
        (_, error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        (_, error) => Err(error),
    }
}
