//! From segments to placements and deliveries. A segment is admitted, placed, then finished.

use std::mem;

use iwarp_ddp::{self as ddp, Header, Tagged, TaggedBuffer, Untagged};

use crate::{
    Atomic, AtomicRequest, AtomicResponse, Cause, Delivery, Host, Offender, Opcode, Outcome,
    ReadRequest, Remote, Revoked, Stag, Stream, Target, Terminate,
    held::Held,
    opcode::{QUEUES, SEND_QUEUE, TERMINATE_QUEUE},
    requester::Ticket,
};

/// Room for a Terminate that echoes an Atomic Request, the longest message that RDMAP consumes.
const CONTROL_CAPACITY: usize = 80;
const IMMEDIATE_LEN: usize = 8;

/// Why a stream has ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    /// The peer broke a rule, or a local buffer failed; this Terminate reports it.
    Violation(Box<Terminate>),
    /// The peer sent this Terminate.
    Terminated(Box<Terminate>),
}

#[derive(Debug)]
pub(crate) struct Inbound {
    receiver: ddp::Receiver<QUEUES>,
    /// Each queue's unfinished message.
    open: [Option<Opcode>; QUEUES],
    /// Each queue's buffer for the messages that RDMAP consumes itself.
    control: [[u8; CONTROL_CAPACITY]; QUEUES],
    /// The bytes of the unfinished Write, if there is one.
    writing: Option<u32>,
    /// The length of the Write that an Immediate Data message would now conclude.
    written: u32,
    /// What has arrived of the response to the oldest Read.
    response: ddp::Coverage,
    started: bool,
    hide_empty_send: bool,
    held: Held,
}

impl Default for Inbound {
    fn default() -> Self {
        Self {
            receiver: ddp::Receiver::new(),
            open: [None; QUEUES],
            control: [[0; CONTROL_CAPACITY]; QUEUES],
            writing: None,
            written: 0,
            response: ddp::Coverage::default(),
            started: false,
            hide_empty_send: false,
            held: Held::default(),
        }
    }
}

/// A segment whose header has passed every check, and whose payload is being placed.
#[derive(Debug)]
pub struct Arriving {
    segment: Offender,
    header: Header,
    opcode: Opcode,
    destination: Destination,
    len: u32,
    placed: u32,
}

#[derive(Debug, Clone, Copy)]
enum Destination {
    Region(Remote),
    Receive(u32),
    Read(Ticket, u32),
    Control { queue: usize, offset: u32 },
    Nowhere,
}

impl Arriving {
    /// The bytes in front of the payload.
    pub fn header_len(&self) -> usize {
        self.header.wire_len()
    }

    /// The bytes of payload that are still to be placed.
    pub fn remaining(&self) -> usize {
        (self.len - self.placed) as usize
    }

    /// Notes that the host has itself put `len` bytes at the [target](Stream::target).
    ///
    /// # Panics
    /// If that is more than remained.
    pub fn advance(&mut self, len: usize) {
        assert!(len <= self.remaining());
        self.placed += len as u32;
    }

    fn violation(&self, cause: Cause) -> Failure {
        violation(cause, Some(self.segment.clone()))
    }
}

#[cold]
fn violation(cause: Cause, offender: Option<Offender>) -> Failure {
    Failure::Violation(Box::new(Terminate { offender, ..cause.into() }))
}

impl<T> Stream<T> {
    /// Hides the first message from the application if it is an empty Send (RFC 6581 §9.2).
    pub fn expect_empty_send(&mut self) {
        self.inbound.hide_empty_send = true;
    }

    /// Whether a message of the peer's is unfinished.
    pub fn is_mid_message(&self) -> bool {
        self.inbound.writing.is_some()
            || self.inbound.open.iter().any(Option::is_some)
            || self.requester.is_mid_response()
    }

