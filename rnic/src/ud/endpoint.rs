//! All that lies under a UD QP's lock, and the turns that it is given.

use std::{collections::VecDeque, io, mem, sync::Arc, time::Instant};

use iwarp_rdmap::Request;

use crate::{
    carrier::udp::Udp,
    cm::verbs_qp::QpState,
    context::Context,
    counters::Counts,
    log,
    memory::access::Scope,
    os::clock,
    progress::{
        handover::Handover, policy::LIVENESS_PERIOD, poll_set::Ready, poller::Poller, watch::Watch,
    },
    queue::{
        cq::CqProducer,
        receiver::Receiver,
        sq::{SendQueue, Wqe},
        wc::{Kind, Status, WorkCompletion},
    },
    stats,
    ud::{ah::Destination, backlog::Backlog, flow::Flow},
};

pub(super) struct Endpoint<T> {
    pub(super) context: Arc<Context>,
    pub(super) socket: Arc<Udp>,
    pub(super) watch: Watch,
    /// Those of the two CQs, each once.
    pub(super) pollers: Vec<Arc<Poller>>,
    /// Whether the worker has left it to them.
    pub(super) is_parked: bool,
    /// What they wait for.
    pub(super) interest: Ready,
    pub(super) state: QpState,
    pub(super) qkey: u32,
    pub(super) scope: Scope,
    pub(super) sq: SendQueue,
    pub(super) unsent: VecDeque<(Request<Wqe<T>>, Destination)>,
    pub(super) flow: Flow,
    /// Whether the socket was full when it was last tried.
    pub(super) is_blocked: bool,
    pub(super) receiver: Receiver<T>,
    pub(super) backlog: Backlog,
    pub(super) sends: CqProducer<T>,
    pub(super) receives: CqProducer<T>,
    /// Whether it has entered the error state, and its observer has yet to be told.
    pub(super) has_failed: bool,
    pub(super) figures: stats::DatagramQp,
    /// What the port's counters have of those, and when they get the rest.
    pub(super) counted: Counts,
    pub(super) next_count: Option<Instant>,
}

impl<T> Endpoint<T> {
    /// Receives and sends what it can, and returns whether there was input.
    pub(super) fn turn(&mut self, may_park: bool) -> bool {
        let handovers = self.pollers.iter().map(|poller| poller.handover());
        self.is_parked |=
            may_park && !self.is_parked && Handover::park(self.watch.token(), handovers);
        let has_received = self.receive();
        self.transmit();
        self.update();
        has_received
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        self.watch.clear_deadline();
        if self.next_count.take_if(|due| *due <= now).is_some() {
            self.count();
        }
        self.turn(false);
    }

    /// Tells the pollers and the worker what it waits for.
    pub(super) fn update(&mut self) {
        self.next_count
            .into_iter()
            .chain(self.backlog.expiry())
            .for_each(|it| self.watch.wake_by(it));
        if let Err(error) = self.update_interest() {
            log::warn(None, format_args!("a UD QP has failed: {error}"));
            self.fail();
        }
    }

    fn update_interest(&mut self) -> io::Result<()> {
        let interest = Ready::of(self.backlog.has_room(), self.is_blocked);
        if mem::replace(&mut self.interest, interest) != interest {
            let token = self.watch.token();
            self.pollers.iter().try_for_each(|poller| poller.set_interest(token, interest))?;
        }
        self.watch.set_interest(if self.is_parked { Ready::empty() } else { interest })
    }

    /// Its figures, to be changed.
    #[inline]
    pub(super) fn tally(&mut self) -> &mut stats::DatagramQp {
        self.next_count.get_or_insert_with(|| clock::now() + LIVENESS_PERIOD);
        &mut self.figures
    }

    /// Brings the port's counters up to date.
    pub(super) fn count(&mut self) {
        let stats::DatagramQp { sent, received, dropped, .. } = self.figures.clone();
        let invalid = dropped.malformed + dropped.stray + dropped.too_long;
        let now = Counts { sent, received, invalid, unreceived: dropped.no_receive };
        self.context.counters.add(self.counted.advance_to(now));
    }

    /// Returns whether the CQ had room. If not, the caller has to [fail](Self::fail).
    pub(super) fn complete(&mut self, completion: WorkCompletion<T>) -> bool {
        if completion.kind != Kind::Receive {
            return self.sends.push(completion, false);
        }
        let had_room = self.receives.push(completion, false);
        if self.receiver.is_shared() {
            self.receives.free_slots();
        }
        had_room
    }

    /// Enters the error state, or stays in it, and flushes every request.
    pub(super) fn fail(&mut self) {
        self.has_failed |= mem::replace(&mut self.state, QpState::Error) != QpState::Error;
        let qpn = self.figures.qp;
        while let Some((request, _)) = self.unsent.pop_front() {
            self.complete(WorkCompletion::new(request.tag.wr_id, Kind::Send, Status::Flushed, qpn));
        }
        self.receiver.stop_waiting();
        while let Some(wr_id) = self.receiver.flush_one() {
            self.complete(WorkCompletion::new(wr_id, Kind::Receive, Status::Flushed, qpn));
        }
        (self.backlog, self.is_blocked) = (Backlog::default(), false);
    }

    /// Forgets every request and completion.
    pub(super) fn reset(&mut self) {
        self.unsent.clear();
        self.receiver.stop_waiting();
        while self.receiver.flush_one().is_some() {}
        for producer in [&mut self.sends, &mut self.receives] {
            producer.withdraw();
            producer.free_slots();
        }
        (self.state, self.backlog, self.is_blocked) = (QpState::Reset, Backlog::default(), false);
    }
}
