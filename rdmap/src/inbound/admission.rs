//! Every check that precedes placement (RFC 5040 §7.2, RFC 5041 §7.1).

use std::mem;

use iwarp_ddp::{Header, Tagged, TaggedBuffer, Untagged};

use super::{CONTROL_CAPACITY, Destination};
use crate::{
    AtomicRequest, AtomicResponse, Cause, Host, Opcode, ReadRequest, Remote, Stream,
    opcode::SEND_QUEUE,
};

const IMMEDIATE_LEN: usize = 8;

impl<T> Stream<T> {
    /// Decides where a segment goes. `None` means that it has to be held.
    #[inline]
    pub(super) fn admit(
        &mut self,
        arrived: &[u8],
        len: usize,
        host: &mut impl Host<Tag = T>,
    ) -> Result<Option<(Header, Opcode, Destination)>, Cause> {
        let header = Header::parse(arrived)?;
        let len = u32::try_from(len - header.wire_len()).map_err(|_| Cause::DDP_CATASTROPHE)?;
        let queue = match header {
            Header::Tagged(_) => None,
            Header::Untagged(header) => {
                self.inbound.receiver.expected(header.queue).ok_or(Cause::INVALID_QUEUE)?;
                Some(header.queue)
            }
        };
        let opcode = Opcode::of(&header)?;
        if opcode.queue() != queue {
            return Err(Cause::UNEXPECTED_OPCODE);
        }
        if !self.inbound.held.is_empty() && opcode.is_request() {
            return Ok(None);
        }

        let is_first = !mem::replace(&mut self.inbound.started, true);
        let destination = match &header {
            Header::Tagged(header) if opcode == Opcode::Write => {
                let lookup = || host.lookup(header.stag).map(|grant| grant.buffer);
                self.inbound.receiver.tagged(header, len, lookup)?;
                Some(Destination::Region(Remote { stag: header.stag, offset: header.offset }))
            }
            Header::Tagged(header) if opcode == Opcode::Acknowledge => {
                let is_valid = self.acknowledges() && header.last && len == 0;
                Some(is_valid.then_some(Destination::Nowhere).ok_or(Cause::UNEXPECTED_OPCODE)?)
            }
            Header::Tagged(header) => Some(self.admit_read_response(header, len)?),
            Header::Untagged(header) => self.admit_untagged(header, opcode, len, is_first, host)?,
        };
        Ok(destination.map(|destination| (header, opcode, destination)))
    }

    /// A response may fill the oldest Read's range and nothing else (RFC 5040 §5.2.2).
    fn admit_read_response(&mut self, header: &Tagged, len: u32) -> Result<Destination, Cause> {
        let read = self.requester.oldest(true).ok_or(Cause::UNEXPECTED_OPCODE)?;
        let sink = TaggedBuffer { base: 0, len: read.len.into(), associated: true, writable: true };
        let lookup = || (header.stag == self.sink).then_some(sink);
        let range = self.inbound.receiver.tagged(header, len, lookup)?;
        if len > read.len - read.arrived {
            return Err(Cause::TAGGED_BOUNDS);
        }
        if !self.inbound.response.add(range.offset() as u32, len) {
            return Err(Cause::STREAM_CATASTROPHE);
        }
        Ok(read.ticket.map_or(Destination::Nowhere, |ticket| {
            Destination::Read(ticket, range.offset() as u32)
        }))
    }

    #[inline]
    fn admit_untagged(
        &mut self,
        header: &Untagged,
        opcode: Opcode,
        len: u32,
        is_first: bool,
        host: &mut impl Host<Tag = T>,
    ) -> Result<Option<Destination>, Cause> {
        let queue = header.queue.0 as usize;
        let same_kind = |open: Opcode| {
            open == opcode
                || header.queue == SEND_QUEUE && open.is_immediate() == opcode.is_immediate()
        };
        if !self.inbound.open[queue].is_none_or(same_kind) {
            return Err(Cause::UNEXPECTED_OPCODE);
        }
        let control = |capacity: usize, has_buffer: bool| {
            (
                has_buffer.then_some(capacity as u32),
                Destination::Control { queue, offset: header.offset },
            )
        };
        let (capacity, destination) = match opcode {
            Opcode::ReadRequest => {
                self.responder.spare_slot |= is_first;
                control(ReadRequest::LEN, self.responder.has_room())
            }
            Opcode::AtomicRequest => control(AtomicRequest::LEN, self.responder.has_room()),
            Opcode::AtomicResponse => {
                control(AtomicResponse::LEN, self.requester.oldest(false).is_some())
            }
            Opcode::Terminate => control(CONTROL_CAPACITY, true),
            Opcode::Send if is_first && self.inbound.hide_empty_send && header.last && len == 0 => {
                (Some(0), Destination::Nowhere)
            }
            // A wrong MSN is refused at once, without waiting for a receive.
            _ if self.inbound.receiver.expected(header.queue) != Some(header.msn) => {
                (None, Destination::Nowhere)
            }
            _ => match host.receive_capacity() {
                None => return Ok(None),
                Some(_)
                    if self.inbound.open[queue].is_none() && host.dooms_receive(self.carried()) =>
                {
                    return Err(Cause::LOCAL_CATASTROPHE);
                }
                Some(_) if opcode.is_immediate() => control(IMMEDIATE_LEN, true),
                capacity => (capacity, Destination::Receive(header.offset)),
            },
        };
        self.inbound.receiver.untagged(header, len, capacity)?;
        Ok(Some(destination))
    }
}
