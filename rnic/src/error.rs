use std::io;

use iwarp_rdmap::Stag;

/// Why a call failed. It has changed nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A number is beyond what the device or the queue allows.
    #[error("{what} is {asked}, but the limit is {limit}")]
    Limit {
        /// What the number counts.
        what: &'static str,
        /// The number.
        asked: u64,
        /// The most that is allowed.
        limit: u64,
    },
    /// Every slot of the queue holds a request, or a completion that has not been polled.
    #[error("the queue is full; poll its completions first, or create it deeper")]
    QueueFull,
    /// A key is unknown, revoked or of another protection domain.
    #[error("key {0:?} names no memory of this protection domain")]
    UnknownKey(Stag),
    /// A range does not lie within its region.
    #[error("the range lies outside the region with key {0:?}")]
    OutOfBounds(Stag),
    /// A region was registered without a right that the request needs.
    #[error("the region with key {0:?} lacks a right that this needs")]
    MissingRight(Stag),
    /// The arguments make no sense together, or not at this stage.
    #[error("{0}")]
    Invalid(&'static str),
    /// A variable or a fault has a wrong value.
    #[error("{0}")]
    Setting(String),
    /// A fault has made the call fail.
    #[error(transparent)]
    Injected(io::Error),
    /// A startup frame cannot be built.
    #[error(transparent)]
    Mpa(#[from] iwarp_mpa::Error),
    /// The operating system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub(crate) fn setting(why: impl ToString) -> Self {
        Self::Setting(why.to_string())
    }

    /// Whether a key or a range is wrong, which an adapter finds only when it needs the memory.
    pub(crate) fn is_key_error(&self) -> bool {
        matches!(self, Self::UnknownKey(_) | Self::OutOfBounds(_) | Self::MissingRight(_))
    }

    #[inline]
    pub(crate) fn check_limit(what: &'static str, asked: u64, limit: u32) -> Result<(), Self> {
        let limit = limit.into();
        if asked <= limit { Ok(()) } else { Err(Self::Limit { what, asked, limit }) }
    }
}

/// A request that was not posted, with its `wr_id`.
#[derive(Debug)]
pub struct Refused<T> {
    /// Why not.
    pub error: Error,
    /// What came with it.
    pub wr_id: T,
}
