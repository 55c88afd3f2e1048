//! A send queue's checks, and what it keeps for each work request.
//!
//! RDMAP holds the requests themselves, in order, from the post to the completion.

use iwarp_rdmap::{Atomic, Operation, Request, Stag};

use crate::{
    error::{Error, Refused},
    fault::names::Status,
    limits,
    memory::{
        access::Scope,
        list::{List, Piece, Spares},
        rights::Access,
        window::PendingBind,
    },
    queue::{
        wc::Kind,
        wr::{Action, Payload, WorkRequest},
    },
};

/// A work queue element: what RDMAP carries for each request.
#[derive(Debug)]
pub(crate) struct Wqe<T> {
    pub(crate) wr_id: T,
    pub(crate) signaled: bool,
    pub(crate) local: Local,
}

/// The part of a request that concerns this side's memory.
#[derive(Debug)]
pub(crate) enum Local {
    List(List),
    Inline(Vec<u8>),
    Bind(Box<PendingBind>),
    Invalidate(Stag),
    /// It names memory that it may not use, and fails in its turn.
    Faulty(Kind, Box<Error>),
    /// A fault or a strict rule makes it fail, for the reason given.
    Doomed(Kind, Status, &'static str),
}

#[derive(Debug)]
pub(crate) struct SendQueue {
    pub(crate) depth: u32,
    max_sges: u32,
    max_inline: u32,
    defers_key_errors: bool,
    spare_lists: Spares<Piece>,
    spare_bytes: Spares<u8>,
}

impl SendQueue {
    pub(crate) fn new(
        depth: u32,
        max_sges: u32,
        max_inline: u32,
        defers_key_errors: bool,
    ) -> Result<Self, Error> {
        Error::check_limit("the depth of the send queue", depth.into(), limits::QUEUE_DEPTH)?;
        Error::check_limit("the number of gather entries", max_sges.into(), limits::SGES)?;
        Error::check_limit("the length of inline data", max_inline.into(), limits::INLINE)?;
        let (spare_lists, spare_bytes) = Default::default();
        Ok(Self { depth, max_sges, max_inline, defers_key_errors, spare_lists, spare_bytes })
    }

    /// The length of a payload that has one part, and is within the queue's limits.
    #[inline]
    pub(crate) fn short_len(&self, payload: &Payload<'_>) -> Option<u32> {
        match payload {
            Payload::Registered([sge]) if self.max_sges > 0 => Some(sge.len),
            Payload::Inline([bytes]) if bytes.len() <= self.max_inline as usize => {
                Some(bytes.len() as u32)
            }
            _ => None,
        }
    }

    /// Checks a work request, and turns it into RDMAP's.
    #[inline]
    pub(crate) fn prepare<T>(
        &mut self,
        wr: WorkRequest<'_, T>,
        scope: &mut Scope,
    ) -> Result<Request<Wqe<T>>, Refused<T>> {
        let WorkRequest { action, signaled, fence, wr_id } = wr;
        let (operation, local, len, fence) = match self.check(action, scope) {
            Ok((operation, local, len)) => (operation, local, len, fence),
            // The fence lets the requests before it finish.
            Err(error) if self.defers_key_errors && error.is_key_error() => {
                let kind = match action {
                    Action::Transfer(operation, _) => kind_of(operation),
                    _ => Kind::Bind,
                };
                (Operation::Local, Local::Faulty(kind, Box::new(error)), 0, true)
            }
            Err(error) => return Err(Refused { error, wr_id }),
        };
        Ok(Request { operation, len, fence, tag: Wqe { wr_id, signaled, local } })
    }

