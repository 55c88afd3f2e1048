//! The RDMAP control byte, and the DDP queue of each message (RFC 5040 §4.1, RFC 7306 §4.1).

use iwarp_ddp::{Header, QueueNumber};

use crate::Cause;

pub(crate) const QUEUES: usize = 4;
pub(crate) const SEND_QUEUE: QueueNumber = QueueNumber(0);
pub(crate) const REQUEST_QUEUE: QueueNumber = QueueNumber(1);
pub(crate) const TERMINATE_QUEUE: QueueNumber = QueueNumber(2);
pub(crate) const ATOMIC_RESPONSE_QUEUE: QueueNumber = QueueNumber(3);

const VERSION: u8 = 0x40;
const VERSION_MASK: u8 = 0xC0;
const OPCODE_MASK: u8 = 0x0F;
/// The opcode for experiments (RFC 6580 §3.4), with a reserved bit that tells ours from others.
const EXTENSION: u8 = 0x2F;
/// The other reserved bit.
const EXTENSION_SOLICITED: u8 = 0x10;

/// The kind of an RDMAP message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names are those of the RFCs")]
pub enum Opcode {
    Write,
    ReadRequest,
    ReadResponse,
    Send,
    SendInvalidate,
    SendSolicited,
    SendSolicitedInvalidate,
    Terminate,
    Immediate,
    ImmediateSolicited,
    AtomicRequest,
    AtomicResponse,
    /// Our own: a Send with 32 bits in the place of the STag to invalidate.
    SendImmediate,
    /// Our own: the same, asking for an event.
    SendImmediateSolicited,
    /// Our own: how much of the peer's requests has been accepted.
    Acknowledge,
}

impl Opcode {
    const BY_NUMBER: [Self; 12] = [
        Self::Write,
        Self::ReadRequest,
        Self::ReadResponse,
        Self::Send,
        Self::SendInvalidate,
        Self::SendSolicited,
        Self::SendSolicitedInvalidate,
        Self::Terminate,
        Self::Immediate,
        Self::ImmediateSolicited,
        Self::AtomicRequest,
        Self::AtomicResponse,
    ];

    /// Reads the control byte that DDP carries for RDMAP.
    #[inline]
    pub fn parse(control: u8) -> Result<Self, Cause> {
        if control & VERSION_MASK != VERSION {
            return Err(Cause::RDMAP_VERSION);
        }
        match Self::BY_NUMBER.get(usize::from(control & OPCODE_MASK)) {
            Some(standard) => Ok(*standard),
            None if control & EXTENSION != EXTENSION => Err(Cause::UNEXPECTED_OPCODE),
            None => Ok(Self::send_immediate(control & EXTENSION_SOLICITED != 0)),
        }
    }

    /// That of a segment. Our extensions share one number, and differ in being tagged.
    #[inline]
    pub fn of(header: &Header) -> Result<Self, Cause> {
        Self::parse(header.ulp_control()).map(|opcode| match (opcode, header) {
            (Self::SendImmediate, Header::Tagged(_)) => Self::Acknowledge,
            _ => opcode,
        })
    }

    /// The control byte.
    #[inline]
    pub fn control(self) -> u8 {
        match self {
            Self::SendImmediate | Self::Acknowledge => VERSION | EXTENSION,
            Self::SendImmediateSolicited => VERSION | EXTENSION | EXTENSION_SOLICITED,
            _ => VERSION | self as u8,
        }
    }

    /// The queue that carries the message, or `None` if it is tagged.
    #[inline]
    pub fn queue(self) -> Option<QueueNumber> {
        match self {
            Self::Write | Self::ReadResponse | Self::Acknowledge => None,
            Self::ReadRequest | Self::AtomicRequest => Some(REQUEST_QUEUE),
            Self::Terminate => Some(TERMINATE_QUEUE),
            Self::AtomicResponse => Some(ATOMIC_RESPONSE_QUEUE),
            _ => Some(SEND_QUEUE),
        }
    }

    pub(crate) fn send(solicited: bool, invalidate: bool) -> Self {
        match (solicited, invalidate) {
            (false, false) => Self::Send,
            (false, true) => Self::SendInvalidate,
            (true, false) => Self::SendSolicited,
            (true, true) => Self::SendSolicitedInvalidate,
        }
    }

    pub(crate) fn send_immediate(solicited: bool) -> Self {
        if solicited { Self::SendImmediateSolicited } else { Self::SendImmediate }
    }

    pub(crate) fn is_send_immediate(self) -> bool {
        matches!(self, Self::SendImmediate | Self::SendImmediateSolicited)
    }

    /// Whether it is part of a request, and so has to wait behind one that finds no receive.
    #[inline]
    pub(crate) fn is_request(self) -> bool {
        !matches!(
            self,
            Self::ReadResponse | Self::AtomicResponse | Self::Terminate | Self::Acknowledge
        )
    }

    pub(crate) fn is_solicited(self) -> bool {
        matches!(
            self,
            Self::SendSolicited
                | Self::SendSolicitedInvalidate
                | Self::ImmediateSolicited
                | Self::SendImmediateSolicited
        )
    }

    pub(crate) fn invalidates(self) -> bool {
        matches!(self, Self::SendInvalidate | Self::SendSolicitedInvalidate)
    }

    pub(crate) fn is_immediate(self) -> bool {
        matches!(self, Self::Immediate | Self::ImmediateSolicited)
    }
}
