//! Acknowledgements: our own extension, by which a request succeeds only once the peer has accepted
//! it, as on InfiniBand. `docs/extensions.md` gives the format.
//!
//! Each side counts the bytes of the segments that make up requests. An acknowledgement says how
//! many of them have been acted on. A sender stays within a [window](WINDOW) of that, so a receiver
//! can hold all that waits for a receive, and still read the responses behind it.

use iwarp_ddp::{Header, Tagged};

use crate::{Cause, Head, Host, Opcode, Request, Stag, Stream};

/// A segment starts only while fewer bytes than this are unacknowledged. TCP's largest send buffer
/// is the same by default, so this limits no link further.
pub const WINDOW: u64 = 4 << 20;
/// The `rnr_retry` that never gives up.
pub const RNR_RETRY_FOR_EVER: u8 = 7;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Acknowledgement {
    accepted: u64,
    /// How often its sender's program would retry a message that finds no receive.
    rnr_retry: u8,
}

const NONE_YET: Acknowledgement = Acknowledgement { accepted: 0, rnr_retry: RNR_RETRY_FOR_EVER };

/// The receiving side's part. It counts from the start, before it is known whether that is needed.
#[derive(Debug)]
pub(crate) struct Acknowledger {
    pub(crate) is_on: bool,
    current: Acknowledgement,
    sent: Acknowledgement,
    peer_rnr_retry: u8,
}

impl Acknowledger {
    pub(crate) fn new() -> Self {
        Self { is_on: false, current: NONE_YET, sent: NONE_YET, peer_rnr_retry: RNR_RETRY_FOR_EVER }
    }

    #[inline]
    pub(crate) fn accept(&mut self, segment_len: usize) {
        self.current.accepted += segment_len as u64;
    }
}

impl<T> Stream<T> {
    /// Turns acknowledgements on. The peer has to do so too, and nothing may have been sent.
    pub fn acknowledge(&mut self) {
        self.acknowledger.is_on = true;
        self.requester.await_acknowledgements();
    }

    /// Whether they are on.
    #[inline]
    pub fn acknowledges(&self) -> bool {
        self.acknowledger.is_on
    }

    /// Tells the peer how long to let a message wait for a receive.
    pub fn set_rnr_retry(&mut self, count: u8) {
        self.acknowledger.current.rnr_retry = count.min(RNR_RETRY_FOR_EVER);
    }

    /// What the peer has told.
    pub fn peer_rnr_retry(&self) -> u8 {
        self.acknowledger.peer_rnr_retry
    }

    /// Whether an acknowledgement has to be sent.
    #[inline]
    pub fn owes_acknowledgement(&self) -> bool {
        self.acknowledger.is_on && self.acknowledger.current != self.acknowledger.sent
    }

    /// Its segment, which may go between any two others.
    #[inline]
    pub fn take_acknowledgement(&mut self) -> Option<Head> {
        self.owes_acknowledgement().then(|| {
            let Acknowledgement { accepted, rnr_retry } = self.acknowledger.current;
            self.acknowledger.sent = self.acknowledger.current;
            let (ulp_control, stag) = (Opcode::Acknowledge.control(), Stag(rnr_retry.into()));
            let header = Header::Tagged(Tagged { last: true, ulp_control, stag, offset: accepted });
            header.encode().into_iter().collect()
        })
    }

    pub(crate) fn acknowledged(
        &mut self,
        header: &Tagged,
        host: &mut impl Host<Tag = T>,
    ) -> Result<(), Cause> {
        self.requester.accepted(header.offset)?;
        self.acknowledger.peer_rnr_retry = header.stag.0 as u8 & RNR_RETRY_FOR_EVER;
        self.requester.retire(self.transmitted, host);
        Ok(())
    }

    /// Whether no request of either side has had any outcome, so that another stream could take
    /// this one's place.
    pub fn is_untouched(&self) -> bool {
        self.received == Default::default()
            && self.held_bytes() == 0
            && self.requester.is_untouched()
    }

    /// Takes the requests out of such a stream.
    pub fn into_requests(self) -> impl Iterator<Item = Request<T>> {
        self.requester.into_requests()
    }
}
