//! The list of orders, and those faults that concern the whole device.

use std::{
    collections::VecDeque,
    io, mem,
    net::SocketAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use crate::{
    fault::{
        names::{Call, Kind, Named},
        spec::{After, Fault},
    },
    injector::order::Order,
    limits, lock_order,
    os::clock,
    progress::{poll_set::Token, watch::Watch, worker::Handler, workers::Workers},
    registry::{DeviceEvent, Registry},
    stats,
    sync::{Mutex, MutexGuard},
};

pub(crate) struct Injector {
    state: Mutex<lock_order::Faults, State>,
    /// These three change only under the lock. The first is all that the data path pays for.
    has_orders: AtomicBool,
    is_port_down: AtomicBool,
    has_failed: AtomicBool,
    workers: Arc<Workers>,
    registry: Arc<Registry>,
    itself: Weak<Self>,
}

#[derive(Default)]
pub(crate) struct State {
    orders: Vec<(Arc<Order>, Outage)>,
    /// What the worker has yet to tell the device's objects. It alone does, which keeps the order.
    events: VecDeque<DeviceEvent>,
    alarm: Option<Watch>,
}

/// How far a fault of the whole device has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outage {
    Pending,
    Since(Instant),
    /// It is over or was not picked, or the fault is of another kind.
    None,
}

impl Injector {
    pub(crate) fn new(workers: Arc<Workers>, registry: Arc<Registry>) -> Arc<Self> {
        Arc::new_cyclic(|itself| {
            let (state, has_orders, is_port_down, has_failed) = Default::default();
            let itself = itself.clone();
            Self { state, has_orders, is_port_down, has_failed, workers, registry, itself }
        })
    }

    #[inline]
    pub(crate) fn has_orders(&self) -> bool {
        self.has_orders.load(Ordering::Relaxed)
    }

