//! Work completions.

use std::fmt;

use iwarp_rdmap::{Cause, Stag};

use crate::fault::names::{self, Named};

/// The end of a request.
#[derive(Debug)]
#[non_exhaustive]
pub struct WorkCompletion<T> {
    /// What came with the request.
    pub wr_id: T,
    /// What the request was.
    pub kind: Kind,
    /// How it ended.
    pub status: Status,
    /// The bytes transferred. For Immediate Data, those of the Write that it concludes.
    pub len: u32,
    /// The number of its QP.
    pub qpn: u32,
    /// Whether the sender of a received message asked for an event.
    pub solicited: bool,
    /// The key that a received message revoked.
    pub invalidated: Option<Stag>,
    /// What a received Immediate Data message carried. The receive's buffer is untouched.
    pub immediate: Option<[u8; 8]>,
    /// What came with a Send with Immediate.
    pub send_immediate: Option<u32>,
    /// The QP that a datagram came from. The receive then begins with its GRH.
    pub source_qpn: Option<u32>,
}

impl<T> WorkCompletion<T> {
    /// One that moved no bytes and carries nothing more.
    #[inline]
    pub fn new(wr_id: T, kind: Kind, status: Status, qpn: u32) -> Self {
        let (len, solicited, invalidated, immediate) = (0, false, None, None);
        Self {
            wr_id,
            kind,
            status,
            len,
            qpn,
            solicited,
            invalidated,
            immediate,
            send_immediate: None,
            source_qpn: None,
        }
    }
}

/// The kind of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Any kind of Send.
    Send,
    /// A Write, Immediate Data, or both.
    Write,
    /// A Read.
    Read,
    /// An atomic addition.
    FetchAdd,
    /// An atomic comparison and swap.
    CompareSwap,
    /// The binding of a window.
    Bind,
    /// A local invalidation.
    Invalidate,
    /// A receive.
    Receive,
}

/// How a request ended. Anything but success means that the connection has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It finished. Unless the QP follows InfiniBand, that of a Send or Write means only that the
    /// transport has taken it.
    Success,
    /// The connection ended first.
    Flushed,
    /// It found that the peer is gone, on a QP that reports that only when a send fails.
    PeerLost,
    /// The peer's message was longer than the receive.
    TooLong,
    /// It could not be carried out on this side.
    LocalFailure,
    /// The peer refused it.
    Refused(Cause),
    /// A fault or a strict rule has made it fail.
    Injected(names::Status),
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Success => f.write_str("success"),
            Self::Flushed => f.write_str("the connection ended before the request finished"),
            Self::PeerLost => f.write_str("the peer is gone"),
            Self::TooLong => f.write_str("the peer's message is longer than the posted receive"),
            Self::LocalFailure => f.write_str(
                "the request failed on this side: its memory or key is not valid, or the \
                 connection allows no Reads",
            ),
            Self::Refused(cause) => write!(f, "the peer refused the request: {cause}"),
            Self::Injected(status) => write!(f, "a fault has ordered {}", status.name()),
        }
    }
}
