//! The record of a queue pair's requests, from their checks to their completions.

use std::{collections::VecDeque, io};

use iwarp_rnic::{self as rnic, Action, Capacity, CqProducer, Operation, Payload, Sge, Status};
use iwarp_sys::*;

use crate::{
    Access, Buffers, Cause, Error, Kind, Pool, PostError, ProtectionDomain, Region, Result, Slice,
    backend::Parts,
    completion::Ticket,
    memory::{Sges, Use},
    rdma_core::ffi::{CmId, SendRequest},
};

/// A `wr_id` counts a queue's requests, from 0 for sends and from here for receives.
const FIRST_RECEIVE: u64 = 1 << 63;
/// The most memory that is kept for later Reads.
const SPARE_BYTES: usize = 16 << 20;

#[derive(Debug)]
struct Request {
    /// None if the application does not know of it.
    ticket: Option<Ticket>,
    /// None for a receive.
    operation: Option<Operation>,
    sges: Sges,
    len: u32,
    signaled: bool,
    fence: bool,
    /// A copy of inline data, since devices differ in how much they take.
    inline: Buffers,
    /// An iWARP device needs the sink of a Read open to the peer, which a buffer must never be.
    sink: Option<Region>,
    /// What the device has reported. siw reports a Write ahead of the Read before it.
    reported: Option<Status>,
}

impl Request {
    fn new(ticket: Option<Ticket>, operation: Option<Operation>) -> Self {
        let (sges, inline, reported) = (Sges::new(), Buffers::default(), None);
        Self {
            ticket,
            operation,
            sges,
            len: 0,
            signaled: true,
            fence: false,
            inline,
            sink: None,
            reported,
        }
    }
}

#[derive(Debug)]
struct Queue {
    requests: VecDeque<Request>,
    /// The `wr_id` of the first.
    first_id: u64,
    /// How many of the first are with the device.
    submitted: usize,
    hidden: usize,
    depth: usize,
    cq: CqProducer<Ticket>,
}

impl Queue {
    fn new(first_id: u64, depth: u32, cq: CqProducer<Ticket>) -> Self {
        Self {
            requests: VecDeque::new(),
            submitted: 0,
            first_id,
            hidden: 0,
            depth: depth as usize,
            cq,
        }
    }

    fn check_room(&mut self) -> Result<()> {
        let used = self.requests.len() - self.hidden + self.cq.unpolled();
        if used < self.depth { Ok(()) } else { Err(Error::QueueFull) }
    }

    /// Puts a hidden request before all that the device has yet to see.
    fn hide(&mut self, operation: Option<Operation>) {
        self.requests.insert(self.submitted, Request::new(None, operation));
        self.hidden += 1;
    }

    /// Takes the first request, if it has succeeded. One that failed keeps its memory until the
    /// flush, since the device may not be done with it.
    fn retire(&mut self) -> Option<Request> {
        let first = self.requests.pop_front_if(|first| first.reported == Some(Status::Success))?;
        (self.first_id, self.submitted) = (self.first_id + 1, self.submitted - 1);
        Some(first)
    }

    fn submit(&mut self, post: impl Fn(u64, &Request) -> io::Result<()>) -> io::Result<()> {
        for request in self.requests.range(self.submitted..) {
            // The device's own fence would not wait for the copy out of a Read's sink.
            if request.fence && self.requests.range(..self.submitted).any(|it| it.sink.is_some()) {
                break;
            }
            post(self.first_id + self.submitted as u64, request)?;
            self.submitted += 1;
        }
        Ok(())
    }
}

/// What a completion from the device means for the connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Sent,
    /// Something has arrived from the peer.
    Heard,
    Failed(Status),
}

#[derive(Debug)]
pub(super) struct Requests {
    sends: Queue,
    receives: Queue,
    pub(super) capacity: Capacity,
    number: u32,
    domain: ProtectionDomain,
    inline: Pool,
    /// siw refuses a receive without a list, so an empty one names this.
    nothing: Slice,
    spare_sinks: Vec<Region>,
    pub(super) overflowed: bool,
}

impl Requests {
    pub(super) fn new(parts: &Parts<'_>) -> Result<Self> {
        let (mut capacity, can) = (parts.capacity, parts.domain.device().capabilities());
        // The default has to serve on every device, and erdma takes only one.
        if capacity.send_sges == crate::Capacity::default().sges {
            capacity.send_sges = capacity.send_sges.min(can.max_sges);
            capacity.receive_sges = capacity.send_sges;
        }
        for (what, asked, limit) in [
            ("the depth of the send queue", capacity.sends, can.max_queue_depth),
            ("the depth of the receive queue", capacity.receives, can.max_queue_depth),
            ("the number of scatter/gather entries", capacity.send_sges, can.max_sges),
            ("the length of inline data", capacity.inline, can.max_inline),
        ] {
            Error::check_limit(what, asked.into(), limit.into())?;
        }
        Ok(Self {
            sends: Queue::new(0, capacity.sends, CqProducer::new(parts.sends.queue.clone())),
            receives: Queue::new(
                FIRST_RECEIVE,
                capacity.receives,
                CqProducer::new(parts.receives.queue.clone()),
            ),
            capacity,
            number: parts.number,
            domain: parts.domain.clone(),
            inline: parts.domain.pool(capacity.sends as usize, capacity.inline as usize)?,
            nothing: parts.domain.buffer(0)?.freeze(),
            spare_sinks: Vec::new(),
            overflowed: false,
        })
    }