    #[inline]
    fn check(
        &mut self,
        action: Action<'_>,
        scope: &mut Scope,
    ) -> Result<(Operation, Local, u32), Error> {
        let (operation, payload) = match action {
            Action::Transfer(operation, payload) => (operation, payload),
            Action::Bind(binding) => {
                let bind = PendingBind::new(binding, scope)?;
                return Ok((Operation::Local, Local::Bind(Box::new(bind)), 0));
            }
            Action::Invalidate(key) => return Ok((Operation::Local, Local::Invalidate(key), 0)),
        };
        let (local, len) = self.take_payload(payload, operation.has_response(), scope)?;
        match operation {
            Operation::Local | Operation::ConfirmedWrite(_) => {
                Err(Error::Invalid("this operation is the queue pair's own to choose"))
            }
            Operation::Atomic(..) if len != Atomic::WIDTH => {
                Err(Error::Invalid("an atomic needs a buffer of exactly 8 bytes"))
            }
            Operation::Immediate { write: None, .. } if len > 0 => {
                Err(Error::Invalid("Immediate Data has no payload; use a Send with Immediate"))
            }
            _ => Ok((operation, local, len)),
        }
    }

    #[inline]
    fn take_payload(
        &mut self,
        payload: Payload<'_>,
        is_sink: bool,
        scope: &mut Scope,
    ) -> Result<(Local, u32), Error> {
        match payload {
            Payload::Registered(sges) => {
                Error::check_limit(
                    "the number of gather entries",
                    sges.len() as u64,
                    self.max_sges,
                )?;
                let needed = if is_sink { Access::LOCAL_WRITE } else { Access::empty() };
                let (list, len) = List::resolve(sges, needed, scope, &mut self.spare_lists)?;
                Ok((Local::List(list), len))
            }
            Payload::Inline(_) if is_sink => {
                Err(Error::Invalid("a Read or atomic cannot be inline"))
            }
            Payload::Inline(slices) => {
                let len = slices.iter().map(|slice| slice.len() as u64).sum();
                Error::check_limit("the length of inline data", len, self.max_inline)?;
                let mut bytes = self.spare_bytes.pop().unwrap_or_default();
                bytes.clear();
                slices.iter().for_each(|slice| bytes.extend_from_slice(slice));
                Ok((Local::Inline(bytes), len as u32))
            }
        }
    }

    /// Keeps the vectors of a request that has finished, for later ones.
    #[inline]
    pub(crate) fn recycle(&mut self, local: Local) {
        match local {
            Local::List(list) => self.spare_lists.extend(list.into_spare()),
            Local::Inline(bytes) => self.spare_bytes.push(bytes),
            _ => {}
        }
    }
}

impl Local {
    /// What the completion of its request is called.
    #[inline]
    pub(crate) fn kind(&self, operation: Operation) -> Kind {
        match self {
            Self::List(_) | Self::Inline(_) => kind_of(operation),
            Self::Bind(_) => Kind::Bind,
            Self::Invalidate(_) => Kind::Invalidate,
            Self::Faulty(kind, _) | Self::Doomed(kind, ..) => *kind,
        }
    }

    /// For the log: why its request has failed on this side, and what to change.
    #[cold]
    pub(crate) fn explain_failure(&self, operation: Operation) -> Box<str> {
        match self {
            Self::Faulty(_, error) => format!("{error}; check its lkey, address and length").into(),
            Self::Doomed(.., why) => (*why).into(),
            Self::Bind(_) | Self::Invalidate(_) => "its key is not in a state for that".into(),
            _ if operation.has_response() => {
                "its memory was deregistered, or the connection allows no Reads; connect with an \
                 initiator depth above 0"
                    .into()
            }
            _ => "its memory was deregistered; wait for its completion first".into(),
        }
    }
}

#[inline]
fn kind_of(operation: Operation) -> Kind {
    match operation {
        Operation::Send { .. } | Operation::SendImmediate { .. } => Kind::Send,
        Operation::Read(_) => Kind::Read,
        Operation::Atomic(_, Atomic::FetchAdd { .. }) => Kind::FetchAdd,
        Operation::Atomic(..) => Kind::CompareSwap,
        _ => Kind::Write,
    }
}
