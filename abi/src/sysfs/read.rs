//! libibverbs' own calls for reading sysfs.

use std::{
    ffi::{CStr, OsStr, c_char, c_int},
    fs,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr,
};

use crate::call::{Errno, INVALID, guard, minus_one};

pub(crate) extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Reads a file as a string, without its final newline, and returns the length.
///
/// # Safety
/// `folder` and `file` are null or strings, and `buffer` is null or has room for `size` bytes.
pub(crate) unsafe extern "C" fn ibv_read_sysfs_file(
    folder: *const c_char,
    file: *const c_char,
    buffer: *mut c_char,
    size: usize,
) -> c_int {
    let length = guard(|| {
        if folder.is_null() || file.is_null() || buffer.is_null() {
            return Err(INVALID);
        }
        // SAFETY: the caller promises strings.
        let [folder, file] = [folder, file].map(|it| unsafe { CStr::from_ptr(it) }.to_bytes());
        if folder.is_empty() {
            return Err(Errno(libc::ENOENT));
        }
        let contents = fs::read(Path::new(OsStr::from_bytes(&[folder, file].join(&b'/'))))?;
        let text = contents.strip_suffix(b"\n").unwrap_or(&contents);
        let length = c_int::try_from(text.len()).ok().filter(|_| text.len() < size);
        let length = length.ok_or(Errno(libc::EOVERFLOW))?;
        // SAFETY: the text and its terminator fit in `size` bytes.
        unsafe {
            ptr::copy_nonoverlapping(text.as_ptr(), buffer.cast(), text.len());
            buffer.add(text.len()).write(0);
        }
        Ok(length)
    });
    length.unwrap_or(-1)
}

pub(crate) extern "C" fn ibv_read_ibdev_sysfs_file() -> c_int {
    minus_one(|| Err(Errno(libc::ENOENT)))
}
