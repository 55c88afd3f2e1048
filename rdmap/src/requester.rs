//! The send queue: when a request may start, and when it is complete (RFC 5040 §5.5).

use std::collections::VecDeque;

use iwarp_ddp::{Header, Msn};

use crate::{Cause, Host, Operation, Outcome, Request, Terminate, opcode::REQUEST_QUEUE};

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
}

impl<T> Requester<T> {
    pub(crate) fn new() -> Self {
        Self {
            entries: VecDeque::new(),
            retired: 0,
            issued: 0,
            outstanding: VecDeque::new(),
            ord: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn push(&mut self, request: Request<T>) {
        let unanswered = request.operation.has_response();
        self.entries.push_back(Entry { request, end: 0, unanswered, failure: None });
    }

    pub(crate) fn request(&self, ticket: Ticket) -> &Request<T> {
        &self.entries[self.index(ticket)].request
    }

    pub(crate) fn request_mut(&mut self, ticket: Ticket) -> &mut Request<T> {
        let index = self.index(ticket);
        &mut self.entries[index].request
    }

    fn index(&self, ticket: Ticket) -> usize {
        (ticket.0 - self.retired) as usize
    }

    /// The next request, unless it has to wait; then so do all behind it.
    pub(crate) fn startable(&self) -> Option<Ticket> {
        let request = &self.entries.get(self.issued)?.request;
        let waits = match request.operation {
            // A local operation may revoke a key that earlier requests still use.
            Operation::Local if request.fence => self.issued > 0,
            _ if request.fence => !self.outstanding.is_empty(),
            // RFC 5040 §6.1: surplus Reads wait. With an ORD of zero they start, and fail.
            operation => operation.has_response() && self.outstanding.len() >= self.ord.max(1),
        };
        (!waits).then_some(Ticket(self.retired + self.issued as u64))
    }

    /// Notes that the request being sent ends at stream position `end`.
    pub(crate) fn issued(&mut self, end: u64) {
        self.entries[self.issued].end = end;
        self.issued += 1;
    }

    pub(crate) fn expect(&mut self, response: Outstanding) {
        self.outstanding.push_back(response);
    }

    /// The request that the next response of its kind answers (RFC 5040 §5.5, rule 20).
    pub(crate) fn oldest(&mut self, is_read: bool) -> Option<&mut Outstanding> {
        self.outstanding.iter_mut().find(|request| request.is_read == is_read)
    }

    pub(crate) fn unanswered(&self) -> usize {
        self.outstanding.iter().filter(|request| request.ticket.is_some()).count()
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
        while self.issued > 0
            && let Some(entry) =
                self.entries.pop_front_if(|entry| !entry.unanswered && entry.end <= transmitted)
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

    /// Finds the Read or atomic that the peer's Terminate refuses, if it refuses one.
    pub(crate) fn blame(&mut self, terminate: &Terminate) {
        let refused = match terminate.offending_header() {
            Some(Header::Untagged(header)) if header.queue == REQUEST_QUEUE => {
                self.outstanding.iter().find(|request| request.msn == header.msn)
            }
            Some(Header::Tagged(header)) => self.outstanding.front().filter(|oldest| {
                let operation = oldest.ticket.map(|ticket| self.request(ticket).operation);
                matches!(operation, Some(Operation::ConfirmedWrite(to)) if to.stag == header.stag)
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