    pub(super) fn add_send(
        &mut self,
        work: rnic::WorkRequest<'_, Ticket>,
    ) -> Result<(), PostError> {
        let rnic::WorkRequest { action, signaled, fence, wr_id: tag } = work;
        match self.sends.check_room().and_then(|()| self.prepare(action)) {
            Ok(request) => {
                self.sends.requests.push_back(Request {
                    ticket: Some(tag),
                    signaled,
                    fence,
                    ..request
                });
                Ok(())
            }
            Err(error) => Err(PostError { error, buffers: tag.buffers }),
        }
    }

    fn prepare(&mut self, action: Action<'_>) -> Result<Request> {
        let (operation, payload) = match action {
            Action::Transfer(Operation::Immediate { .. }, _) => {
                return Err(Error::Unsupported("Immediate Data"));
            }
            Action::Transfer(Operation::SendImmediate { .. }, _) => {
                return Err(Error::Unsupported("Send with Immediate"));
            }
            Action::Transfer(Operation::Atomic(..), _) => {
                return Err(Error::Unsupported("atomics"));
            }
            Action::Transfer(operation, payload) => (operation, payload),
            _ => return Err(Error::Unsupported("memory windows or the invalidation of keys")),
        };
        let mut request = Request::new(None, Some(operation));
        match payload {
            Payload::Registered(sges) => self.list(sges, &mut request)?,
            Payload::Inline(slices) => {
                let bytes = slices.first().map_or(&[][..], |slice| slice);
                Error::check_limit(
                    "the length of inline data",
                    bytes.len() as u64,
                    self.capacity.inline.into(),
                )?;
                let mut copy = self.inline.take().ok_or(Error::QueueFull)?;
                copy.set(bytes)?;
                request.inline = copy.into();
                let mut sges = Sges::new();
                request.inline.describe(&self.domain, Use::Source, &mut sges)?;
                self.list(&sges, &mut request)?;
            }
        }
        if let Operation::Read(_) = operation {
            let sink = self.sink(request.len as usize)?;
            request.sges = Sges::from_iter([Sge { len: request.len, ..sink.slice(..)?.origin() }]);
            request.sink = Some(sink);
        }
        Ok(request)
    }

    fn list(&self, sges: &[Sge], request: &mut Request) -> Result<()> {
        let (count, len) = (sges.len() as u64, sges.iter().map(|sge| u64::from(sge.len)).sum());
        let longest = self.domain.device().capabilities().max_message;
        Error::check_limit(
            "the number of scatter/gather entries",
            count,
            self.capacity.send_sges.into(),
        )?;
        Error::check_limit("the length of the message", len, longest.into())?;
        // Some devices read an entry of no bytes as one of 2 GiB.
        request.sges = sges.iter().copied().filter(|sge| sge.len > 0).collect();
        request.len = len as u32;
        Ok(())
    }

    fn sink(&mut self, len: usize) -> Result<Region> {
        match self.spare_sinks.iter().position(|spare| spare.len() >= len) {
            Some(at) => Ok(self.spare_sinks.swap_remove(at)),
            None => self.domain.region(len.max(1), Access::REMOTE_WRITE),
        }
    }

    pub(super) fn add_receive(&mut self, sges: &[Sge], ticket: Ticket) -> Result<(), PostError> {
        let mut request = Request::new(None, None);
        if let Err(error) = self.receives.check_room().and_then(|()| self.list(sges, &mut request))
        {
            return Err(PostError { error, buffers: ticket.buffers });
        }
        self.receives.requests.push_back(Request { ticket: Some(ticket), ..request });
        Ok(())
    }

    pub(super) fn hide_send(&mut self, operation: Operation) {
        self.sends.hide(Some(operation));
    }

    pub(super) fn hide_receive(&mut self) {
        self.receives.hide(None);
    }

    pub(super) fn take_notices(&mut self) -> [Option<rnic::Notices<Ticket>>; 2] {
        [self.sends.cq.take_notices(), self.receives.cq.take_notices()]
    }

    pub(super) fn finished_sends(&self) -> u64 {
        self.sends.first_id
    }

    pub(super) fn has_sends(&self) -> bool {
        !self.sends.requests.is_empty()
    }

