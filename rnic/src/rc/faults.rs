//! The ordered faults that concern one connection: when each is due, and what it does.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    carrier::fault::Conditions,
    fault::{
        names::{Kind, Named, Op, Status},
        spec::After,
    },
    injector::{order::Order, table::Injector},
    log,
    os::clock,
    units::{exact_size, exact_time},
};

/// A read is cut short at a fault's `after`, but not below this.
const MIN_READ: u64 = 4096;

#[derive(Debug)]
pub(super) struct Faults {
    peer: Option<SocketAddr>,
    dead_peer: Duration,
    armed: Vec<Armed>,
    /// Whether the list of orders has to be read again.
    pub(super) is_stale: bool,
    /// The payload that the connection had carried at the last look.
    carried: u64,
    /// Whether a fault has become due in the middle of a batch, which then has to end.
    pub(super) ends_batch: bool,
    stalled_since: Option<Instant>,
}

#[derive(Debug)]
struct Armed {
    order: Arc<Order>,
    /// The time and the payload from which its `after` counts.
    since: (Instant, u64),
    step: Step,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Step {
    Waiting,
    /// It acts on the link, and has done so since then.
    Acting(Instant),
    /// It has nothing more to do with this connection.
    Done,
}

/// What the faults ask of a connection at present.
#[derive(Debug, Default)]
pub(super) struct Verdict {
    pub(super) conditions: Conditions,
    /// The error number with which it is to be reset.
    pub(super) reset: Option<i32>,
    /// When to ask again, if nothing else happens.
    pub(super) deadline: Option<Instant>,
}

impl Verdict {
    fn read_at_most(&mut self, bytes: u64) {
        let bytes = usize::try_from(bytes.max(MIN_READ)).unwrap_or(usize::MAX);
        self.conditions.max_read = Some(self.conditions.max_read.map_or(bytes, |it| it.min(bytes)));
    }

    pub(super) fn ask_again_by(&mut self, time: Instant) {
        self.deadline = Some(self.deadline.map_or(time, |deadline| deadline.min(time)));
    }
}

impl Armed {
    fn acts_on_link(&self) -> bool {
        matches!(self.order.fault.kind, Kind::Reset | Kind::Stall | Kind::Delay | Kind::Rate)
    }

    fn is_due(&self, carried: u64, now: Instant) -> bool {
        let (since, before) = self.since;
        self.step == Step::Waiting && self.order.is_due_from(since, carried - before, now)
    }

    fn is_occasion(&self, kind: Kind, carried: u64) -> bool {
        self.order.fault.kind == kind && self.is_due(carried, clock::now())
    }

    /// What a fault of the link does, in words.
    fn effect(&self) -> String {
        let fault = &self.order.fault;
        match (fault.by, fault.to) {
            (Some(by), _) => format!("the connection is delayed by {} each way", exact_time(by)),
            (_, Some(to)) => format!("the connection is slowed to {}/s each way", exact_size(to)),
            _ if fault.kind == Kind::Reset => "the connection is reset".into(),
            _ => "the connection stalls".into(),
        }
    }

    /// Fires a fault of the link if it is due, and adds what it then asks for.
    fn advance(&mut self, peer: Option<SocketAddr>, carried: u64, now: Instant, to: &mut Verdict) {
        if self.is_due(carried, now) {
            self.order.fire(peer, self.effect());
            self.step = Step::Acting(now);
        }
        let fault = &self.order.fault;
        match (self.step, fault.after, fault.lasts) {
            (Step::Waiting, Some(After::Time(time)), _) => to.ask_again_by(self.since.0 + time),
            (Step::Waiting, Some(After::Bytes(bytes)), _) => {
                to.read_at_most(bytes - (carried - self.since.1));
            }
            (Step::Acting(start), _, Some(time)) if now >= start + time => self.step = Step::Done,
            (Step::Acting(start), _, lasts) => {
                let conditions = &mut to.conditions;
                conditions.is_stalled |= fault.kind == Kind::Stall;
                conditions.delay += fault.by.unwrap_or_default();
                conditions.rate = conditions.rate.into_iter().chain(fault.to).min();
                to.reset = to.reset.or((fault.kind == Kind::Reset).then_some(libc::ECONNRESET));
                lasts.inspect(|time| to.ask_again_by(start + *time));
            }
            _ => {}
        }
    }
}

impl Faults {
    pub(super) fn new(peer: Option<SocketAddr>, dead_peer: Duration) -> Self {
        let (armed, carried, ends_batch, stalled_since) = Default::default();
        Self { peer, dead_peer, armed, is_stale: true, carried, ends_batch, stalled_since }
    }

