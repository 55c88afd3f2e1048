//! A receive queue: posted receives, in order.

use std::collections::VecDeque;

use crate::{
    error::{Error, Refused},
    limits,
    memory::{
        access::Scope,
        list::{List, Piece, Sge, Spares},
        rights::Access,
    },
};

/// A receive that has passed its checks.
#[derive(Debug)]
pub(crate) struct Receive<T> {
    pub(crate) wr_id: T,
    pub(crate) list: List,
    pub(crate) capacity: u32,
}

#[derive(Debug)]
pub(crate) struct ReceiveQueue<T> {
    pub(super) posted: VecDeque<Receive<T>>,
    pub(super) spares: Spares<Piece>,
    pub(super) depth: u32,
    max_sges: u32,
    defers_key_errors: bool,
}

impl<T> ReceiveQueue<T> {
    pub(crate) fn new(depth: u32, max_sges: u32, defers_key_errors: bool) -> Result<Self, Error> {
        Error::check_limit("the depth of the receive queue", depth.into(), limits::QUEUE_DEPTH)?;
        Error::check_limit("the number of scatter entries", max_sges.into(), limits::SGES)?;
        Ok(Self { posted: VecDeque::new(), spares: Vec::new(), depth, max_sges, defers_key_errors })
    }

    /// `taken` slots are occupied by receives that have left the queue.
    #[inline]
    pub(super) fn post(
        &mut self,
        sges: &[Sge],
        wr_id: T,
        taken: usize,
        scope: &mut Scope,
    ) -> Result<(), Refused<T>> {
        let mut check = || {
            Error::check_limit("the number of scatter entries", sges.len() as u64, self.max_sges)?;
            if self.posted.len() + taken >= self.depth as usize {
                return Err(Error::QueueFull);
            }
            match List::resolve(sges, Access::LOCAL_WRITE, scope, &mut self.spares) {
                Err(error) if self.defers_key_errors && error.is_key_error() => {
                    Ok((List::writable_prefix(sges, scope), sges.iter().map(|sge| sge.len).sum()))
                }
                resolved => resolved,
            }
        };
        match check() {
            Ok((list, capacity)) => self.posted.push_back(Receive { wr_id, list, capacity }),
            Err(error) => return Err(Refused { error, wr_id }),
        }
        Ok(())
    }
}
