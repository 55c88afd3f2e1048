//! From requests and responses to segments.

use std::mem;

use arrayvec::ArrayVec;
use iwarp_ddp::{Header, Message, Msn};

use crate::{
    AtomicRequest, Cause, Host, Opcode, Operation, Outcome, ReadRequest, Remote, Revoked, Source,
    Stag, Stream, Terminate,
    opcode::SEND_QUEUE,
    requester::{Outstanding, Ticket},
    responder::{self, Due},
};

/// A DDP header and the RDMAP header behind it, if the message has one. It fits any MULPDU.
pub type Head = ArrayVec<u8, 72>;

/// What empty messages name. It is never checked, but some adapters refuse STag 0 regardless.
const NOWHERE: Remote = Remote { stag: Stag(1), offset: 0 };

/// A segment to be framed.
#[derive(Debug)]
pub struct Outgoing<'a, T> {
    /// Its first bytes.
    pub head: &'a [u8],
    /// Where the rest comes from, and how long it is; `None` if there is no more.
    pub payload: Option<(Source<'a, T>, u32)>,
}

/// A zero-length message that neither application sees.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Empty {
    /// Uses up nothing at the peer.
    Write,
    /// Takes a slot of the ORD until it is answered.
    Read,
    /// Consumes a receive, unless the peer [expects it](Stream::expect_empty_send).
    Send,
}

#[derive(Debug)]
pub(crate) struct Sending {
    origin: Origin,
    /// The payload that is still to be sent.
    message: Option<Message>,
    /// The single segment that follows it.
    tail: Option<Head>,
}

#[derive(Debug, Clone, Copy)]
enum Origin {
    Request(Ticket),
    Read(ReadRequest),
    Atomic,
}

