use std::fmt;

use iwarp_rnic as rnic;

use crate::{Buffer, Buffers, Cause, Error, Kind, PostError, Result, Stag, fault};

/// What a device keeps for each request, so that its memory lives until it is finished.
#[derive(Debug)]
pub(crate) struct Ticket {
    pub(crate) id: u64,
    pub(crate) buffers: Buffers,
    /// Where in them the request begins, if it is one piece of a transfer.
    pub(crate) offset: usize,
}

impl Ticket {
    #[inline]
    pub(crate) fn new(id: u64, buffers: Buffers) -> Self {
        Self { id, buffers, offset: 0 }
    }
}

/// The end of a request, with its memory.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The number that the request was given.
    pub id: u64,
    /// What the request was.
    pub kind: Kind,
    /// How it ended. The connection's [`End`](crate::End) says why others were flushed.
    pub status: Status,
    /// The bytes transferred. For received Immediate Data, those of the Write that it concludes.
    pub len: u32,
    /// The request's memory.
    pub buffers: Buffers,
    /// The [number](crate::QueuePair::number) of its queue pair.
    pub queue_pair: u32,
    /// Whether the sender of a received message asked for an event. Only the software device tells.
    pub solicited: bool,
    /// The key that a received message revoked.
    pub invalidated: Option<Stag>,
    /// What a received Immediate Data message carried. The receive's buffers stay empty.
    pub immediate: Option<[u8; 8]>,
    /// What came with a received [Send with Immediate](crate::Work::send_with_immediate).
    pub send_immediate: Option<u32>,
}

impl Completion {
    /// An error unless the request succeeded.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.status == Status::Success { Ok(()) } else { Err(Error::Failed(self.status)) }
    }

    /// The first buffer of a request that succeeded.
    #[inline]
    pub fn into_buffer(self) -> Result<Buffer> {
        self.check()?;
        let first = self.buffers.into_buffers().next();
        first.ok_or_else(|| Error::invalid("the request was posted without a buffer"))
    }

    /// Gives the buffers of a receive the lengths that it has filled.
    #[inline]
    fn trimmed(mut self) -> Self {
        if self.kind == Kind::Receive {
            self.buffers.received(if self.immediate.is_some() { 0 } else { self.len as usize });
        }
        self
    }
}

impl From<rnic::WorkCompletion<Ticket>> for Completion {
    #[inline]
    fn from(done: rnic::WorkCompletion<Ticket>) -> Self {
        let completion = Self {
            id: done.wr_id.id,
            kind: done.kind,
            status: Status::from_rnic(done.status),
            len: done.len,
            buffers: done.wr_id.buffers,
            queue_pair: done.qpn,
            solicited: done.solicited,
            invalidated: done.invalidated,
            immediate: done.immediate,
            send_immediate: done.send_immediate,
        };
        completion.trimmed()
    }
}

impl From<rnic::Refused<Ticket>> for PostError {
    fn from(refused: rnic::Refused<Ticket>) -> Self {
        Self { error: Error::from_rnic(refused.error), buffers: refused.wr_id.buffers }
    }
}

/// How a request ended. Anything but success means that the connection has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It finished. For a Send or Write that means only that the transport has taken it.
    Success,
    /// The connection ended first.
    Flushed,
    /// The peer's message was longer than the receive.
    TooLong,
    /// It could not be carried out on this side.
    LocalFailure,
    /// The peer refused it.
    Refused(Cause),
}

impl Status {
    #[inline]
    pub(crate) fn from_rnic(status: rnic::Status) -> Self {
        match status {
            rnic::Status::Success => Self::Success,
            rnic::Status::Flushed | rnic::Status::PeerLost => Self::Flushed,
            rnic::Status::TooLong => Self::TooLong,
            rnic::Status::Refused(cause) => Self::Refused(cause),
            rnic::Status::Injected(status) => Self::nearest_to(status),
            _ => Self::LocalFailure,
        }
    }

    #[cold]
    fn nearest_to(status: fault::Status) -> Self {
        use fault::Status::*;
        match status {
            WrFlush | RetryExc | RespTimeout => Self::Flushed,
            LocLen => Self::TooLong,
            RemAccess => Self::Refused(Cause::ACCESS_RIGHTS),
            RemInvReq => Self::Refused(Cause::UNSPECIFIED_OPERATION),
            RemOp | RemAbort => Self::Refused(Cause::LOCAL_CATASTROPHE),
            RnrRetryExc => Self::Refused(Cause::NO_BUFFER),
            _ => Self::LocalFailure,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let worded = match *self {
            Self::Success => rnic::Status::Success,
            Self::Flushed => rnic::Status::Flushed,
            Self::TooLong => rnic::Status::TooLong,
            Self::LocalFailure => rnic::Status::LocalFailure,
            Self::Refused(cause) => rnic::Status::Refused(cause),
        };
        worded.fmt(f)
    }
}