    #[allow(unsafe_code)]
    pub(super) fn submit_sends(&mut self, id: &CmId) -> io::Result<()> {
        self.sends.submit(|wr_id, Request { operation, sges, .. }| {
            let operation = operation.ok_or(io::ErrorKind::InvalidInput)?;
            // SAFETY: the request owns its memory. It leaves the queue when the device reports its
            // success, or else after the connection has dropped `id`.
            unsafe { id.post_send(SendRequest { id: wr_id, operation, sges }) }
        })
    }

    #[allow(unsafe_code)]
    pub(super) fn submit_receives(&mut self, id: &CmId) -> io::Result<()> {
        let nothing = [self.nothing.origin()];
        self.receives.submit(|wr_id, Request { sges, .. }| {
            // SAFETY: as for a send.
            unsafe { id.post_receive(wr_id, if sges.is_empty() { &nothing } else { sges }) }
        })
    }

    /// The queue pair that had them, and completed none, is gone.
    pub(super) fn take_back_receives(&mut self) {
        self.receives.submitted = 0;
    }

    /// Whether the device has reported on all that it was given.
    pub(super) fn is_drained(&self) -> bool {
        let is_reported =
            |it: &Queue| it.requests.range(..it.submitted).all(|it| it.reported.is_some());
        is_reported(&self.sends) && is_reported(&self.receives)
    }

    /// Notes a report of the device's, and completes the requests whose turn has come.
    pub(super) fn count_off(&mut self, done: &ibv_wc) -> Progress {
        let queue = if done.wr_id < FIRST_RECEIVE { &mut self.sends } else { &mut self.receives };
        let index = done.wr_id.wrapping_sub(queue.first_id);
        if index >= queue.submitted as u64 {
            return Progress::Failed(Status::LocalFailure);
        }
        let (request, status) = (&mut queue.requests[index as usize], status(done.status));
        request.reported = Some(status);
        let progress = match request.operation {
            _ if status != Status::Success => Progress::Failed(status),
            None => {
                request.len = done.byte_len;
                Progress::Heard
            }
            Some(Operation::Read(_)) => Progress::Heard,
            Some(_) => Progress::Sent,
        };
        while let Some(mut request) = self.sends.retire().or_else(|| self.receives.retire()) {
            if let (Some(sink), Some(ticket)) = (request.sink.take(), &mut request.ticket) {
                ticket
                    .buffers
                    .fill_from(&sink, ticket.offset..ticket.offset + request.len as usize);
                let kept: usize = self.spare_sinks.iter().map(Region::len).sum();
                self.spare_sinks.extend((kept + sink.len() <= SPARE_BYTES).then_some(sink));
            }
            self.finish(request, Status::Success);
        }
        progress
    }

    /// Fails every request. The device must be done with them.
    pub(super) fn flush(&mut self) {
        (self.sends.submitted, self.receives.submitted) = (0, 0);
        while let Some(request) =
            self.sends.requests.pop_front().or_else(|| self.receives.requests.pop_front())
        {
            let failure = request.reported.filter(|status| *status != Status::Success);
            self.finish(request, failure.unwrap_or(Status::Flushed));
        }
    }

    /// Drops every request. The device must be done with them.
    pub(super) fn discard(&mut self) {
        self.sends.requests.clear();
        self.receives.requests.clear();
    }

    fn finish(&mut self, request: Request, status: Status) {
        let (queue, kind) = match request.operation {
            None => (&mut self.receives, Kind::Receive),
            Some(Operation::Write(_)) => (&mut self.sends, Kind::Write),
            Some(Operation::Read(_)) => (&mut self.sends, Kind::Read),
            Some(_) => (&mut self.sends, Kind::Send),
        };
        let Some(ticket) = request.ticket else { return queue.hidden -= 1 };
        if request.signaled || status != Status::Success {
            let mut completion = rnic::WorkCompletion::new(ticket, kind, status, self.number);
            completion.len = if status == Status::Success { request.len } else { 0 };
            // Verbs does not say which messages are solicited, so each may be.
            self.overflowed |= !queue.cq.push(completion, kind == Kind::Receive);
        }
    }
}

fn status(status: u32) -> Status {
    match status {
        IBV_WC_SUCCESS => Status::Success,
        IBV_WC_WR_FLUSH_ERR | IBV_WC_RETRY_EXC_ERR => Status::Flushed,
        IBV_WC_LOC_LEN_ERR => Status::TooLong,
        IBV_WC_REM_ACCESS_ERR => Status::Refused(Cause::UNSPECIFIED_PROTECTION),
        IBV_WC_REM_INV_REQ_ERR | IBV_WC_REM_OP_ERR | IBV_WC_RNR_RETRY_EXC_ERR => {
            Status::Refused(Cause::UNSPECIFIED_OPERATION)
        }
        _ => Status::LocalFailure,
    }
}
