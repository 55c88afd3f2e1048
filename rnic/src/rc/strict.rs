//! The rules of iWARP that only some adapters enforce, and the races that only some lose.
//!
//! A rule refuses what breaks it, and logs how to mend the program. A race is provoked by a wait
//! that is long for a program, and that a correct one does not notice.

use std::time::{Duration, Instant};

use iwarp_cm::{Agreement, Role};
use iwarp_rdmap::{Operation, Request};

use crate::{
    fault::names::Status,
    memory::rights::Access,
    queue::{
        sq::{Local, Wqe},
        wc::Kind,
    },
};

/// How long a server keeps its Reply, so that a request which does not wait for the connection
/// comes too early.
const REPLY_HOLD: Duration = Duration::from_millis(10);
/// How long ESTABLISHED is withheld. A server's comes last, so that its client sends before it.
const CLIENT_WITHHOLDS: Duration = Duration::from_millis(10);
const SERVER_WITHHOLDS: Duration = Duration::from_millis(100);
/// How long a signaled Write that nothing follows stays here after its completion.
const WRITE_HOLD: Duration = Duration::from_millis(10);
/// How many of a connection's do. A program that waits for each would otherwise crawl.
const HELD_WRITES: u32 = 64;

pub(super) const EARLY_SEND: &str = "strict: a request was posted before the connection was up; \
    wait for RDMA_CM_EVENT_ESTABLISHED, or for a message of the peer's";
pub(super) const UNSIGNALED: &str = "strict: the send queue is full, because an unsignaled request \
    keeps its slot until a later completion has been polled; signal at least one request in each \
    queue's worth";
pub(super) const RESTART: &str = "strict: a peer that has left is not listening again yet, and an \
    adapter tries only once; when a connection is rejected, pause and connect anew";
const READ_SINK: &str = "strict: on iWARP the peer writes a Read's data into its buffer; register \
    that buffer with IBV_ACCESS_REMOTE_WRITE";

/// What one connection holds back.
#[derive(Debug, Default)]
pub(crate) struct Strict {
    /// The ESTABLISHED that the program has not been told of, and when it will be.
    withheld: Option<(Agreement, Instant)>,
    held_writes: u32,
    holds_output_until: Option<Instant>,
    pub(super) is_client: bool,
    /// Whether it dials a peer with which an earlier connection has ended.
    pub(super) redials: bool,
}

impl Strict {
    pub(crate) fn hold_reply(&mut self, now: Instant) {
        self.holds_output_until = Some(now + REPLY_HOLD);
    }

    pub(super) fn withhold(&mut self, agreement: &Agreement, now: Instant) {
        self.is_client = agreement.role == Role::Initiator;
        let wait = if self.is_client { CLIENT_WITHHOLDS } else { SERVER_WITHHOLDS };
        self.withheld = Some((agreement.clone(), now + wait));
    }

    pub(super) fn withheld_until(&self) -> Option<Instant> {
        self.withheld.as_ref().map(|(_, time)| *time)
    }

    pub(super) fn release(&mut self) -> Option<Agreement> {
        self.withheld.take().map(|(agreement, _)| agreement)
    }

    /// Anything but another Write lets the held ones go, since it may be what confirms them.
    pub(super) fn posted<T>(&mut self, request: &Request<Wqe<T>>, now: Instant) {
        if !matches!(request.operation, Operation::Write(_)) {
            self.holds_output_until = None;
        } else if request.tag.signaled
            && self.holds_output_until(now).is_none()
            && self.held_writes < HELD_WRITES
        {
            self.held_writes += 1;
            self.holds_output_until = Some(now + WRITE_HOLD);
        }
    }

    pub(super) fn holds_output_until(&self, now: Instant) -> Option<Instant> {
        self.holds_output_until.filter(|time| *time > now)
    }
}

/// Makes a Read fail in its turn if the peer may not write its buffer (RFC 5040 §5.2).
pub(super) fn check_read_sink<T>(request: &mut Request<Wqe<T>>) {
    if let (Operation::Read(_), Local::List(list)) = (request.operation, &request.tag.local)
        && (list.ranges(0, request.len as usize))
            .any(|(mapping, ..)| !mapping.access.contains(Access::REMOTE_WRITE))
    {
        request.tag.local = Local::Doomed(Kind::Read, Status::LocProt, READ_SINK);
        (request.operation, request.fence) = (Operation::Local, true);
    }
}
