//! Framing a short request as it is posted.

use iwarp_mpa::FpduWriter;
use iwarp_rdmap::{Operation, Request, describe};

use super::{Connection, Open, Phase};
use crate::{Host, sender::Sender};

/// The longest payload whose FPDU fits any TCP's segment of 536 bytes, with two markers.
pub const MAX_CUT_THROUGH: u32 = 504;

impl<T> Connection<T> {
    /// Appends the FPDU of a request without a fence, if nothing is ahead of it and RDMAP
    /// [can](iwarp_rdmap::Stream::start_whole). `fill` adds its `len` bytes, which are at most
    /// [`MAX_CUT_THROUGH`]. If this returns true, the driver has to offer the FPDU to the transport,
    /// and then [post](Self::post_framed) the request.
    #[inline]
    pub fn cut_through(
        &mut self,
        operation: &Operation,
        len: u32,
        out: &mut Vec<u8>,
        fill: impl FnOnce(&mut FpduWriter<'_>),
    ) -> bool {
        let Phase::Open(Open { sender: Sender::Open(framer), .. }) = &mut self.phase else {
            return false;
        };
        let is_clear = self.established
            && !(self.disconnecting || self.withholds_rtr || self.nudge_due)
            && self.end.is_none()
            && self.written == self.startup_len + framer.position()
            && self.stream.is_clear();
        let Some(header) = is_clear.then(|| self.stream.start_whole(operation, len)).flatten()
        else {
            return false;
        };
        let head = header.encode();
        tracing::trace!("sending {}", describe(&head, len as usize));
        let mut fpdu = framer.begin(head.len() + len as usize, out);
        fpdu.buffer().extend_from_slice(&head);
        fill(&mut fpdu);
        fpdu.finish();
        true
    }

    /// Takes that request, of whose FPDU the transport has taken `written` bytes.
    #[inline]
    pub fn post_framed(
        &mut self,
        request: Request<T>,
        fpdu_len: usize,
        written: usize,
        host: &mut impl Host<Tag = T>,
    ) {
        let start = self.written - self.startup_len;
        self.written += written as u64;
        self.stream.post_framed(request, start + fpdu_len as u64, start + written as u64, host);
    }
}
