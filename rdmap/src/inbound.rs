//! From segments to placements and deliveries. A segment is admitted, placed, then finished.

mod admission;
mod delivery;

use std::mem;

use iwarp_ddp::{self as ddp, Header, Untagged};

use crate::{
    Cause, Host, Offender, Opcode, Outcome, Remote, Revoked, Stream, Target, Terminate,
    held::Held,
    opcode::{QUEUES, TERMINATE_QUEUE},
    requester::Ticket,
};

/// Room for a Terminate that echoes an Atomic Request, the longest message that RDMAP consumes.
const CONTROL_CAPACITY: usize = 80;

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
    pub(crate) held: Held,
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

    /// Those of them that lie in front of the aligned words that hold the last eight.
    pub fn before_last_word(&self) -> usize {
        const WORD: u64 = 8;
        let start = match self.destination {
            Destination::Region(at) => at.offset,
            Destination::Receive(offset) | Destination::Read(_, offset) => offset.into(),
            Destination::Control { .. } | Destination::Nowhere => 0,
        };
        let kept = WORD + start.wrapping_add(self.len.into()) % WORD;
        self.remaining().saturating_sub(kept as usize)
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
        if !matches!(arriving.destination, Destination::Control { .. }) {
            self.received.bytes += u64::from(len);
        }
        let violation = |cause| arriving.violation(cause);
        match header {
            Header::Tagged(header) if opcode == Opcode::Write => {
                let written = self.inbound.writing.take().unwrap_or(0).wrapping_add(len);
                self.inbound.writing = (!header.last).then_some(written);
                self.inbound.written = written;
                self.received.messages += u64::from(header.last && written > 0);
            }
            Header::Tagged(header) if opcode == Opcode::Acknowledge => {
                self.acknowledged(&header, host).map_err(violation)?;
            }
            Header::Tagged(header) => {
                self.read_response(header.last, len, host).map_err(violation)?
            }
            Header::Untagged(header) => {
                self.inbound.open[header.queue.0 as usize] = (!header.last).then_some(opcode);
                if header.last {
                    self.message(&header, &arriving, host)?;
                }
            }
        }
        if opcode.is_request() {
            self.acknowledger.accept(header.wire_len() + len as usize);
        }
        Ok(())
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

    #[cold]
    fn target_revoked(&mut self, arriving: &Arriving) -> Failure {
        match arriving.destination {
            Destination::Region(_) => return arriving.violation(Cause::TAGGED_INVALID_STAG),
            // The sender's request has not completed, and is to fail.
            Destination::Receive(_) if self.acknowledges() => {
                return arriving.violation(Cause::LOCAL_CATASTROPHE);
            }
            Destination::Read(ticket, _) => self.requester.fail(ticket, Outcome::LocalFailure),
            _ => {}
        }
        violation(Cause::LOCAL_CATASTROPHE, None)
    }
}
