//! A UD QP's handle, and its lock.

use std::{
    fmt, mem,
    sync::{Arc, Weak},
    time::Instant,
};

use iwarp_rdmap::Request;

use crate::{
    carrier::udp::Udp,
    cm::{qpn, verbs_qp::QpState},
    context::Context,
    error::{Error, Refused},
    gid::GidTable,
    lock_order,
    memory::{access::Scope, list::Sge},
    progress::{
        members::{Member, Turn},
        poll_set::{Ready, Token},
        watch::Watch,
        worker::{Handler, Next},
    },
    qp::QpOptions,
    queue::{cq::CqProducer, receiver::Receiver, sq::Wqe, srq::Waiter, wr::WorkRequest},
    registry::{DeviceEvent, Entry, Object},
    stats::{self, Stats},
    sync::{Mutex, MutexGuard},
    ud::{ah::Destination, endpoint::Endpoint},
};

/// A QP for unreliable datagrams. Its `wr_id`s are plain values, so none has to be dropped with care.
pub struct UdQp<T: Copy + Send + 'static> {
    shared: Arc<Shared<T>>,
    qpn: u32,
    _entry: Entry,
}

struct Shared<T> {
    endpoint: Mutex<lock_order::Qp, Endpoint<T>>,
    observer: Box<dyn Fn() + Send + Sync>,
}

/// Datagrams that are posted together.
pub struct Datagrams<'a, T> {
    endpoint: &'a mut Endpoint<T>,
    staged: Vec<(Request<Wqe<T>>, Destination)>,
}

impl<T> Datagrams<'_, T> {
    /// Checks a work request, and adds it.
    pub fn push(&mut self, wr: WorkRequest<'_, T>, to: Destination) -> Result<(), Refused<T>> {
        self.endpoint.prepare(wr, self.staged.len()).map(|it| self.staged.push((it, to)))
    }

    /// Takes back all that have been added.
    pub fn clear(&mut self) {
        self.staged.clear();
    }
}

impl<T: Copy + Send + 'static> UdQp<T> {
    pub(crate) fn new(
        context: &Arc<Context>,
        options: QpOptions<T>,
        gids: &GidTable,
        observer: Box<dyn Fn() + Send + Sync>,
    ) -> Result<Self, Error> {
        let (sq, rq) = options.queues()?;
        let QpOptions { pd, send_cq, recv_cq, srq, .. } = options;
        let only = gids.only.map(|address| gids.route(0, address.into())).transpose()?;
        let socket = Arc::new(Udp::bind(only.map(|route| route.source))?);
        let (qpn, worker) =
            (qpn::of_datagram_port(socket.address.port()), recv_cq.poller().worker()?);
        context.counters.prepare()?;
        let mut pollers = vec![send_cq.poller().clone(), recv_cq.poller().clone()];
        pollers.dedup_by(|one, other| Arc::ptr_eq(one, other));
        let shared = Arc::new_cyclic(|itself: &Weak<Shared<T>>| {
            let endpoint = Endpoint {
                context: context.clone(),
                watch: Watch::new(worker, itself.clone(), Some(socket.clone())),
                socket,
                pollers,
                is_parked: false,
                interest: Ready::INPUT,
                state: QpState::Reset,
                qkey: 0,
                scope: Scope::new(pd),
                sq,
                unsent: Default::default(),
                flow: Default::default(),
                is_blocked: false,
                receiver: srq.map_or(Receiver::own(rq), |it| Receiver::shared(it, itself.clone())),
                backlog: Default::default(),
                sends: CqProducer::new(send_cq),
                receives: CqProducer::new(recv_cq),
                has_failed: false,
                figures: stats::DatagramQp { qp: qpn, ..Default::default() },
                counted: Default::default(),
                next_count: None,
            };
            Shared { endpoint: Mutex::new(endpoint), observer }
        });
        let itself: Weak<Shared<T>> = Arc::downgrade(&shared);
        let qp = Self { shared, qpn, _entry: context.registry.enter(itself.clone()) };
        qp.shared.with(|Endpoint { pollers, watch, socket, .. }| {
            pollers
                .iter()
                .try_for_each(|it| it.join(watch.token(), itself.clone(), socket.clone()))?;
            watch.set_interest(Ready::INPUT)
        })?;
        Ok(qp)
    }

    /// Its number.
    pub fn qpn(&self) -> u32 {
        self.qpn
    }

    /// Its state.
    pub fn state(&self) -> QpState {
        self.shared.endpoint.lock().state
    }

    /// Takes one step, or stays, and sets the Q_Key that datagrams have to bear.
    pub fn modify(&self, next: Option<QpState>, qkey: u32) -> Result<(), Error> {
        use QpState::{Init, Reset, Rtr, Rts};
        self.shared.with(|endpoint| {
            // What has arrived so far meets the old state.
            endpoint.receive();
            match (endpoint.state, next.unwrap_or(endpoint.state)) {
                (_, Reset) => endpoint.reset(),
                (_, QpState::Error) => endpoint.fail(),
                (Reset | Init, next @ Init) | (Init, next @ Rtr) | (Rtr | Rts, next @ Rts) => {
                    endpoint.state = next
                }
                _ => {
                    return Err(Error::Invalid(
                        "the queue pair cannot take that step from its state",
                    ));
                }
            }
            endpoint.qkey = qkey;
            endpoint.update();
            Ok(())
        })
    }

    /// Sends the datagrams that `fill` adds, whatever it returns.
    pub fn send<R>(&self, fill: impl FnOnce(&mut Datagrams<'_, T>) -> R) -> R {
        self.shared.post(|endpoint| {
            let mut datagrams = Datagrams { endpoint, staged: Vec::new() };
            let outcome = fill(&mut datagrams);
            datagrams.endpoint.unsent.extend(datagrams.staged);
            outcome
        })
    }

    /// Checks a receive, and adds it to the RQ.
    pub fn receive(&self, sges: &[Sge], wr_id: T) -> Result<(), Refused<T>> {
        self.shared.post(|Endpoint { state, receiver, receives, scope, .. }| match state {
            QpState::Reset => Err(Refused {
                error: Error::Invalid("the queue pair is in the state RESET"),
                wr_id,
            }),
            _ => receiver.post(sges, wr_id, receives.unpolled(), scope),
        })
    }
}

