//! The send queue: when a request may start, and when it is complete (RFC 5040 §5.5).

use std::{collections::VecDeque, mem};

use iwarp_ddp::{Header, Msn};

use crate::{
    Cause, Host, Opcode, Operation, Outcome, Request, Terminate, WINDOW, opcode::REQUEST_QUEUE,
};

/// A request's number in the order of posting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ticket(u64);

impl Ticket {
    /// The identifier of an Atomic Request.
    pub(crate) fn atomic_id(self) -> u32 {
        self.0 as u32
    }
}

#[derive(Debug)]
struct Entry<T> {
    request: Request<T>,
    /// The stream position after its last byte, once it is issued.
    end: u64,
    /// The same, counting the segments of requests only.
    framed: u64,
    unanswered: bool,
    failure: Option<Outcome>,
}

/// A Read or atomic that awaits its response.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outstanding {
    /// `None` for the empty Read that opens a connection.
    pub(crate) ticket: Option<Ticket>,
    pub(crate) is_read: bool,
    pub(crate) msn: Msn,
    pub(crate) len: u32,
    /// How much of a Read's response has arrived.
    pub(crate) arrived: u32,
}

#[derive(Debug)]
pub(crate) struct Requester<T> {
    entries: VecDeque<Entry<T>>,
    /// The ticket of the first entry.
    retired: u64,
    /// How many entries, from the first, are wholly framed.
    issued: usize,
    outstanding: VecDeque<Outstanding>,
    pub(crate) ord: usize,
    /// The bytes of all requests' segments, and how many of them the peer has accepted, if it says.
    framed: u64,
    accepted: Option<u64>,
}

