//! A stream's errors, as a socket's.

use std::io::{self, ErrorKind};

use iwarp::{End, Error};

use crate::call::Errno;

pub(super) const AGAIN: Errno = Errno(libc::EAGAIN);
pub(super) const NOT_CONNECTED: Errno = Errno(libc::ENOTCONN);

pub(super) fn of_end(end: &End) -> Errno {
    match end {
        End::Transport(error) => of_io(error),
        End::Closed => Errno(libc::EPIPE),
        End::Aborted => Errno(libc::ECONNABORTED),
        End::Rejected { .. } => Errno(libc::ECONNREFUSED),
        End::TimedOut(_) => Errno(libc::ETIMEDOUT),
        End::Mpa { .. } | End::TerminateSent { .. } => Errno(libc::EPROTO),
        _ => Errno(libc::ECONNRESET),
    }
}

pub(super) fn of_io(error: &io::Error) -> Errno {
    if let Some(Error::Ended(end)) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        return of_end(end);
    }
    Errno(error.raw_os_error().unwrap_or(match error.kind() {
        ErrorKind::BrokenPipe => libc::EPIPE,
        ErrorKind::NotConnected => libc::ENOTCONN,
        ErrorKind::InvalidInput => libc::EINVAL,
        ErrorKind::InvalidData => libc::EPROTO,
        ErrorKind::OutOfMemory => libc::ENOMEM,
        _ => libc::EIO,
    }))
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        tracing::info!("{error}");
        let error = io::Error::from(error);
        iwarp_rnic::log::warn_if_limit(&error);
        of_io(&error)
    }
}
