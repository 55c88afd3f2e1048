use std::{fmt, io, sync::Arc};

use iwarp_rdmap::Terminate;

use crate::ReadDepths;

/// Something that a connection waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// The initiator's startup frame.
    Request,
    /// The responder's startup frame.
    Reply,
    /// The initiator's first FPDU.
    FirstFrame,
    /// The rest of an FPDU.
    Frame,
    /// The peer's half of a disconnect.
    Disconnect,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Request => "the peer's MPA Request",
            Self::Reply => "the peer's MPA Reply",
            Self::FirstFrame => "the peer's first frame",
            Self::Frame => "the rest of a message",
            Self::Disconnect => "the peer to finish disconnecting",
        })
    }
}

/// Why a connection ended, or never came about.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum End {
    /// Either side disconnected in an orderly way.
    #[error("the connection was closed")]
    Closed,
    /// This side's application ended the connection at once.
    #[error("the connection was ended on this side")]
    Aborted,
    /// The responder refused.
    #[error("the peer rejected the connection")]
    #[non_exhaustive]
    Rejected {
        /// What its application gave as the reason.
        private_data: Vec<u8>,
        /// Its read depths, if it stated them.
        read_depths: Option<ReadDepths>,
    },
    /// The peer closed the connection too early.
    #[error("the connection closed while waiting for {0}")]
    Interrupted(Wait),
    /// The peer took too long.
    #[error("timed out waiting for {0}")]
    TimedOut(Wait),
    /// TCP failed.
    #[error("{0}")]
    Transport(Arc<io::Error>),
    /// A startup frame or the first FPDU was invalid, so no Terminate could be sent.
    #[error("{0}")]
    Mpa(iwarp_mpa::Error),
    /// This side found an error.
    #[error("this side terminated the connection: {0}")]
    TerminateSent(Box<Terminate>),
    /// The peer found an error.
    #[error("the peer terminated the connection: {0}")]
    TerminateReceived(Box<Terminate>),
}

impl End {
    /// Whether an application, on either side, chose to end the connection.
    pub fn is_orderly(&self) -> bool {
        matches!(self, Self::Closed | Self::Aborted)
    }

    /// The Terminate that ended the connection, whichever side sent it.
    pub fn terminate(&self) -> Option<&Terminate> {
        match self {
            Self::TerminateSent(terminate) | Self::TerminateReceived(terminate) => Some(terminate),
            _ => None,
        }
    }
}

impl From<io::Error> for End {
    fn from(error: io::Error) -> Self {
        Self::Transport(Arc::new(error))
    }
}

impl From<iwarp_rdmap::Failure> for End {
    fn from(failure: iwarp_rdmap::Failure) -> Self {
        match failure {
            iwarp_rdmap::Failure::Violation(terminate) => Self::TerminateSent(terminate),
            iwarp_rdmap::Failure::Terminated(terminate) => Self::TerminateReceived(terminate),
        }
    }
}
