//! What a QP tells its observer.

use iwarp_cm::{Agreement, End, Wait};
use iwarp_rdmap::Cause;

use crate::{carrier::stream::Addresses, rc::semantics::Semantics};

/// A change in a QP's connection.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The connection is up. This precedes every receive completion.
    Established(&'a Agreement, Addresses),
    /// The connection is over, or never came about. This comes once, after every request has
    /// been completed or flushed.
    Ended {
        /// Why.
        end: &'a End,
        /// The asynchronous error that an adapter would raise for it.
        error: Option<QpError>,
    },
}

/// The asynchronous errors of a QP, as verbs has them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QpError {
    /// The peer has tried to use memory that it was not granted.
    Access,
    /// The peer has sent an invalid request.
    Request,
    /// Anything else.
    Fatal,
}

impl QpError {
    /// That of a connection that was up, and has ended so.
    pub(super) fn of(end: &End, semantics: Semantics) -> Option<Self> {
        match end {
            _ if end.is_orderly() => None,
            // As in Linux, rdma_cm's DISCONNECTED alone tells of a peer that has gone.
            End::Transport(_) | End::Interrupted(_) | End::TimedOut(Wait::Disconnect) => None,
            // On InfiniBand, the failed request does.
            _ if semantics.defers_peer_loss && is_peer_loss(end) => None,
            End::TerminateSent(it) if it.cause.is_protection_error() => Some(Self::Access),
            End::TerminateSent(it) if it.blames_a_message() => Some(Self::Request),
            _ => Some(Self::Fatal),
        }
    }
}

/// Whether an InfiniBand QP would notice nothing of this end until it sends. It does not notice that
/// the peer has given up waiting for a receive, either.
pub(super) fn is_peer_loss(end: &End) -> bool {
    match end {
        End::Closed | End::Transport(_) | End::Interrupted(_) => true,
        End::Rejected { .. } | End::TerminateReceived(_) => true,
        End::TerminateSent(terminate) => terminate.cause == Cause::NO_BUFFER,
        _ => false,
    }
}
