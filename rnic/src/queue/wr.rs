//! Work requests.

use std::io::IoSlice;

use iwarp_rdmap::{Operation, Stag};

use crate::memory::{list::Sge, window::Binding};

/// A request for the send queue.
#[derive(Debug)]
pub struct WorkRequest<'a, T> {
    /// What to do.
    pub action: Action<'a>,
    /// Whether success yields a completion. Failure always does.
    pub signaled: bool,
    /// Whether to wait until every earlier Read and atomic has been answered.
    pub fence: bool,
    /// Comes back with the completion.
    pub wr_id: T,
}

/// What a [`WorkRequest`] does.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Action<'a> {
    /// Exchanges data with the peer.
    Transfer(Operation, Payload<'a>),
    /// Opens a window to this QP's peer.
    Bind(Binding<'a>),
    /// Revokes the key of a window, or of a region that allows it.
    Invalidate(Stag),
}

/// The local side of a transfer.
#[derive(Debug, Clone, Copy)]
pub enum Payload<'a> {
    /// Registered memory, in use until the request is finished.
    Registered(&'a [Sge]),
    /// Bytes to send, which are copied at once.
    Inline(&'a [IoSlice<'a>]),
}