impl<T: Copy + Send + 'static> Drop for UdQp<T> {
    fn drop(&mut self) {
        let endpoint = &mut *self.shared.endpoint.lock();
        endpoint.reset();
        endpoint.count();
        // The worker may hold on to the rest for a moment.
        endpoint.pollers.drain(..).for_each(|poller| poller.leave(endpoint.watch.token()));
    }
}

impl<T> Shared<T> {
    fn with<R>(&self, act: impl FnOnce(&mut Endpoint<T>) -> R) -> R {
        self.finish(self.endpoint.lock(), act)
    }

    /// Acts under the lock, and then makes the calls that must not be made under it.
    fn finish<R>(
        &self,
        mut endpoint: MutexGuard<'_, Endpoint<T>>,
        act: impl FnOnce(&mut Endpoint<T>) -> R,
    ) -> R {
        let outcome = act(&mut endpoint);
        let notices = [endpoint.sends.take_notices(), endpoint.receives.take_notices()];
        let (srq, has_failed) =
            (endpoint.receiver.take_srq_at_limit(), mem::take(&mut endpoint.has_failed));
        drop(endpoint);
        srq.inspect(|srq| srq.report_limit());
        notices.into_iter().flatten().for_each(|notices| notices.deliver());
        if has_failed {
            (self.observer)();
        }
        outcome
    }

    fn post<R>(&self, add: impl FnOnce(&mut Endpoint<T>) -> R) -> R {
        self.with(|endpoint| {
            endpoint.sends.cq.count_from_now();
            endpoint.receives.cq.count_from_now();
            let outcome = add(endpoint);
            if endpoint.state == QpState::Error {
                endpoint.fail();
            }
            endpoint.deliver_held();
            endpoint.transmit();
            endpoint.update();
            outcome
        })
    }
}

impl<T: Send> Handler for Shared<T> {
    fn ready(&self, _: Token, _: Ready) -> Next {
        self.with(|endpoint| endpoint.turn(true));
        Next::Unknown
    }

    fn timed_out(&self, _: Token, now: Instant) {
        self.with(|endpoint| endpoint.handle_timeout(now));
    }
}

impl<T: Send> Member for Shared<T> {
    fn poll(&self, may_park: bool) -> Turn {
        let turn = |guard| self.finish(guard, |it| it.turn(may_park));
        Turn { has_received: self.endpoint.try_lock().is_some_and(turn), took_time: true }
    }

    fn spin_for_write(&self) {}

    fn unpark(&self) {
        self.with(|endpoint| {
            endpoint.is_parked = false;
            endpoint.update();
        });
    }

    fn take_over(&self) -> bool {
        self.with(|endpoint| mem::take(&mut endpoint.is_parked) && endpoint.turn(false))
    }
}

impl<T: Send> Waiter for Shared<T> {
    fn receive_posted(&self) {
        self.post(|endpoint| endpoint.receiver.stop_waiting());
    }
}

impl<T: Send> Object for Shared<T> {
    fn report(&self, stats: &mut Stats) {
        let endpoint = self.endpoint.lock();
        let (state, local) =
            (format!("{:?}", endpoint.state).to_lowercase(), Some(endpoint.socket.address));
        stats.datagram_qps.push(stats::DatagramQp { state, local, ..endpoint.figures.clone() });
    }

    fn count(&self) {
        self.endpoint.lock().count();
    }

    fn apply_faults(&self, event: Option<DeviceEvent>) {
        if event == Some(DeviceEvent::Fatal) {
            self.with(Endpoint::fail);
        }
    }
}

impl<T: Copy + Send + 'static> fmt::Debug for UdQp<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UdQp").field("qpn", &self.qpn).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Datagrams<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Datagrams").finish_non_exhaustive()
    }
}