    pub(crate) fn is_port_down(&self) -> bool {
        self.is_port_down.load(Ordering::Relaxed)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    pub(crate) fn orders(&self) -> Vec<Arc<Order>> {
        self.state.lock().orders.iter().map(|(order, _)| order.clone()).collect()
    }

    pub(crate) fn stats(&self) -> Vec<stats::Fault> {
        self.orders().iter().map(|order| order.stats()).collect()
    }

    /// Adds all of the faults, or none.
    pub(crate) fn add(&self, faults: Vec<Fault>) -> io::Result<()> {
        let (state, now) = (&mut *self.state.lock(), clock::now());
        if state.orders.len() + faults.len() > limits::FAULTS {
            return Err(io::Error::other(format!("a process can have {} faults", limits::FAULTS)));
        }
        if state.alarm.is_none() {
            state.alarm = Some(Watch::new(self.workers.get()?, self.itself.clone(), None));
        }
        state.orders.extend(faults.into_iter().map(|fault| {
            let is_outage = matches!(fault.kind, Kind::DeviceFatal | Kind::PortDown);
            (
                Arc::new(Order::new(fault, now)),
                if is_outage { Outage::Pending } else { Outage::None },
            )
        }));
        self.review(state, now);
        Ok(())
    }

    pub(crate) fn clear(&self) {
        let state = &mut *self.state.lock();
        state.orders.clear();
        self.review(state, clock::now());
    }

    /// For the child of a fork: drops the parent's orders and state, and returns their faults.
    pub(crate) fn take_inherited(&self) -> Vec<Fault> {
        let State { orders, .. } = mem::take(&mut *self.state.lock());
        for flag in [&self.has_orders, &self.is_port_down, &self.has_failed] {
            flag.store(false, Ordering::Relaxed);
        }
        orders.iter().map(|(order, _)| order.fault.clone()).collect()
    }

    /// Keeps every other thread out of the list.
    pub(crate) fn freeze(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Fails if this call of the program's is to.
    #[cold]
    pub(crate) fn check_call(&self, call: Call) -> io::Result<()> {
        if self.has_failed() && !call.outlives_device() {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        let Some(order) = self.pick(|order| order.fault.call == Some(call)) else { return Ok(()) };
        let error =
            io::Error::from_raw_os_error(order.fault.errno.unwrap_or(call.plausible_errno()));
        order.fire(None, format_args!("{} fails: {error}", call.name()));
        Err(error)
    }

    /// Whether an attempt to connect, by `peer` or to it, is to be refused.
    pub(crate) fn rejects(&self, peer: SocketAddr) -> bool {
        let concerns =
            |order: &Order| order.fault.kind == Kind::Reject && order.concerns(Some(peer));
        let picked = self.has_orders().then(|| self.pick(concerns)).flatten();
        picked.inspect(|it| it.fire(Some(peer), "the connection is refused")).is_some()
    }

    /// Counts an occasion for each due order that it `concerns`, and returns the first to pick it.
    fn pick(&self, concerns: impl Fn(&Order) -> bool) -> Option<Arc<Order>> {
        let (state, now) = (self.state.lock(), clock::now());
        let due = state.orders.iter().filter(|(order, _)| concerns(order) && order.is_due(now));
        let picked = due.filter(|(order, _)| order.picks_next());
        picked.reduce(|first, _| first).map(|(order, _)| order.clone())
    }

    /// Notes that the bytes that an order waited for have been carried.
    pub(crate) fn became_due(&self) {
        self.review(&mut self.state.lock(), clock::now());
    }

    /// Begins and ends the outages, and arranges for the next look.
    fn review(&self, state: &mut State, now: Instant) {
        let mut deadlines = Vec::new();
        for (order, outage) in &mut state.orders {
            deadlines.extend(outage.advance(order, now));
        }
        let is_on = |kind| {
            let mut orders = state.orders.iter();
            orders.any(|(order, it)| order.fault.kind == kind && matches!(it, Outage::Since(_)))
        };
        let (has_failed, is_down) = (is_on(Kind::DeviceFatal), is_on(Kind::PortDown));
        self.has_orders.store(!state.orders.is_empty(), Ordering::Relaxed);
        if self.is_port_down.swap(is_down, Ordering::Relaxed) != is_down {
            state.events.push_back(if is_down {
                DeviceEvent::PortDown
            } else {
                DeviceEvent::PortUp
            });
        }
        if !self.has_failed.swap(has_failed, Ordering::Relaxed) && has_failed {
            state.events.push_back(DeviceEvent::Fatal);
        }
        deadlines.extend((!state.events.is_empty()).then_some(now));
        if let (Some(alarm), Some(deadline)) = (&mut state.alarm, deadlines.into_iter().min()) {
            alarm.wake_by(deadline);
        }
    }
}

impl Outage {
    /// Takes the steps that are due, and returns the time of the next.
    fn advance(&mut self, order: &Order, now: Instant) -> Option<Instant> {
        if *self == Self::Pending && order.is_due(now) {
            *self = if order.picks_next() { Self::Since(now) } else { Self::None };
            if *self != Self::None {
                let is_port = order.fault.kind == Kind::PortDown;
                order.fire(None, if is_port { "the port goes down" } else { "the device fails" });
            }
        }
        match (*self, order.fault.after, order.fault.lasts) {
            (Self::Pending, Some(After::Time(time)), _) => return Some(order.added + time),
            (Self::Since(start), _, Some(time)) if now < start + time => return Some(start + time),
            (Self::Since(_), _, Some(_)) => *self = Self::None,
            _ => {}
        }
        None
    }
}

impl Handler for Injector {
    fn timed_out(&self, _: Token, now: Instant) {
        let mut state = self.state.lock();
        state.alarm.as_mut().map(Watch::clear_deadline);
        self.review(&mut state, now);
        let events = mem::take(&mut state.events);
        drop(state);
        // A program hears of the device's trouble before it hears of what follows from it.
        for event in events {
            self.registry.objects().for_each(|object| object.announce(event));
            self.registry.objects().for_each(|object| object.apply_faults(Some(event)));
        }
    }
}
