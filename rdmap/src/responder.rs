//! The peer's Reads and atomics, from their checks until they are answered.

use std::collections::VecDeque;

use crate::{
    Atomic, AtomicRequest, AtomicResponse, Cause, Grant, Host, Offender, ReadRequest, Remote,
};

#[derive(Debug)]
pub(crate) enum Due {
    Read(ReadRequest),
    /// An atomic that waits until earlier Reads have taken their data (RFC 7306 §7).
    Atomic(AtomicRequest),
    Executed(AtomicResponse),
}

#[derive(Debug)]
pub(crate) struct Responder {
    /// In the order of arrival, which is that of the responses (RFC 5040 §5.5, rule 20).
    queue: VecDeque<(Due, Offender)>,
    pub(crate) ird: usize,
    /// Some adapters open a connection with an empty Read that nobody negotiated room for.
    pub(crate) spare_slot: bool,
    /// The stream position after the last Read Response that has been framed.
    reads_end: u64,
    /// How many responses have been wholly framed.
    pub(crate) answered: u64,
}

impl Responder {
    pub(crate) fn new() -> Self {
        Self { queue: VecDeque::new(), ird: 0, spare_slot: false, reads_end: 0, answered: 0 }
    }

    /// Whether the request queue has a buffer for one more request (RFC 5040 §6.1).
    pub(crate) fn has_room(&self) -> bool {
        self.queue.len() < self.ird + usize::from(self.spare_slot)
    }

    pub(crate) fn forget_requests(&mut self) {
        (self.queue, self.reads_end) = (VecDeque::new(), 0);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.queue.len()
    }

    pub(crate) fn read(
        &mut self,
        request: ReadRequest,
        segment: Offender,
        host: &mut impl Host,
    ) -> Result<(), Cause> {
        // RFC 5040 §5.2.1: the source of an empty Read is not checked.
        if request.len > 0 {
            check(request.source, request.len, host, |grant| grant.readable)?;
            request.sink.offset.checked_add(request.len.into()).ok_or(Cause::OFFSET_WRAP)?;
        }
        self.queue.push_back((Due::Read(request), segment));
        Ok(())
    }

    pub(crate) fn atomic(
        &mut self,
        request: AtomicRequest,
        segment: Offender,
        transmitted: u64,
        host: &mut impl Host,
    ) -> Result<(), Cause> {
        // RFC 7306 §8.2.
        if !request.at.offset.is_multiple_of(Atomic::WIDTH.into()) {
            return Err(Cause::STREAM_CATASTROPHE);
        }
        check(request.at, Atomic::WIDTH, host, |grant| grant.atomic)?;
        let in_turn = self.reads_end <= transmitted
            && self.queue.back().is_none_or(|(due, _)| matches!(due, Due::Executed(_)));
        let due =
            if in_turn { Due::Executed(execute(&request, host)?) } else { Due::Atomic(request) };
        self.queue.push_back((due, segment));
        Ok(())
    }

    /// The response to send next, unless it has to wait.
    #[inline]
    pub(crate) fn front(&self, transmitted: u64) -> Option<&(Due, Offender)> {
        let waits = |due: &Due| matches!(due, Due::Atomic(_)) && self.reads_end > transmitted;
        self.queue.front().filter(|(due, _)| !waits(due))
    }

    /// Notes that the first response is wholly framed, up to stream position `end`.
    pub(crate) fn answered(&mut self, end: u64) {
        if let Some((Due::Read(_), _)) = self.queue.pop_front() {
            self.reads_end = end;
        }
        self.spare_slot = false;
        self.answered += 1;
    }
}

pub(crate) fn execute(
    request: &AtomicRequest,
    host: &mut impl Host,
) -> Result<AtomicResponse, Cause> {
    let original = host.atomic(request.at, &request.operation).map_err(|_| Cause::INVALID_STAG)?;
    Ok(AtomicResponse { id: request.id, original })
}

/// RFC 5040 §7.2.
fn check(
    at: Remote,
    len: u32,
    host: &mut impl Host,
    allows: impl FnOnce(&Grant) -> bool,
) -> Result<(), Cause> {
    let grant = host.lookup(at.stag).ok_or(Cause::INVALID_STAG)?;
    if grant.buffer.associated && !allows(&grant) {
        return Err(Cause::ACCESS_RIGHTS);
    }
    grant.buffer.range(at.offset, len).map(drop).map_err(Cause::protection)
}