impl<T> Stream<T> {
    /// Whether [`emit`](Self::emit) has anything to do.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.has_messages() || self.owes_acknowledgement()
    }

    /// The same, leaving out an acknowledgement.
    #[inline]
    pub fn has_messages(&self) -> bool {
        self.sending.is_some()
            || self.requester.startable().is_some()
            || self.responder.front(self.transmitted).is_some()
    }

    /// Offers the next segment, of at most `mulpdu` bytes, to `frame`, which returns the stream
    /// position after it. Returns whether there was anything to do.
    #[inline]
    pub fn emit<H: Host<Tag = T>>(
        &mut self,
        mulpdu: usize,
        host: &mut H,
        frame: impl FnOnce(&mut H, Outgoing<'_, T>) -> Result<u64, Revoked>,
    ) -> Result<bool, Box<Terminate>> {
        if let Some(head) = self.take_acknowledgement() {
            return Ok(frame(host, Outgoing { head: &head, payload: None }).is_ok());
        }
        if self.sending.is_none() && !self.start_message(host)? {
            return Ok(false);
        }
        let Some(sending) = &mut self.sending else { return Ok(true) };
        let origin = sending.origin;

        let mut done = 0;
        let segment = sending.message.as_mut().and_then(|message| message.next_segment(mulpdu));
        let (framed, len, is_last) = if let Some(segment) = segment {
            done = segment.offset;
            self.sent.bytes += u64::from(segment.len);
            let source = match origin {
                Origin::Request(ticket) => {
                    self.requested += u64::from(segment.len);
                    Some(Source::Request(&self.requester.request(ticket).tag, done))
                }
                Origin::Read(read) => Some(Source::Region(read.after(done).source)),
                Origin::Atomic => None,
            };
            let payload = source.filter(|_| segment.len > 0).map(|source| (source, segment.len));
            let framed = frame(host, Outgoing { head: &segment.header.encode(), payload });
            let len = segment.header.wire_len() + segment.len as usize;
            (framed, len, segment.header.is_last() && sending.tail.is_none())
        } else {
            let head = sending.tail.take().unwrap_or_default();
            (frame(host, Outgoing { head: &head, payload: None }), head.len(), true)
        };

        let end = framed.map_err(|Revoked| self.source_revoked(origin, done))?;
        if let Origin::Request(_) = origin {
            self.requester.framed(len);
            if !is_last && !self.requester.is_window_open() {
                self.paused = self.sending.take().map(Box::new);
            }
        }
        if is_last {
            self.sending = None;
            match origin {
                Origin::Request(_) => self.requester.issued(end),
                Origin::Read(_) | Origin::Atomic => self.responder.answered(end),
            }
        }
        Ok(true)
    }

    /// The segment of an empty message, unless another message is in progress.
    pub fn empty_message(&mut self, kind: Empty) -> Option<Head> {
        if self.sending.is_some() || self.paused.is_some() {
            return None;
        }
        let head = match kind {
            Empty::Write => {
                let message = Message::tagged(NOWHERE.stag, 0, Opcode::Write.control(), 0);
                only_segment(message, &[]).0
            }
            Empty::Read => self.read_request(None, NOWHERE, 0),
            Empty::Send => self.control(Opcode::Send, &[]).0,
        };
        self.requester.framed(head.len());
        Some(head)
    }

    /// The segment that reports `terminate`. Nothing may follow it (RFC 5040 §5.4).
    pub fn terminate_message(&mut self, terminate: &Terminate) -> Head {
        self.control(Opcode::Terminate, &terminate.encode()).0
    }

    #[inline]
    fn start_message(&mut self, host: &mut impl Host<Tag = T>) -> Result<bool, Box<Terminate>> {
        let request = self.requester.startable();
        let has_response = self.responder.front(self.transmitted).is_some();
        if has_response && (self.responder_is_next || request.is_none()) {
            self.responder_is_next = false;
            self.start_response(host)?;
        } else if let Some(ticket) = request {
            self.responder_is_next = true;
            match self.paused.take() {
                Some(paused) => self.sending = Some(*paused),
                None => self.start_request(ticket, host)?,
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn start_response(&mut self, host: &mut impl Host<Tag = T>) -> Result<(), Box<Terminate>> {
        let response = match self.responder.front(self.transmitted) {
            None => return Ok(()),
            Some(&(Due::Read(read), _)) => {
                let (sink, control) = (read.sink, Opcode::ReadResponse.control());
                let message = Message::tagged(sink.stag, sink.offset, control, read.len);
                let message = Some(message.in_whole_words(read.source.offset));
                self.sent.messages += u64::from(read.len > 0);
                self.sending = Some(Sending { origin: Origin::Read(read), message, tail: None });
                return Ok(());
            }
            Some((Due::Executed(response), _)) => *response,
            Some((Due::Atomic(request), segment)) => responder::execute(request, host)
                .map_err(|cause| Terminate { offender: Some(segment.clone()), ..cause.into() })?,
        };
        let tail = Some(self.control(Opcode::AtomicResponse, &response.encode()).0);
        self.sent.messages += 1;
        self.sending = Some(Sending { origin: Origin::Atomic, message: None, tail });
        Ok(())
    }

    #[inline]
    fn start_request(
        &mut self,
        ticket: Ticket,
        host: &mut impl Host<Tag = T>,
    ) -> Result<(), Box<Terminate>> {
        let carried = self.carried();
        let request = self.requester.request_mut(ticket);
        let (operation, len) = (request.operation, request.len);
        if operation != Operation::Local && host.dooms(request, carried) {
            (request.operation, request.fence) = (Operation::Local, true);
            return Ok(());
        }
        if operation.has_response() && self.requester.ord == 0 {
            tracing::debug!("a Read or atomic was posted on a connection whose ORD is 0");
            return Err(self.local_failure(ticket));
        }
        let write = |Remote { stag, offset }| {
            Message::tagged(stag, offset, Opcode::Write.control(), len).in_whole_words(offset)
        };
        let (message, tail) = match operation {
            Operation::Send { solicited, invalidate } => {
                let control = Opcode::send(solicited, invalidate.is_some()).control();
                let stag = invalidate.map_or(0, |stag| stag.0);
                (Some(self.sender.untagged(SEND_QUEUE, control, stag, len).in_whole_words(0)), None)
            }
            Operation::SendImmediate { data, solicited } => {
                let control = Opcode::send_immediate(solicited).control();
                let message = self.sender.untagged(SEND_QUEUE, control, data, len);
                // An empty Read keeps the first from succeeding on a peer that is not ours.
                let probes = !mem::replace(&mut self.has_tried_extension, true)
                    && !self.acknowledges()
                    && self.requester.has_read_slot();
                let probe = probes.then(|| self.read_request(Some(ticket), NOWHERE, 0));
                (Some(message.in_whole_words(0)), probe)
            }
            Operation::Write(to) => (Some(write(to)), None),
            Operation::ConfirmedWrite(to) => {
                (Some(write(to)), Some(self.read_request(Some(ticket), NOWHERE, 0)))
            }
            Operation::Read(from) => (None, Some(self.read_request(Some(ticket), from, len))),
            Operation::Immediate { write: to, data, solicited } => {
                let opcode = if solicited { Opcode::ImmediateSolicited } else { Opcode::Immediate };
                (to.map(write), Some(self.control(opcode, &data).0))
            }
            Operation::Atomic(at, operation) => {
                let request = AtomicRequest { id: ticket.atomic_id(), at, operation };
                let (head, msn) = self.control(Opcode::AtomicRequest, &request.encode());
                let ticket = Some(ticket);
                self.requester.expect(Outstanding { ticket, is_read: false, msn, len, arrived: 0 });
                (None, Some(head))
            }
            Operation::Local => {
                host.execute(&self.requester.request(ticket).tag)
                    .map_err(|Revoked| self.local_failure(ticket))?;
                self.requester.issued(0);
                self.requester.retire(self.transmitted, host);
                return Ok(());
            }
        };
        self.sent.messages += match operation {
            Operation::Send { .. } | Operation::SendImmediate { .. } | Operation::Atomic(..) => 1,
            Operation::Immediate { .. } => 1 + u64::from(len > 0),
            _ => u64::from(len > 0),
        };
        self.sending = Some(Sending { origin: Origin::Request(ticket), message, tail });
        Ok(())
    }

    fn read_request(&mut self, ticket: Option<Ticket>, source: Remote, len: u32) -> Head {
        let request = ReadRequest { sink: Remote { stag: self.sink, offset: 0 }, len, source };
        let (head, msn) = self.control(Opcode::ReadRequest, &request.encode());
        self.requester.expect(Outstanding { ticket, is_read: true, msn, len, arrived: 0 });
        head
    }

    /// An untagged message whose whole payload is an RDMAP header.
    fn control(&mut self, opcode: Opcode, payload: &[u8]) -> (Head, Msn) {
        let queue = opcode.queue().unwrap_or(SEND_QUEUE);
        only_segment(
            self.sender.untagged(queue, opcode.control(), 0, payload.len() as u32),
            payload,
        )
    }

    #[cold]
    fn local_failure(&mut self, ticket: Ticket) -> Box<Terminate> {
        self.requester.fail(ticket, Outcome::LocalFailure);
        Box::new(Cause::LOCAL_CATASTROPHE.into())
    }

    #[cold]
    fn source_revoked(&mut self, origin: Origin, done: u32) -> Box<Terminate> {
        match origin {
            Origin::Request(ticket) => self.local_failure(ticket),
            // RFC 5040 §4.8: the echoed request shows how far the response had come.
            Origin::Read(read) => Box::new(Terminate {
                offender: self
                    .responder
                    .front(self.transmitted)
                    .map(|(_, segment)| segment.clone()),
                read: Some(read.after(done)),
                ..Cause::INVALID_STAG.into()
            }),
            Origin::Atomic => Box::new(Cause::LOCAL_CATASTROPHE.into()),
        }
    }
}

fn only_segment(mut message: Message, payload: &[u8]) -> (Head, Msn) {
    let header = message.next_segment(usize::MAX).expect("a new message has a segment").header;
    let msn = match header {
        Header::Untagged(header) => header.msn,
        Header::Tagged(_) => Msn(0),
    };
    (header.encode().into_iter().chain(payload.iter().copied()).collect(), msn)
}
