//! Acting on messages whose payload is in place.

use std::mem;

use iwarp_ddp::Untagged;

use super::{Arriving, CONTROL_CAPACITY, Destination, Failure, violation};
use crate::{
    Atomic, AtomicRequest, AtomicResponse, Cause, Delivery, Host, Opcode, Outcome, ReadRequest,
    Stag, Stream, Target, Terminate,
};

impl<T> Stream<T> {
    pub(super) fn read_response(
        &mut self,
        last: bool,
        len: u32,
        host: &mut impl Host<Tag = T>,
    ) -> Result<(), Cause> {
        let read = self.requester.oldest(true).ok_or(Cause::UNEXPECTED_OPCODE)?;
        read.arrived += len;
        self.fetched += u64::from(len);
        if last {
            if !mem::take(&mut self.inbound.response).covers(read.len) {
                return Err(Cause::STREAM_CATASTROPHE);
            }
            self.received.messages += u64::from(read.len > 0);
            self.requester.answered(true);
            self.requester.retire(self.transmitted, host);
        }
        Ok(())
    }

    /// Acts on an untagged message whose last segment has been placed.
    #[inline]
    pub(super) fn message(
        &mut self,
        header: &Untagged,
        last: &Arriving,
        host: &mut impl Host<Tag = T>,
    ) -> Result<(), Failure> {
        let len = header.offset + last.len;
        let Destination::Control { queue, .. } = last.destination else {
            if let Destination::Receive(_) = last.destination {
                let stag = last.opcode.invalidates().then_some(Stag(header.ulp_data));
                let invalidated = stag.map(|stag| invalidate(stag, host)).transpose();
                let invalidated = invalidated.map_err(|cause| last.violation(cause))?;
                self.inbound.written = 0;
                self.received.messages += 1;
                let solicited = last.opcode.is_solicited();
                let send_immediate = last.opcode.is_send_immediate().then_some(header.ulp_data);
                host.delivered(Delivery {
                    len,
                    solicited,
                    invalidated,
                    immediate: None,
                    send_immediate,
                });
            }
            return Ok(());
        };

        let buffer = mem::replace(&mut self.inbound.control[queue], [0; CONTROL_CAPACITY]);
        let payload = &buffer[..len as usize];
        let too_short = || last.violation(Cause::STREAM_CATASTROPHE);
        self.received.messages +=
            u64::from(!matches!(last.opcode, Opcode::ReadRequest | Opcode::Terminate));
        match last.opcode {
            Opcode::ReadRequest => {
                let request = ReadRequest::parse(payload).ok_or_else(too_short)?;
                self.received.messages += u64::from(request.len > 0);
                self.responder.spare_slot &= request.len == 0 || !self.responder.is_empty();
                if !self.responder.has_room() {
                    return Err(last.violation(Cause::NO_BUFFER));
                }
                self.responder.read(request, last.segment.clone(), host).map_err(|cause| {
                    let offender = Some(last.segment.clone());
                    Failure::Violation(Box::new(Terminate {
                        offender,
                        read: Some(request),
                        ..cause.into()
                    }))
                })
            }
            Opcode::AtomicRequest => AtomicRequest::parse(payload)
                .and_then(|request| {
                    self.responder.atomic(request, last.segment.clone(), self.transmitted, host)
                })
                .map_err(|cause| last.violation(cause)),
            Opcode::AtomicResponse => {
                let response = AtomicResponse::parse(payload).ok_or_else(too_short)?;
                self.atomic_response(response, last, host)
            }
            Opcode::Terminate => Err(self.terminated(payload)),
            opcode => {
                let immediate = Some(payload.try_into().map_err(|_| too_short())?);
                let len = mem::take(&mut self.inbound.written);
                host.delivered(Delivery {
                    len,
                    solicited: opcode.is_solicited(),
                    immediate,
                    ..Delivery::default()
                });
                Ok(())
            }
        }
    }

    fn atomic_response(
        &mut self,
        response: AtomicResponse,
        last: &Arriving,
        host: &mut impl Host<Tag = T>,
    ) -> Result<(), Failure> {
        let oldest = self.requester.oldest(false).and_then(|atomic| atomic.ticket);
        let ticket = oldest.filter(|ticket| ticket.atomic_id() == response.id);
        let ticket = ticket.ok_or_else(|| last.violation(Cause::STREAM_CATASTROPHE))?;
        // RFC 7306 §5.1.1: big-endian on the wire, native in memory.
        let original: [u8; Atomic::WIDTH as usize] = response.original.to_ne_bytes();
        if host.place(Target::Request(&self.requester.request(ticket).tag, 0), &original).is_err() {
            self.requester.fail(ticket, Outcome::LocalFailure);
            return Err(violation(Cause::LOCAL_CATASTROPHE, None));
        }
        self.requester.answered(false);
        self.requester.retire(self.transmitted, host);
        Ok(())
    }
}

/// RFC 5040 §5.3; and §8.1.1, by which a peer may not revoke a key that other streams use.
fn invalidate(stag: Stag, host: &mut impl Host) -> Result<Stag, Cause> {
    let grant = host.lookup(stag).ok_or(Cause::INVALID_STAG)?;
    if !grant.buffer.associated || !grant.invalidable || grant.shared {
        return Err(Cause::CANNOT_INVALIDATE);
    }
    host.invalidate(stag);
    Ok(stag)
}
