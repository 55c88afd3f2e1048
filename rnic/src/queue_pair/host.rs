//! Carrying out what the protocol crates decide: this is where their descriptors meet memory.

use std::sync::Arc;

use iwarp_mpa::FpduWriter;
use iwarp_rdmap::{
    self as rdmap, Delivery, Grant, Outcome, Request, Revoked, Source, Target, ddp::TaggedBuffer,
};

use super::{
    Event,
    queues::{Local, Posted, Queues, Solitude},
};
use crate::{
    Access, Agreement, Atomic, Cause, End, Remote, Stag, Status, log,
    memory::{Mapping, Pinned},
};

impl<T> Queues<T> {
    pub(super) fn peer(&self) -> Option<std::net::SocketAddr> {
        self.addresses.map(|addresses| addresses.peer)
    }

    /// Advertised memory that the peer has the `right` to use. It is checked at each access,
    /// since a key can come to name other memory while a message is in progress.
    #[inline]
    fn granted(
        &mut self,
        at: Remote,
        len: usize,
        right: Access,
    ) -> Result<(&Arc<Mapping>, usize), Revoked> {
        let mapping = self.cache.find(at.stag).ok_or(Revoked)?;
        let is_allowed = (mapping.access & self.remote_rights).contains(right)
            && mapping.domain == self.domain
            && mapping.stream().is_none_or(|stream| stream == self.stream);
        let offset = mapping.offset_of(at.offset, len).filter(|_| is_allowed).ok_or(Revoked)?;
        Ok((mapping, offset))
    }

    /// The first contiguous part of the `len` bytes at `target`.
    pub(super) fn pin_target<'a>(
        &'a mut self,
        target: Target<'a, Posted<T>>,
        len: usize,
    ) -> Option<Pinned<'a>> {
        let (mapping, offset, len) = match target {
            Target::Region(at) => {
                let (mapping, offset) = self.granted(at, len, Access::REMOTE_WRITE).ok()?;
                (mapping, offset, len)
            }
            Target::Receive(start) => self.current.as_ref()?.list.ranges(start, len).next()?,
            Target::Request(Posted { local: Local::List(list), .. }, start) => {
                list.ranges(start, len).next()?
            }
            Target::Request(..) => return None,
        };
        mapping.pin(offset, len).ok()
    }
}

impl<T> rdmap::Host for Queues<T> {
    type Tag = Posted<T>;

    #[inline]
    fn lookup(&mut self, stag: Stag) -> Option<Grant> {
        let mapping = self.cache.find(stag)?;
        let rights = mapping.access & self.remote_rights;
        let invalidable = mapping.access.contains(Access::INVALIDATE);
        Some(Grant {
            buffer: TaggedBuffer {
                base: mapping.base,
                len: mapping.len() as u64,
                associated: mapping.domain == self.domain
                    && mapping.stream().is_none_or(|stream| stream == self.stream),
                writable: rights.contains(Access::REMOTE_WRITE),
            },
            readable: rights.contains(Access::REMOTE_READ),
            atomic: rights.contains(Access::REMOTE_ATOMIC),
            invalidable,
            shared: mapping.stream().is_none() && self.domain.is_shared(),
        })
    }

    #[inline]
    fn receive_capacity(&mut self) -> Option<u32> {
        self.current_receive().map(|receive| receive.capacity)
    }

    #[inline]
    fn place(&mut self, target: Target<'_, Posted<T>>, bytes: &[u8]) -> Result<(), Revoked> {
        match target {
            Target::Region(at) => {
                self.watcher.written();
                let (mapping, offset) = self.granted(at, bytes.len(), Access::REMOTE_WRITE)?;
                mapping.pin(offset, bytes.len()).map(|pinned| pinned.write(bytes))
            }
            Target::Receive(start) => {
                let placed = self.current.as_ref().ok_or(Revoked)?.list.scatter(start, bytes);
                placed.inspect_err(|_| {
                    let fault = "a message reached beyond the writable memory of its receive; check \
                                 the receive's lkey, address and length";
                    self.fault = Some(fault.into());
                    self.complete_receive(Status::LocalFailure, Delivery::default())
                })
            }
            Target::Request(Posted { local: Local::List(list), .. }, start) => {
                list.scatter(start, bytes)
            }
            Target::Request(..) => Err(Revoked),
        }
    }

