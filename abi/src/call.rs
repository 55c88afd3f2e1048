//! The three ways in which a C call reports failure. None lets a panic through.

use std::{
    ffi::{c_int, c_void},
    io,
    panic::{self, AssertUnwindSafe},
    ptr, slice,
};

use iwarp_rnic::{self as rnic, Device, fault::Call, log};

/// Why a call failed, as C knows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) c_int);

pub(crate) type Result<T> = std::result::Result<T, Errno>;

pub(crate) const INVALID: Errno = Errno(libc::EINVAL);
pub(crate) const BUSY: Errno = Errno(libc::EBUSY);

impl Errno {
    pub(crate) fn set(self) {
        // SAFETY: this is the calling thread's own `errno`.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

impl From<&io::Error> for Errno {
    fn from(error: &io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        log::warn_if_limit(&error);
        Self::from(&error)
    }
}

impl From<rnic::Error> for Errno {
    #[cold]
    fn from(error: rnic::Error) -> Self {
        match error {
            rnic::Error::QueueFull => {
                log::warn(None, error);
                Self(libc::ENOMEM)
            }
            rnic::Error::Limit { .. } => {
                log::warn(None, format_args!("{error}; ask for less"));
                INVALID
            }
            rnic::Error::Setting(why) => {
                tracing::error!("{why}");
                INVALID
            }
            rnic::Error::Injected(error) => Self::from(&error),
            rnic::Error::Io(error) => error.into(),
            other => invalid(other),
        }
    }
}

impl<T> From<rnic::Refused<T>> for Errno {
    fn from(refused: rnic::Refused<T>) -> Self {
        refused.error.into()
    }
}

/// Fails if a fault says that this call is to.
#[inline]
pub(crate) fn admit(call: Call) -> Result<()> {
    Ok(Device::get().admit(call)?)
}

/// The same for a call that no fault can name.
pub(crate) fn require_device() -> Result<()> {
    if Device::get().has_failed() { Err(Errno(libc::EIO)) } else { Ok(()) }
}

/// `EINVAL` says little, so the log says the rest.
#[cold]
pub(crate) fn invalid(why: impl std::fmt::Display) -> Errno {
    tracing::info!("invalid argument: {why}");
    INVALID
}

#[cold]
pub(crate) fn unsupported(what: &str) -> Errno {
    crate::process::start();
    log::warn(None, format_args!("iwarp does not support {what}"));
    Errno(libc::EOPNOTSUPP)
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// Turns a panic into `EIO`, and sets `errno` on failure. The thread cannot be cancelled meanwhile,
/// in a `close` for example, since that would unwind through Rust.
#[inline]
pub(crate) fn guard<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    let mut previous = 0;
    // SAFETY: the state is valid, and there is room for the previous one.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut previous) };
    let outcome = panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(Errno(libc::EIO)));
    // SAFETY: the state is the one that the same call has returned above.
    unsafe { pthread_setcancelstate(previous, &raw mut previous) };
    outcome.inspect_err(|errno| errno.set())
}

/// Zero, or the error's number.
#[inline]
pub(crate) fn status(call: impl FnOnce() -> Result<()>) -> c_int {
    guard(call).map_or_else(|errno| errno.0, |()| 0)
}

/// Zero, or -1.
#[inline]
pub(crate) fn minus_one(call: impl FnOnce() -> Result<()>) -> c_int {
    guard(call).map_or(-1, |()| 0)
}

/// The pointer, or null.
pub(crate) fn pointer<T>(call: impl FnOnce() -> Result<*mut T>) -> *mut T {
    guard(call).unwrap_or(ptr::null_mut())
}

/// # Safety
/// `argument` is null, or valid for the call.
#[inline]
pub(crate) unsafe fn input<'a, T>(argument: *const T) -> Result<&'a T> {
    // SAFETY: a pointer that is not null is aligned and readable for the call.
    unsafe { argument.as_ref() }.ok_or(INVALID)
}

/// # Safety
/// `argument` is null, or valid and unshared for the call.
#[inline]
pub(crate) unsafe fn in_out<'a, T>(argument: *mut T) -> Result<&'a mut T> {
    // SAFETY: a pointer that is not null is aligned, and nothing else uses its target during the
    // call.
    unsafe { argument.as_mut() }.ok_or(INVALID)
}

/// # Safety
/// `argument` is null, or valid for writing.
#[inline]
pub(crate) unsafe fn output<T>(argument: *mut T, value: T) -> Result<()> {
    // SAFETY: the pointer is not null, and so is aligned and writable.
    (!argument.is_null()).then(|| unsafe { argument.write(value) }).ok_or(INVALID)
}

/// Writes a struct of which the program may know a shorter or a longer version.
///
/// # Safety
/// `argument` is null, or valid for writing `size` bytes.
pub(crate) unsafe fn output_sized<T>(argument: *mut T, size: usize, value: &T) -> Result<()> {
    if argument.is_null() {
        return Err(INVALID);
    }
    // SAFETY: neither write exceeds `size`, and the read stays within `value`.
    unsafe {
        argument.cast::<u8>().write_bytes(0, size);
        let bytes = ptr::from_ref(value).cast::<u8>();
        bytes.copy_to_nonoverlapping(argument.cast(), size.min(size_of::<T>()));
    }
    Ok(())
}

/// # Safety
/// `first` is null, or valid for reading `len` elements during the call.
#[inline]
pub(crate) unsafe fn array<'a, T>(first: *const T, len: impl TryInto<usize>) -> Result<&'a [T]> {
    match len.try_into().map_err(|_| INVALID)? {
        0 => Ok(&[]),
        _ if first.is_null() => Err(INVALID),
        // SAFETY: `first` is not null, and so has `len` readable elements.
        len => Ok(unsafe { slice::from_raw_parts(first, len) }),
    }
}

/// The bytes of private data. As in rdma-core, a null pointer means none, whatever the length.
///
/// # Safety
/// `first` is null, or valid for reading `len` bytes during the call.
pub(crate) unsafe fn private_data<'a>(first: *const c_void, len: u8) -> &'a [u8] {
    // SAFETY: `first` is null, which `array` refuses, or holds `len` bytes.
    unsafe { array(first.cast(), len) }.unwrap_or_default()
}

/// A list of one pointer and a null, as device lists are.
///
/// # Safety
/// `count` is null, or valid for writing.
pub(crate) unsafe fn list_of_one<T>(only: *mut T, count: *mut c_int) -> *mut *mut T {
    // SAFETY: `count` is null, which is allowed, or writable.
    let _ = unsafe { output(count, 1) };
    Box::into_raw(Box::new([only, ptr::null_mut()])).cast()
}

/// # Safety
/// `list` is null, or came from [`list_of_one`] and is not used again.
pub(crate) unsafe fn free_list<T>(list: *mut *mut T) {
    if !list.is_null() {
        // SAFETY: `list_of_one` has boxed an array of this type, and this is its last use.
        drop(unsafe { Box::from_raw(list.cast::<[*mut T; 2]>()) });
    }
}