    /// The bytes that wait for a receive to be posted.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.inbound.held.bytes()
    }

    /// Processes a whole segment. One that needs a receive when none is posted is held, and so
    /// is everything behind it but responses and Terminates.
    #[inline]
    pub fn receive(
        &mut self,
        segment: &[u8],
        host: &mut impl Host<Tag = T>,
    ) -> Result<(), Failure> {
        match self.begin(segment, segment.len(), host)? {
            Some(arriving) => self.complete(arriving, segment, host),
            None => {
                self.inbound.held.push(segment);
                Ok(())
            }
        }
    }

    /// Processes held segments as far as receives allow, and returns whether there were any.
    pub fn release_held(&mut self, host: &mut impl Host<Tag = T>) -> Result<bool, Failure> {
        let mut held = mem::take(&mut self.inbound.held);
        let before = held.bytes();
        while let Some(segment) = held.front()
            && let Some(arriving) = self.begin(segment, segment.len(), host)?
        {
            self.complete(arriving, segment, host)?;
            held.pop();
        }
        let released = held.bytes() < before;
        if !held.is_empty() {
            self.inbound.held = held;
        }
        Ok(released)
    }

    /// The Terminate that gives up on the first held message (RFC 5041 §7.1).
    pub fn no_receive(&self) -> Terminate {
        let offender = self.inbound.held.front().and_then(|held| Offender::of(held, held.len()));
        Terminate { offender, ..Cause::NO_BUFFER.into() }
    }

    /// Checks a segment of `len` bytes from its beginning, so that its payload can be placed as
    /// it arrives. `None` means that it has to be [received](Self::receive) whole.
    #[inline]
    pub fn begin(
        &mut self,
        arrived: &[u8],
        len: usize,
        host: &mut impl Host<Tag = T>,
    ) -> Result<Option<Arriving>, Failure> {
        let Some(segment) = Offender::of(arrived, len) else {
            let truncated = arrived.len() == len;
            return if truncated { Err(violation(Cause::DDP_CATASTROPHE, None)) } else { Ok(None) };
        };
        match self.admit(arrived, len, host) {
            Ok(admitted) => Ok(admitted.map(|(header, opcode, destination)| {
                tracing::trace!("received {}", crate::describe(arrived, len - arrived.len()));
                let len = (len - header.wire_len()) as u32;
                Arriving { segment, header, opcode, destination, len, placed: 0 }
            })),
            Err(cause) => Err(self.refuse(cause, segment, arrived)),
        }
    }

    /// A Terminate is never answered, however malformed: its sender has stopped listening.
    #[cold]
    fn refuse(&mut self, cause: Cause, segment: Offender, arrived: &[u8]) -> Failure {
        match Header::parse(arrived) {
            Ok(Header::Untagged(header))
                if header.queue == TERMINATE_QUEUE
                    && Opcode::parse(header.ulp_control) == Ok(Opcode::Terminate) =>
            {
                self.terminated(if header.offset == 0 { &arrived[Untagged::LEN..] } else { &[] })
            }
            _ => violation(cause, Some(segment)),
        }
    }

    #[cold]
    fn terminated(&mut self, payload: &[u8]) -> Failure {
        let terminate = Terminate::parse(payload).unwrap_or(Cause::UNSPECIFIED_OPERATION.into());
        self.requester.blame(&terminate);
        Failure::Terminated(Box::new(terminate))
    }

    /// Where the next byte of a segment belongs, if that is in the host's memory.
    #[inline]
    pub fn target(&self, arriving: &Arriving) -> Option<Target<'_, T>> {
        let placed = arriving.placed;
        match arriving.destination {
            Destination::Region(at) => {
                Some(Target::Region(Remote { offset: at.offset + u64::from(placed), ..at }))
            }
            Destination::Receive(offset) => Some(Target::Receive(offset + placed)),
            Destination::Read(ticket, offset) => {
                Some(Target::Request(&self.requester.request(ticket).tag, offset + placed))
            }
            Destination::Control { .. } | Destination::Nowhere => None,
        }
    }

    /// Places the next bytes of a segment's payload.
    ///
    /// # Panics
    /// If there are more than remain.
    #[inline]
    pub fn place(
        &mut self,
        arriving: &mut Arriving,
        bytes: &[u8],
        host: &mut impl Host<Tag = T>,
    ) -> Result<(), Failure> {
        assert!(bytes.len() <= arriving.remaining());
        if let Destination::Control { queue, offset } = arriving.destination {
            let at = (offset + arriving.placed) as usize;
            self.inbound.control[queue][at..at + bytes.len()].copy_from_slice(bytes);
        } else if let Some(target) = self.target(arriving).filter(|_| !bytes.is_empty()) {
            host.place(target, bytes).map_err(|Revoked| self.target_revoked(arriving))?;
        }
        arriving.advance(bytes.len());
        Ok(())
    }

    /// Acts on a segment whose payload is all in place.
    #[inline]
    pub fn finish(
        &mut self,
        arriving: Arriving,
        host: &mut impl Host<Tag = T>,
    ) -> Result<(), Failure> {
        debug_assert_eq!(arriving.remaining(), 0);
        let Arriving { header, opcode, len, .. } = arriving;
        let finished = match header {
            Header::Tagged(header) if opcode == Opcode::Write => {
                let written = self.inbound.writing.take().unwrap_or(0).wrapping_add(len);
                self.inbound.writing = (!header.last).then_some(written);
                self.inbound.written = written;
                Ok(())
            }
            Header::Tagged(header) => self.read_response(header.last, len, host),
            Header::Untagged(header) => {
                self.inbound.open[header.queue.0 as usize] = (!header.last).then_some(opcode);
                return if header.last { self.message(&header, &arriving, host) } else { Ok(()) };
            }
        };
        finished.map_err(|cause| arriving.violation(cause))
    }

    #[inline]
    fn complete(
        &mut self,
        mut arriving: Arriving,
        segment: &[u8],
        host: &mut impl Host<Tag = T>,
    ) -> Result<(), Failure> {
        let payload = &segment[arriving.header_len()..];
        self.place(&mut arriving, payload, host)?;
        self.finish(arriving, host)
    }

    /// Every check that precedes placement (RFC 5040 §7.2, RFC 5041 §7.1).
    #[inline]
    fn admit(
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
        let opcode = Opcode::parse(header.ulp_control())?;
        if opcode.queue() != queue {
            return Err(Cause::UNEXPECTED_OPCODE);
        }
        let overtakes =
            matches!(opcode, Opcode::ReadResponse | Opcode::AtomicResponse | Opcode::Terminate);
        if !self.inbound.held.is_empty() && !overtakes {
            return Ok(None);
        }

        let is_first = !mem::replace(&mut self.inbound.started, true);
        let destination = match &header {
            Header::Tagged(header) if opcode == Opcode::Write => {
                let lookup = || host.lookup(header.stag).map(|grant| grant.buffer);
                self.inbound.receiver.tagged(header, len, lookup)?;
                Some(Destination::Region(Remote { stag: header.stag, offset: header.offset }))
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
                Some(_) if opcode.is_immediate() => control(IMMEDIATE_LEN, true),
                capacity => (capacity, Destination::Receive(header.offset)),
            },
        };
        self.inbound.receiver.untagged(header, len, capacity)?;
        Ok(Some(destination))
    }

    fn read_response(
        &mut self,
        last: bool,
        len: u32,
        host: &mut impl Host<Tag = T>,
    ) -> Result<(), Cause> {
        let read = self.requester.oldest(true).ok_or(Cause::UNEXPECTED_OPCODE)?;
        read.arrived += len;
        if last {
            if !mem::take(&mut self.inbound.response).covers(read.len) {
                return Err(Cause::STREAM_CATASTROPHE);
            }
            self.requester.answered(true);
            self.requester.retire(self.transmitted, host);
        }
        Ok(())
    }

    /// Acts on an untagged message whose last segment has been placed.
    #[inline]
    fn message(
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
                let solicited = last.opcode.is_solicited();
                host.delivered(Delivery { len, solicited, invalidated, immediate: None });
            }
            return Ok(());
        };

        let buffer = mem::replace(&mut self.inbound.control[queue], [0; CONTROL_CAPACITY]);
        let payload = &buffer[..len as usize];
        let too_short = || last.violation(Cause::STREAM_CATASTROPHE);
        match last.opcode {
            Opcode::ReadRequest => {
                let request = ReadRequest::parse(payload).ok_or_else(too_short)?;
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
                    invalidated: None,
                    immediate,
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

    #[cold]
    fn target_revoked(&mut self, arriving: &Arriving) -> Failure {
        match arriving.destination {
            Destination::Region(_) => return arriving.violation(Cause::TAGGED_INVALID_STAG),
            Destination::Read(ticket, _) => self.requester.fail(ticket, Outcome::LocalFailure),
            _ => {}
        }
        violation(Cause::LOCAL_CATASTROPHE, None)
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