    fn atomic(&mut self, at: Remote, operation: &Atomic) -> Result<u64, Revoked> {
        let len = Atomic::WIDTH as usize;
        let (mapping, offset) = self.granted(at, len, Access::REMOTE_ATOMIC)?;
        mapping.pin(offset, len)?.atomic(operation)
    }

    fn invalidate(&mut self, stag: Stag) {
        self.cache.find(stag).inspect(|mapping| mapping.revoke());
    }

    fn execute(&mut self, posted: &Posted<T>) -> Result<(), Revoked> {
        match &posted.local {
            Local::Bind(bind) => bind.execute(self.stream),
            Local::Invalidate(key) => {
                let mapping = self.cache.find(*key).ok_or(Revoked)?;
                let is_ours = mapping.domain == self.domain;
                (is_ours && mapping.access.contains(Access::INVALIDATE))
                    .then(|| mapping.revoke())
                    .ok_or(Revoked)
            }
            Local::List(_) | Local::Inline(_) | Local::Faulty(..) => Err(Revoked),
        }
    }

    #[inline]
    fn delivered(&mut self, delivery: Delivery) {
        self.complete_receive(Status::Success, delivery);
    }

    #[inline]
    fn completed(&mut self, request: Request<Posted<T>>, outcome: Outcome) {
        self.complete_send(request, outcome);
    }
}

impl<T> iwarp_cm::Host for Queues<T> {
    #[inline]
    fn has_room(&self, buffered: usize) -> bool {
        self.loans.has_room(buffered)
    }

    #[inline]
    fn fill(
        &mut self,
        source: Source<'_, Posted<T>>,
        len: u32,
        fpdu: &mut FpduWriter<'_>,
    ) -> Result<(), Revoked> {
        let (len, checkpoint) = (len as usize, self.loans.count());
        let filled = match source {
            Source::Region(at) => {
                let (mapping, offset) = self.granted(at, len, Access::REMOTE_READ)?;
                let mapping = mapping.clone();
                self.loans.add(&mapping, offset, len, true, fpdu)
            }
            Source::Request(posted, start) => match &posted.local {
                Local::List(list) => {
                    list.ranges(start, len).try_for_each(|(mapping, offset, len)| {
                        let may_change = mapping.access.contains(Access::VOLATILE);
                        self.loans.add(mapping, offset, len, may_change, fpdu)
                    })
                }
                Local::Inline(bytes) => {
                    fpdu.buffer().extend_from_slice(&bytes[start as usize..][..len]);
                    Ok(())
                }
                Local::Bind(_) | Local::Invalidate(_) | Local::Faulty(..) => Err(Revoked),
            },
        };
        filled.inspect_err(|_| self.loans.truncate(checkpoint))
    }

    fn established(&mut self, agreement: &Agreement) {
        if let Some(addresses) = self.addresses.filter(|_| !self.silent) {
            (self.observer)(Event::Established(agreement, addresses));
        }
    }

    fn ended(&mut self, end: &End, was_established: bool) {
        let peer_has_left = matches!(
            end,
            End::Closed | End::Transport(_) | End::Interrupted(_) | End::Rejected { .. }
        );
        if let Solitude::Tolerated = std::mem::take(&mut self.solitude)
            && peer_has_left
            && self.addresses.is_some()
        {
            self.leave_line();
            self.solitude = Solitude::Begun(Box::new(end.clone()));
            return;
        }
        if matches!(end, End::TerminateSent(it) if it.cause == Cause::MESSAGE_TOO_LONG) {
            self.complete_receive(Status::TooLong, Delivery::default());
        }
        self.flush_receives();
        if !self.silent {
            if !end.is_orderly() && !self.overflowed {
                log::failure(self.peer(), end, was_established, self.fault.as_deref());
            }
            (self.observer)(Event::Ended { end, was_established });
        }
    }
}