    /// Takes on the orders that are new, and drops those that have been cleared. The connection
    /// has to be up.
    pub(super) fn refresh(&mut self, injector: &Injector, carried: u64, has_crc: bool) {
        let (orders, now) = (injector.orders(), clock::now());
        (self.is_stale, self.carried) = (false, carried);
        self.armed.retain(|armed| orders.iter().any(|order| Arc::ptr_eq(order, &armed.order)));
        // Orders are only ever added at the end.
        for order in orders.into_iter().skip(self.armed.len()) {
            let mut armed = Armed { order, since: (now, carried), step: Step::Waiting };
            if !armed.order.concerns(self.peer) || armed.acts_on_link() && !armed.order.picks_next()
            {
                armed.step = Step::Done;
            } else if armed.order.fault.kind == Kind::Corrupt && !has_crc {
                log::warn(
                    self.peer,
                    "no frame is damaged, since none would be noticed; set --crc on",
                );
                armed.step = Step::Done;
            }
            self.armed.push(armed);
        }
    }

    pub(super) fn verdict(&mut self, injector: &Injector, carried: u64, now: Instant) -> Verdict {
        let fresh = carried - std::mem::replace(&mut self.carried, carried);
        let mut verdict = Verdict::default();
        self.ends_batch = false;
        for armed in &mut self.armed {
            if armed.acts_on_link() {
                armed.advance(self.peer, carried, now, &mut verdict);
            } else if !armed.order.is_per_connection() && armed.order.add_carried(fresh) {
                injector.became_due();
            } else if let Some(left) = armed.order.bytes_left() {
                verdict.read_at_most(left);
            }
        }
        // After a fatal error nothing moves until the worker has told the program.
        verdict.conditions.is_stalled |= injector.is_port_down() || injector.has_failed();
        // Our kernel goes on answering the peer's, so no probe would find the silence.
        self.stalled_since =
            verdict.conditions.is_stalled.then(|| self.stalled_since.unwrap_or(now));
        match self.stalled_since.and_then(|since| since.checked_add(self.dead_peer)) {
            Some(dead) if dead <= now => verdict.reset = verdict.reset.or(Some(libc::ETIMEDOUT)),
            Some(dead) => verdict.ask_again_by(dead),
            None => {}
        }
        verdict
    }

    pub(super) fn stalled_since(&self) -> Option<Instant> {
        self.stalled_since
    }

    /// Notes an FPDU, and returns whether it is to be damaged.
    #[cold]
    pub(super) fn framed(&mut self, starts_message: bool, carried: u64) -> bool {
        let now = clock::now();
        self.ends_batch |= self.armed.iter().any(|armed| match armed.order.bytes_left() {
            Some(left) => carried - self.carried >= left,
            None => armed.acts_on_link() && armed.is_due(carried, now),
        });
        // A fault that takes any occasion need not wait for a long message to end.
        let picked = self.pick(|armed| {
            armed.is_occasion(Kind::Corrupt, carried)
                && (starts_message || !armed.order.is_selective())
        });
        picked.inspect(|order| order.fire(self.peer, "a frame is damaged")).is_some()
    }

    /// The status with which a request or receive that is about to start is to fail, if any.
    #[cold]
    pub(super) fn dooms(&mut self, op: Op, carried: u64) -> Option<Status> {
        let order = self.pick(|armed| {
            armed.is_occasion(Kind::Complete, carried)
                && armed.order.fault.op.map_or(op != Op::Receive, |wanted| wanted == op)
        })?;
        let status = order.fault.status?;
        order.fire(self.peer, format_args!("a {} completes with {}", op.name(), status.name()));
        Some(status)
    }

    /// Counts an occasion for some faults, and returns the first to pick it. That ends the
    /// connection, so from then on no other of its frames or requests counts.
    fn pick(&mut self, is_occasion: impl Fn(&Armed) -> bool) -> Option<Arc<Order>> {
        let picked = self.armed.iter().filter(|it| is_occasion(it) && it.order.picks_next());
        let order = picked.reduce(|first, _| first)?.order.clone();
        let others = self.armed.iter_mut().filter(|armed| !armed.acts_on_link());
        others.for_each(|armed| armed.step = Step::Done);
        Some(order)
    }
}
