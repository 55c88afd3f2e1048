//! Byte streams: the protocol of rsockets, on a queue pair of any device.

mod listener;
mod memory;
mod options;
mod session;
mod setup;

use std::{
    fmt,
    io::{self, IoSlice, IoSliceMut},
    net::{Shutdown, SocketAddr},
};

pub use self::options::{Sizes, StreamOptions};
#[cfg(feature = "c-library")]
pub use self::session::Readiness;
pub(crate) use self::{listener::Listener, session::Session, setup::Recipe};
use crate::driver::{Handle, Topic};

/// One end of a stream. Dropping it ends the stream in order, behind all that has been written.
pub(crate) struct Socket {
    pub(crate) session: Handle<Session>,
    pub(crate) local: SocketAddr,
    pub(crate) peer: SocketAddr,
}

impl Socket {
    pub(crate) async fn read(&self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.session.until(Topic::Input, |session| session.read(buffers, true)).await
    }

    pub(crate) async fn write(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.session.until(Topic::Room, |session| session.write(buffers)).await
    }

    pub(crate) async fn flush(&self) -> io::Result<()> {
        self.session.until(Topic::Sent, Session::flushed).await
    }

    pub(crate) fn shut_down(&self, how: Shutdown) {
        self.session.with(|session| session.shut_down(how));
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Socket").field("local", &self.local).field("peer", &self.peer).finish()
    }
}
