//! Reads, Writes and atomics, cut into pieces that the device takes as one request each.

use std::collections::{BTreeMap, VecDeque};

use iwarp_rnic::{Atomic, Operation, Payload};

use super::{
    quota::{Charge, Quota},
    request::RequestId,
};
use crate::{
    Buffers, Completion, Error, PostError, ProtectionDomain, QueuePair, RemoteRegion, Result,
    Status, completion::Ticket, memory::Use, work::place,
};

/// How many are with the device at once. More wait their turn.
pub(super) const DEPTH: u32 = 128;

#[derive(Debug, Clone, Copy)]
pub(super) enum Verb {
    Read,
    Write,
    Atomic(Atomic),
}

#[derive(Debug)]
pub(super) struct Transfer {
    verb: Verb,
    remote: RemoteRegion,
    /// The device has them while it has a piece.
    buffers: Option<Buffers>,
    len: usize,
    posted: usize,
    charge: Charge,
}

impl Transfer {
    pub(super) fn new(
        verb: Verb,
        buffers: Buffers,
        remote: RemoteRegion,
        domain: &ProtectionDomain,
        memory: &Quota,
    ) -> Result<Self> {
        let purpose = if matches!(verb, Verb::Write) { Use::Source } else { Use::Sink };
        let len = buffers.measure(domain, purpose)?;
        Error::check_limit("the length to move in the peer's region", len as u64, remote.len)?;
        let charge = memory.charge(len as u64)?;
        Ok(Self { verb, remote, buffers: Some(buffers), len, posted: 0, charge })
    }

    fn post_piece(
        &mut self,
        id: RequestId,
        buffers: Buffers,
        pair: &QueuePair,
    ) -> Result<(), PostError> {
        let offset = self.posted;
        let sge = buffers.piece(offset, pair.domain().device().capabilities().max_message);
        self.posted += sge.map_or(0, |sge| sge.len as usize);
        let address = self.remote.address.wrapping_add(offset as u64);
        let there = place(RemoteRegion { address, ..self.remote });
        let operation = match self.verb {
            Verb::Read => Operation::Read(there),
            Verb::Write => Operation::Write(there),
            Verb::Atomic(atomic) => Operation::Atomic(there, atomic),
        };
        let ticket = Ticket { id: id.0, buffers, offset };
        pair.post_at_once(operation, Payload::Registered(sge.as_slice()), ticket)
    }
}

/// They are posted in order, and the pieces of one go singly.
#[derive(Debug, Default)]
pub(super) struct Transfers {
    /// Those that have not been wholly posted.
    backlog: BTreeMap<RequestId, Transfer>,
    /// The charges of those that have.
    posted: VecDeque<Charge>,
}

impl Transfers {
    pub(super) fn push(&mut self, id: RequestId, transfer: Transfer) {
        self.backlog.insert(id, transfer);
    }

    pub(super) fn oldest_unposted(&self) -> Option<RequestId> {
        self.backlog.keys().next().copied()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.backlog.is_empty() && self.posted.is_empty()
    }

    /// Posts those whose turn has come, up to one that the device refuses.
    pub(super) fn post(&mut self, pair: &QueuePair) -> Result<(), (RequestId, PostError)> {
        while self.posted.len() < DEPTH as usize
            && let Some(mut oldest) = self.backlog.first_entry()
            && let Some(buffers) = oldest.get_mut().buffers.take()
        {
            let (id, transfer) = (*oldest.key(), oldest.get_mut());
            if let Err(refused) = transfer.post_piece(id, buffers, pair) {
                oldest.remove();
                return Err((id, refused));
            }
            if transfer.posted == transfer.len {
                self.posted.push_back(oldest.remove().charge);
            }
        }
        Ok(())
    }

    /// Takes in the completion of a piece, and returns it if the transfer is over.
    pub(super) fn completed(&mut self, done: Completion) -> Option<Completion> {
        match self.backlog.first_entry().filter(|oldest| oldest.key().0 == done.id) {
            Some(mut oldest) if done.status == Status::Success => {
                oldest.get_mut().buffers = Some(done.buffers);
                return None;
            }
            Some(oldest) => drop(oldest.remove()),
            None => drop(self.posted.pop_front()),
        }
        Some(done)
    }

    /// Takes back the memory of one that has not begun.
    pub(super) fn cancel(&mut self, id: RequestId) -> Option<Buffers> {
        self.backlog.extract_if(id..=id, |_, it| it.posted == 0).next()?.1.buffers
    }

    /// Takes back the memory of all that the device does not have.
    pub(super) fn cancel_all(&mut self) -> impl Iterator<Item = Buffers> {
        self.backlog.extract_if(.., |_, it| it.buffers.is_some()).filter_map(|it| it.1.buffers)
    }
}
