//! How the calls that iwarp lacks fail: with a log line, `EOPNOTSUPP` in `errno`, and the value
//! that means failure to their callers. A whole register serves for `int`, `ssize_t` and pointers.

use crate::call::{guard, unsupported};

pub(crate) fn null(what: &str) -> isize {
    let _ = guard::<()>(|| Err(unsupported(what)));
    0
}

pub(crate) fn minus_one(what: &str) -> isize {
    null(what);
    -1
}

pub(crate) fn status(what: &str) -> isize {
    null(what);
    libc::EOPNOTSUPP as isize
}

/// For a function that returns `void`.
pub(crate) use null as nothing;
