/// Why a segment was refused (RFC 5041 §7.2). Nothing of it may be placed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The segment is shorter than its header.
    #[error("the segment is shorter than a DDP header")]
    Truncated,
    /// An earlier segment was refused, so all later ones are (RFC 5041 §7.1).
    #[error("the stream has already failed")]
    StreamFailed,
    /// A tagged segment has another version than 1.
    #[error("invalid DDP version in a tagged segment")]
    TaggedVersion,
    /// The STag names no buffer that allows placement.
    #[error("invalid STag")]
    InvalidStag,
    /// The STag is valid, but not on this stream.
    #[error("STag not associated with this stream")]
    NotAssociated,
    /// The payload reaches outside the tagged buffer.
    #[error("base or bounds violation")]
    Bounds,
    /// Offset plus length exceeds 64 bits.
    #[error("tagged offset wraps")]
    OffsetWrap,
    /// An untagged segment has another version than 1.
    #[error("invalid DDP version in an untagged segment")]
    UntaggedVersion,
    /// The queue does not exist.
    #[error("invalid queue number")]
    InvalidQueue,
    /// The queue has no buffer for the message.
    #[error("no buffer available")]
    NoBuffer,
    /// The message is not the queue's next.
    #[error("MSN out of range")]
    InvalidMsn,
    /// The payload begins outside the untagged buffer, or ends a message that has a gap.
    #[error("invalid message offset")]
    InvalidOffset,
    /// The payload ends outside the untagged buffer.
    #[error("message too long for the buffer")]
    TooLong,
}
