//! The sending direction of an open connection: the gate, then RDMAP's segments as FPDUs.

use iwarp_mpa::{Framer, Gate, VerifiedFpdu};
use iwarp_rdmap::{Empty, Stream, Terminate, describe};

use crate::Host;

#[derive(Debug)]
pub(crate) enum Sender {
    /// A responder that has yet to validate an FPDU.
    Gated(Gate),
    Open(Framer),
    /// The transport has been half-closed.
    Finished,
}

impl Sender {
    pub(crate) fn open_gate(&mut self, first: &VerifiedFpdu<'_>) {
        if let Self::Gated(gate) = self {
            *self = Self::Open(gate.open(first));
        }
    }

    /// Frames segments until there are none or the output is full.
    #[inline]
    pub(crate) fn transmit<H: Host>(
        &mut self,
        stream: &mut Stream<H::Tag>,
        emss: usize,
        out: &mut Vec<u8>,
        host: &mut H,
    ) -> Result<(), Box<Terminate>> {
        let Self::Open(framer) = self else { return Ok(()) };
        let mulpdu = framer.framing().mulpdu(emss);
        while stream.has_output() && host.has_room(out.len()) {
            let (start, messages) = (framer.position(), stream.sent().messages);
            stream.emit(mulpdu, host, |host, segment| {
                let payload_len = segment.payload.as_ref().map_or(0, |(_, len)| *len as usize);
                tracing::trace!("sending {}", describe(segment.head, payload_len));
                let mut fpdu = framer.begin(segment.head.len() + payload_len, out);
                fpdu.buffer().extend_from_slice(segment.head);
                if let Some((source, len)) = segment.payload
                    && let Err(revoked) = host.fill(source, len, &mut fpdu)
                {
                    fpdu.abandon();
                    return Err(revoked);
                }
                Ok(fpdu.finish())
            })?;
            if framer.position() > start
                && host.framed(stream.sent().messages > messages, stream.carried())
                && let Some(crc) = out.last_mut()
            {
                *crc ^= 1;
            }
        }
        Ok(())
    }

    /// Frames an empty Write, unless a message is in progress, which serves as well.
    pub(crate) fn nudge<T>(&mut self, stream: &mut Stream<T>, out: &mut Vec<u8>) {
        if let Self::Open(framer) = self
            && let Some(message) = stream.empty_message(Empty::Write)
        {
            frame_whole(framer, &message, out);
        }
    }

    /// Frames the acknowledgement that is owed, if one is.
    pub(crate) fn acknowledge<T>(&mut self, stream: &mut Stream<T>, out: &mut Vec<u8>) {
        if let Self::Open(framer) = self
            && let Some(segment) = stream.take_acknowledgement()
        {
            frame_whole(framer, &segment, out);
        }
    }

    pub(crate) fn terminate<T>(
        &mut self,
        stream: &mut Stream<T>,
        terminate: &Terminate,
        out: &mut Vec<u8>,
    ) {
        if let Self::Open(framer) = self {
            frame_whole(framer, &stream.terminate_message(terminate), out);
        }
    }
}

pub(crate) fn frame_whole(framer: &mut Framer, segment: &[u8], out: &mut Vec<u8>) {
    tracing::trace!("sending {}", describe(segment, 0));
    framer.frame(segment, out);
}
