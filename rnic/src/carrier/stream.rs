//! What a carrier has to be: an ordered byte stream that never blocks.

use std::{io, net::SocketAddr, os::fd::BorrowedFd, time::Duration};

use crate::{
    os::vectored::{Sink, Source},
    stats,
};

/// The segment size that every carrier allows, as every TCP does (RFC 9293 §3.7.1).
pub(crate) const MIN_EMSS: usize = 536;

/// The two ends of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Addresses {
    /// This side's.
    pub local: SocketAddr,
    /// The other's.
    pub peer: SocketAddr,
}

impl Addresses {
    /// Those of a connection that has no carrier yet, and perhaps no local address.
    pub(crate) fn planned(local: Option<SocketAddr>, peer: SocketAddr) -> Self {
        Self { local: local.unwrap_or(SocketAddr::from(([0; 4], 0))), peer }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shutdown {
    /// The peer's input ends behind what has been sent.
    Output,
    /// Ours also ends, behind what has arrived.
    Both,
    /// Dropping the carrier will reset the connection.
    Reset,
}

/// The calls that move bytes. A wrapper, such as a recording, sees each of them.
pub(crate) trait Stream {
    /// Takes as much as there is room for, or fails with `WouldBlock`.
    fn send(&self, sources: &[Source<'_>]) -> io::Result<usize>;

    /// Fills the sinks in order, or fails with `WouldBlock`. Returns 0 at the end of the stream.
    fn receive(&self, sinks: &mut [Sink<'_>]) -> io::Result<usize>;

    fn shut_down(&self, how: Shutdown) -> io::Result<()>;

    fn path(&self) -> &dyn Path;
}

/// What a stream knows of the way to its peer. A wrapper passes on that of its inner stream.
pub(crate) trait Path {
    /// The descriptor on which to wait for the stream.
    fn readiness(&self) -> BorrowedFd<'_>;

    fn addresses(&self) -> Addresses;

    /// The longest FPDU that travels in one piece: the EMSS of RFC 5044 §4.5.
    fn segment_size(&self) -> usize;

    /// Prepares for a QP's traffic. A host that stays silent for `dead_peer` is to count as dead.
    fn start(&self, dead_peer: Duration) -> io::Result<()>;

    /// Fails if the peer's host is dead. Otherwise returns whether to ask again soon, even if
    /// nothing more is sent. A host that loses what is sent again and again is dead after
    /// `retry_limit` already.
    fn check_peer(&self, retry_limit: Option<Duration>) -> io::Result<bool>;

    /// Lets the bytes of the next send wait for those of the one after, or for a [push](Self::push).
    /// They leave even if the process stops or dies.
    fn hold_next_send(&self) {}

    fn push(&self) {}

    /// How many of the bytes that have been sent the peer's host does not have yet.
    fn undelivered(&self) -> usize;

    /// Fills in its name, and the figures that it has.
    fn report(&self, stats: &mut stats::Connection);
}

#[inline]
pub(crate) fn would_block(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// Whether the kernel could not reach the memory that it was given.
pub(crate) fn is_fault(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EFAULT)
}
