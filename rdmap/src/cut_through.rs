//! Requests of one segment that are framed as they are posted, without waiting in the queue.

use iwarp_ddp::{Header, Message};

use crate::{Host, Opcode, Operation, Outcome, Request, Stream, opcode::SEND_QUEUE};

impl<T> Stream<T> {
    /// Whether a request without a fence would be the next to start, were it posted now.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.requester.is_clear() && self.responder.is_empty() && !self.owes_acknowledgement()
    }

    /// Starts such a request if it is a Send or a Write, and returns the header of its one segment.
    /// The caller has to frame that, and then [post](Self::post_framed) the request.
    #[inline]
    pub fn start_whole(&mut self, operation: &Operation, len: u32) -> Option<Header> {
        let mut message = match *operation {
            Operation::Send { solicited, invalidate } => {
                let control = Opcode::send(solicited, invalidate.is_some()).control();
                self.sender.untagged(SEND_QUEUE, control, invalidate.map_or(0, |it| it.0), len)
            }
            Operation::Write(to) if len > 0 => {
                Message::tagged(to.stag, to.offset, Opcode::Write.control(), len)
            }
            _ => return None,
        };
        let header = message.next_segment(usize::MAX)?.header;
        self.requester.framed(header.wire_len() + len as usize);
        self.sent.messages += 1;
        self.sent.bytes += u64::from(len);
        Some(header)
    }

    /// Takes the request whose segment ends at stream position `end`, while the transport has taken
    /// the stream up to `transmitted`.
    #[inline]
    pub fn post_framed(
        &mut self,
        request: Request<T>,
        end: u64,
        transmitted: u64,
        host: &mut impl Host<Tag = T>,
    ) {
        self.transmitted = transmitted;
        if end <= transmitted && self.requester.retire_unqueued() {
            return host.completed(request, Outcome::Done);
        }
        self.requester.push(request);
        self.requester.issued(end);
    }
}
