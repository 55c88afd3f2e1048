//! What a stream needs from the RNIC around it.

use iwarp_ddp::TaggedBuffer;

use crate::{Atomic, Cause, Remote, Request, Stag};

/// What an STag allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Grant {
    /// Its range, its stream, and whether the peer may write.
    pub buffer: TaggedBuffer,
    /// Whether the peer may read.
    pub readable: bool,
    /// Whether the peer may use atomics.
    pub atomic: bool,
    /// Whether the peer may invalidate it.
    pub invalidable: bool,
    /// Whether other streams may use it too.
    pub shared: bool,
}

/// Where incoming bytes go.
#[derive(Debug)]
pub enum Target<'a, T> {
    /// Into advertised memory.
    Region(Remote),
    /// Into the current receive, at this offset.
    Receive(u32),
    /// Into a Read's or atomic's local buffer, at this offset.
    Request(&'a T, u32),
}

/// Where outgoing bytes come from.
#[derive(Debug)]
pub enum Source<'a, T> {
    /// From advertised memory, which may change at any moment.
    Region(Remote),
    /// From a request's local buffer, at this offset.
    Request(&'a T, u32),
}

/// The memory is no longer registered, or the access is not possible.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the memory is no longer registered")]
pub struct Revoked;

/// A message that has consumed a receive.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The length of the Send; for Immediate Data, that of the Write just before it.
    pub len: u32,
    /// Whether the peer asked for an event.
    pub solicited: bool,
    /// The key that the message revoked.
    pub invalidated: Option<Stag>,
    /// The content of an Immediate Data message.
    pub immediate: Option<[u8; 8]>,
    /// What came with a Send with Immediate.
    pub send_immediate: Option<u32>,
}

/// How a request ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It finished. Without acknowledgements, that of a Send or Write means only that the transport
    /// has taken it.
    Done,
    /// The stream ended first.
    Flushed,
    /// It could not be carried out on this side, and ended the stream.
    LocalFailure,
    /// The peer refused it with a Terminate.
    Refused(Cause),
}

/// The owner of a stream's memory and queues.
pub trait Host {
    /// The host's record of a request.
    type Tag;

    /// What `stag` allows this stream's peer, if it is valid.
    fn lookup(&mut self, stag: Stag) -> Option<Grant>;

    /// The capacity of the current receive. The host takes the next posted one if there is no
    /// current one; it stays current until [`delivered`](Self::delivered).
    fn receive_capacity(&mut self) -> Option<u32>;

    /// Copies bytes to a place that has been validated.
    fn place(&mut self, target: Target<'_, Self::Tag>, bytes: &[u8]) -> Result<(), Revoked>;

    /// Applies `operation` to a validated word, atomically, and returns its old value.
    fn atomic(&mut self, at: Remote, operation: &Atomic) -> Result<u64, Revoked>;

    /// Revokes a key that the peer is entitled to invalidate.
    fn invalidate(&mut self, stag: Stag);

    /// Carries out an [`Operation::Local`](crate::Operation::Local).
    fn execute(&mut self, tag: &Self::Tag) -> Result<(), Revoked>;

    /// Whether a request that is about to start is to fail instead, once those before it are
    /// complete. It is then [executed](Self::execute) as a local operation. `carried` is the
    /// payload so far, both ways.
    #[inline]
    fn dooms(&mut self, _request: &mut Request<Self::Tag>, _carried: u64) -> bool {
        false
    }

    /// Whether the current receive, which a message is about to fill, has been made to fail instead.
    #[inline]
    fn dooms_receive(&mut self, _carried: u64) -> bool {
        false
    }

    /// Completes the current receive.
    fn delivered(&mut self, delivery: Delivery);

    /// Hands a request back. Requests come back once each, in the order of posting.
    fn completed(&mut self, request: Request<Self::Tag>, outcome: Outcome);
}
