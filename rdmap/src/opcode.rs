//! The RDMAP control byte, and the DDP queue of each message (RFC 5040 §4.1, RFC 7306 §4.1).

use iwarp_ddp::QueueNumber;

use crate::Cause;

pub(crate) const QUEUES: usize = 4;
pub(crate) const SEND_QUEUE: QueueNumber = QueueNumber(0);
pub(crate) const REQUEST_QUEUE: QueueNumber = QueueNumber(1);
pub(crate) const TERMINATE_QUEUE: QueueNumber = QueueNumber(2);
pub(crate) const ATOMIC_RESPONSE_QUEUE: QueueNumber = QueueNumber(3);

const VERSION: u8 = 0x40;
const VERSION_MASK: u8 = 0xC0;
const OPCODE_MASK: u8 = 0x0F;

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
        let opcode = Self::BY_NUMBER.get(usize::from(control & OPCODE_MASK));
        opcode.copied().ok_or(Cause::UNEXPECTED_OPCODE)
    }

    /// The control byte.
    #[inline]
    pub fn control(self) -> u8 {
        VERSION | self as u8
    }

    /// The queue that carries the message, or `None` if it is tagged.
    #[inline]
    pub fn queue(self) -> Option<QueueNumber> {
        match self {
            Self::Write | Self::ReadResponse => None,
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

    pub(crate) fn is_solicited(self) -> bool {
        matches!(
            self,
            Self::SendSolicited | Self::SendSolicitedInvalidate | Self::ImmediateSolicited
        )
    }

    pub(crate) fn invalidates(self) -> bool {
        matches!(self, Self::SendInvalidate | Self::SendSolicitedInvalidate)
    }

    pub(crate) fn is_immediate(self) -> bool {
        matches!(self, Self::Immediate | Self::ImmediateSolicited)
    }
}
