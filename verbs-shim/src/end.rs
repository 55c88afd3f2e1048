use std::{io, sync::Arc};

use iwarp_rnic as rnic;

use crate::{Cause, ReadDepths, Wait};

/// Why a connection ended, or never came about. Its text is one complete line.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum End {
    /// Either side disconnected in an orderly way.
    #[error("the connection was closed")]
    Closed,
    /// This side's application ended the connection at once, as when it was not yet up.
    #[error("the connection was ended on this side")]
    Aborted,
    /// The server refused.
    #[error("the peer rejected the connection")]
    #[non_exhaustive]
    Rejected {
        /// What its application gave as the reason.
        private_data: Vec<u8>,
        /// Its read depths, if it stated them and the device tells.
        read_depths: Option<ReadDepths>,
    },
    /// The peer closed the connection too early.
    #[error("the connection closed while waiting for {0}")]
    Interrupted(Wait),
    /// The peer took too long.
    #[error("timed out waiting for {0}")]
    TimedOut(Wait),
    /// TCP failed, or a real device reported an error.
    #[error("{0}")]
    Transport(Arc<io::Error>),
    /// A startup frame or the first FPDU was invalid, so no Terminate could be sent.
    #[error("{reason}")]
    #[non_exhaustive]
    Mpa {
        /// What was wrong with it.
        reason: String,
    },
    /// This side found an error.
    #[error("this side terminated the connection: {cause}")]
    #[non_exhaustive]
    TerminateSent {
        /// What the Terminate reports.
        cause: Cause,
    },
    /// The peer found an error.
    #[error("the peer terminated the connection: {cause}")]
    #[non_exhaustive]
    TerminateReceived {
        /// What the Terminate reports.
        cause: Cause,
    },
}

impl End {
    /// Whether an application, on either side, chose to end the connection.
    pub fn is_orderly(&self) -> bool {
        matches!(self, Self::Closed | Self::Aborted)
    }

    pub(crate) fn transport(error: io::Error) -> Self {
        Self::Transport(Arc::new(error))
    }

    pub(crate) fn from_rnic(end: rnic::End) -> Self {
        match end {
            rnic::End::Closed => Self::Closed,
            rnic::End::Aborted => Self::Aborted,
            rnic::End::Rejected { private_data, read_depths, .. } => {
                Self::Rejected { private_data, read_depths }
            }
            rnic::End::Interrupted(wait) => Self::Interrupted(wait),
            rnic::End::TimedOut(wait) => Self::TimedOut(wait),
            rnic::End::Transport(error) => Self::Transport(error),
            rnic::End::Mpa(error) => Self::Mpa { reason: error.to_string() },
            rnic::End::TerminateSent(it) => Self::TerminateSent { cause: it.cause },
            rnic::End::TerminateReceived(it) => Self::TerminateReceived { cause: it.cause },
            other => Self::transport(io::Error::other(other)),
        }
    }
}
