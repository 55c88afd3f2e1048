//! What an application asks of a stream.

use crate::{Atomic, Stag};

/// A place in the memory of the side that issued the STag.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Remote {
    /// The buffer's key.
    pub stag: Stag,
    /// The tagged offset; verbs calls it the address.
    pub offset: u64,
}

/// The kind of a [`Request`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Fills the peer's next receive (RFC 5040 §5.3).
    Send {
        /// Asks for an event at the peer.
        solicited: bool,
        /// A key of the peer's to revoke on delivery.
        invalidate: Option<Stag>,
    },
    /// Our own extension: a Send with 32 more bits for the peer's completion.
    SendImmediate {
        /// The bits.
        data: u32,
        /// Asks for an event at the peer.
        solicited: bool,
    },
    /// Writes to the peer's memory (RFC 5040 §5.1).
    Write(Remote),
    /// A Write and an empty Read, so that it completes only once the peer has placed it
    /// (RFC 5040 §5.5). With acknowledgements it needs no Read.
    ConfirmedWrite(Remote),
    /// Reads from the peer's memory (RFC 5040 §5.2).
    Read(Remote),
    /// Completes the peer's next receive with eight bytes (RFC 7306 §6).
    Immediate {
        /// Where to write the request's payload first.
        write: Option<Remote>,
        /// The eight bytes.
        data: [u8; 8],
        /// Asks for an event at the peer.
        solicited: bool,
    },
    /// Changes a word of the peer's memory and fetches its old value (RFC 7306 §5).
    Atomic(Remote, Atomic),
    /// Sends nothing: [`Host::execute`](crate::Host::execute) is called in the request's turn.
    Local,
}

impl Operation {
    /// Whether the peer answers, so that the request counts against the ORD.
    pub fn has_response(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Atomic(..) | Self::ConfirmedWrite(_))
    }
}

/// A work request.
#[derive(Debug)]
pub struct Request<T> {
    /// What to do.
    pub operation: Operation,
    /// The length of the local buffer.
    pub len: u32,
    /// Start only when every earlier Read and atomic has been answered (RFC 5040 §5.5, rule 12).
    pub fence: bool,
    /// The host's own record of the request, by which it finds the local buffer.
    pub tag: T,
}
