//! The state that the two directions of a stream share.

use iwarp_ddp as ddp;

use crate::{
    Host, Request, Stag, Traffic, acknowledge::Acknowledger, inbound::Inbound, opcode::QUEUES,
    outbound::Sending, requester::Requester, responder::Responder,
};

/// How many Reads and atomics may be outstanding in each direction (RFC 5040 §6.1).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReadDepths {
    /// How many of the peer's are accepted at once.
    pub ird: u16,
    /// How many are issued at once.
    pub ord: u16,
}

/// One RDMAP stream. `T` is the host's record of a request.
#[derive(Debug)]
pub struct Stream<T> {
    pub(crate) requester: Requester<T>,
    pub(crate) responder: Responder,
    pub(crate) inbound: Inbound,
    pub(crate) sender: ddp::Sender<QUEUES>,
    /// The message in progress. Messages are never interleaved, which siw could not receive.
    pub(crate) sending: Option<Sending>,
    /// A request's message that waits for acknowledgements. Only then do responses overtake one.
    pub(crate) paused: Option<Box<Sending>>,
    pub(crate) acknowledger: Acknowledger,
    /// Whether a Send with Immediate has been sent.
    pub(crate) has_tried_extension: bool,
    /// Requests and responses take turns, so that neither starves the other.
    pub(crate) responder_is_next: bool,
    /// How much of the stream the transport has taken.
    pub(crate) transmitted: u64,
    pub(crate) sink: Stag,
    pub(crate) sent: Traffic,
    pub(crate) received: Traffic,
    /// The payload of the Read Responses that have arrived.
    pub(crate) fetched: u64,
    /// That of the Sends and Writes that have been framed in their turn in the queue.
    pub(crate) requested: u64,
}

impl<T> Stream<T> {
    /// A stream that can neither issue nor answer Reads until it is [started](Self::start).
    ///
    /// Every Read names offset 0 of `sink` as its target. That key is good only for the response
    /// to the oldest Read, so a Read's local buffer is never open to the peer's Writes, and may
    /// be scattered.
    pub fn new(sink: Stag) -> Self {
        Self {
            requester: Requester::new(),
            responder: Responder::new(),
            inbound: Inbound::default(),
            sender: ddp::Sender::new(),
            sending: None,
            paused: None,
            acknowledger: Acknowledger::new(),
            has_tried_extension: false,
            responder_is_next: true,
            transmitted: 0,
            sink,
            sent: Traffic::default(),
            received: Traffic::default(),
            fetched: 0,
            requested: 0,
        }
    }

    /// Sets the read depths that the connection has agreed on.
    pub fn start(&mut self, depths: ReadDepths) {
        self.responder.ird = depths.ird.into();
        self.requester.ord = depths.ord.into();
    }

    /// Queues a request behind all earlier ones.
    #[inline]
    pub fn post(&mut self, request: Request<T>) {
        self.requester.push(request);
    }

    /// The requests that have not yet been handed back.
    #[inline]
    pub fn pending(&self) -> usize {
        self.requester.len()
    }

    /// Whether every request is complete and every request of the peer's answered.
    pub fn is_idle(&self) -> bool {
        self.pending() == 0 && self.responder.is_empty() && !self.owes_acknowledgement()
    }

    /// Whether a Read or atomic of the peer's has yet to be answered.
    pub fn owes_responses(&self) -> bool {
        !self.responder.is_empty()
    }

    /// Whether one of the requests has ended the stream.
    pub fn has_failed_request(&self) -> bool {
        self.requester.has_failure()
    }

    /// Notes that the transport has taken the stream up to `position`, and completes what that
    /// finishes.
    #[inline]
    pub fn transmitted(&mut self, position: u64, host: &mut impl Host<Tag = T>) {
        self.transmitted = position;
        self.requester.retire(position, host);
    }

    /// Ends the sending direction: hands back every request, and answers none of the peer's.
    pub fn flush(&mut self, host: &mut impl Host<Tag = T>) {
        (self.sending, self.paused) = (None, None);
        self.responder.forget_requests();
        self.requester.flush(host);
    }

    /// Ends the receiving direction: forgets what is held or unfinished.
    pub fn forget_input(&mut self) {
        self.responder = Responder::new();
        self.inbound = Inbound::default();
    }
}