impl<T> Requester<T> {
    pub(crate) fn new() -> Self {
        Self {
            entries: VecDeque::new(),
            retired: 0,
            issued: 0,
            outstanding: VecDeque::new(),
            ord: 0,
            framed: 0,
            accepted: None,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(crate) fn push(&mut self, mut request: Request<T>) {
        if let (Operation::ConfirmedWrite(to), Some(_)) = (request.operation, self.accepted) {
            request.operation = Operation::Write(to);
        }
        self.entries.push_back(Entry {
            request,
            end: 0,
            framed: 0,
            unanswered: false,
            failure: None,
        });
    }

    pub(crate) fn await_acknowledgements(&mut self) {
        self.accepted = Some(0);
        mem::take(&mut self.entries).into_iter().for_each(|entry| self.push(entry.request));
    }

    #[inline]
    pub(crate) fn framed(&mut self, segment_len: usize) {
        self.framed += segment_len as u64;
    }

    /// Takes the peer's acknowledgement, unless that goes back or beyond what has been sent.
    pub(crate) fn accepted(&mut self, position: u64) -> Result<(), Cause> {
        let known = self.accepted.as_mut().filter(|it| (**it..=self.framed).contains(&position));
        known.map(|known| *known = position).ok_or(Cause::STREAM_CATASTROPHE)
    }

    #[inline]
    pub(crate) fn is_window_open(&self) -> bool {
        self.accepted.is_none_or(|accepted| self.framed - accepted < WINDOW)
    }

    /// Whether one more Read could be issued.
    pub(crate) fn has_read_slot(&self) -> bool {
        self.outstanding.len() < self.ord
    }

    pub(crate) fn is_untouched(&self) -> bool {
        let mut issued = self.entries.range(..self.issued);
        self.retired == 0 && issued.all(|entry| entry.request.operation != Operation::Local)
    }

    pub(crate) fn into_requests(self) -> impl Iterator<Item = Request<T>> {
        self.entries.into_iter().map(|entry| entry.request)
    }

    #[inline]
    pub(crate) fn request(&self, ticket: Ticket) -> &Request<T> {
        &self.entries[self.index(ticket)].request
    }

    #[inline]
    pub(crate) fn request_mut(&mut self, ticket: Ticket) -> &mut Request<T> {
        let index = self.index(ticket);
        &mut self.entries[index].request
    }

    fn index(&self, ticket: Ticket) -> usize {
        (ticket.0 - self.retired) as usize
    }

    /// The next request, unless it has to wait; then so do all behind it.
    #[inline]
    pub(crate) fn startable(&self) -> Option<Ticket> {
        let request = &self.entries.get(self.issued)?.request;
        let waits = match request.operation {
            // A local operation may revoke a key that earlier requests still use.
            Operation::Local if request.fence => self.issued > 0,
            _ if request.fence => !self.outstanding.is_empty(),
            // RFC 5040 §6.1: surplus Reads wait. With an ORD of zero they start, and fail.
            operation => operation.has_response() && self.outstanding.len() >= self.ord.max(1),
        };
        (!waits && self.is_window_open()).then_some(Ticket(self.retired + self.issued as u64))
    }

    /// Whether all requests have been issued, and another may be. Until one has completed, all may
    /// have to be sent again on another stream, and so have to keep their data.
    #[inline]
    pub(crate) fn is_clear(&self) -> bool {
        self.issued == self.entries.len() && self.retired > 0 && self.is_window_open()
    }

    /// Counts a request that is complete without having been queued, if one can be.
    #[inline]
    pub(crate) fn retire_unqueued(&mut self) -> bool {
        let can = self.entries.is_empty() && self.accepted.is_none();
        self.retired += u64::from(can);
        can
    }

    /// Notes that the request being sent ends at stream position `end`.
    #[inline]
    pub(crate) fn issued(&mut self, end: u64) {
        let entry = &mut self.entries[self.issued];
        entry.end = end;
        // A response is acknowledgement enough.
        if !entry.unanswered && entry.request.operation != Operation::Local {
            entry.framed = self.framed;
        }
        self.issued += 1;
    }

    pub(crate) fn expect(&mut self, response: Outstanding) {
        if let Some(index) = response.ticket.map(|ticket| self.index(ticket)) {
            self.entries[index].unanswered = true;
        }
        self.outstanding.push_back(response);
    }

    /// The request that the next response of its kind answers (RFC 5040 §5.5, rule 20).
    pub(crate) fn oldest(&mut self, is_read: bool) -> Option<&mut Outstanding> {
        self.outstanding.iter_mut().find(|request| request.is_read == is_read)
    }

    pub(crate) fn unanswered(&self) -> usize {
        match self.accepted {
            Some(_) => self.issued,
            None => self.outstanding.iter().filter(|request| request.ticket.is_some()).count(),
        }
    }

    pub(crate) fn is_mid_response(&self) -> bool {
        self.outstanding.iter().any(|request| request.arrived > 0)
    }

    pub(crate) fn answered(&mut self, is_read: bool) {
        let position = self.outstanding.iter().position(|request| request.is_read == is_read);
        let answered = position.and_then(|position| self.outstanding.remove(position));
        if let Some(Outstanding { ticket: Some(ticket), .. }) = answered {
            let index = self.index(ticket);
            self.entries[index].unanswered = false;
        }
    }

    /// Completes requests in the order of posting (RFC 5040 §5.5, rule 15).
    #[inline]
    pub(crate) fn retire(&mut self, transmitted: u64, host: &mut impl Host<Tag = T>) {
        let accepted = self.accepted.unwrap_or(u64::MAX);
        while self.issued > 0
            && let Some(entry) = self.entries.pop_front_if(|entry| {
                !entry.unanswered && entry.end <= transmitted && entry.framed <= accepted
            })
        {
            self.issued -= 1;
            self.retired += 1;
            host.completed(entry.request, Outcome::Done);
        }
    }

    pub(crate) fn fail(&mut self, ticket: Ticket, outcome: Outcome) {
        let index = self.index(ticket);
        self.entries[index].failure = Some(outcome);
    }

    pub(crate) fn has_failure(&self) -> bool {
        self.entries.iter().any(|entry| entry.failure.is_some())
    }

    /// Finds the request that the peer's Terminate refuses, if that has not completed.
    pub(crate) fn blame(&mut self, terminate: &Terminate) {
        let offender = terminate.offending_header();
        let opcode = offender.and_then(|header| Opcode::of(&header).ok());
        let is_queued = matches!(opcode, Some(Opcode::ReadRequest | Opcode::AtomicRequest));
        if let Some(accepted) = self.accepted.filter(|_| !is_queued) {
            // The peer has acknowledged all before the offender, which may be only partly sent.
            let refused = (0..self.issued).find(|index| self.entries[*index].framed > accepted);
            if let Some(entry) = self.entries.get_mut(refused.unwrap_or(self.issued))
                && opcode.is_some_and(Opcode::is_request)
            {
                entry.failure = Some(Outcome::Refused(terminate.cause));
            }
            return;
        }
        let operation = |it: &Outstanding| it.ticket.map(|ticket| self.request(ticket).operation);
        let is_extension = |it: &&_| matches!(operation(it), Some(Operation::SendImmediate { .. }));
        let mut meant = terminate.clone();
        meant.rule_out_setup();
        if meant.cause == Cause::UNEXPECTED_OPCODE
            && opcode.is_none_or(Opcode::is_send_immediate)
            && let Some(ticket) =
                self.outstanding.iter().find(is_extension).and_then(|it| it.ticket)
        {
            return self.fail(ticket, Outcome::Refused(meant.cause));
        }
        let refused = match offender {
            Some(Header::Untagged(header)) if header.queue == REQUEST_QUEUE => {
                self.outstanding.iter().find(|request| request.msn == header.msn)
            }
            Some(Header::Tagged(header)) => self.outstanding.front().filter(|oldest| {
                matches!(operation(oldest), Some(Operation::ConfirmedWrite(to)) if to.stag == header.stag)
            }),
            None if terminate.read.is_some() => self.outstanding.iter().find(|it| it.is_read),
            None if terminate.cause == Cause::UNEXPECTED_OPCODE => {
                self.outstanding.iter().find(|request| !request.is_read)
            }
            _ => None,
        };
        if let Some(ticket) = refused.and_then(|request| request.ticket) {
            self.fail(ticket, Outcome::Refused(terminate.cause));
        }
    }

    pub(crate) fn flush(&mut self, host: &mut impl Host<Tag = T>) {
        self.retired += self.entries.len() as u64;
        self.issued = 0;
        self.outstanding.clear();
        for entry in self.entries.drain(..) {
            host.completed(entry.request, entry.failure.unwrap_or(Outcome::Flushed));
        }
    }
}
