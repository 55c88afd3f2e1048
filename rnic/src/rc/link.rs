//! A connection's use of one carrier: turns of bounded length, and who waits for the next.

use std::{
    io, mem,
    sync::{Arc, LazyLock, Weak},
    time::{Duration, Instant},
};

use arrayvec::ArrayVec;
use iwarp_cm::Config;

use crate::{
    carrier::{
        Carrier,
        fault::{Conditions, Faulty, Wait},
        stream::{Shutdown, Stream, would_block},
    },
    os::clock,
    progress::{
        handover::Handover,
        members::Member,
        policy::{LIVENESS_PERIOD, RIDE_DELAY, TURN_BUDGET},
        poll_set::Ready,
        poller::Poller,
        watch::Watch,
        worker::Handler,
    },
    rc::{
        host::{Host, Protocol},
        ride::Ride,
        rx::Rx,
        tx::Tx,
    },
};

/// The weak handles by which a worker and the pollers call a QP.
pub(crate) struct Drivers {
    pub(crate) handler: Weak<dyn Handler>,
    pub(crate) member: Weak<dyn Member>,
}

pub(super) struct Link {
    pub(super) carrier: Arc<Carrier>,
    pub(super) watch: Watch,
    pub(super) linger: Duration,
    pub(super) dead_peer: Duration,
    /// When its faults have to be looked at again.
    fault_check: Option<Instant>,
    /// Whether the carrier is to be dropped as it is, without lingering.
    pub(super) is_reset: bool,
    /// Whether the worker has left it to the pollers, and does not watch it.
    pub(super) is_parked: bool,
    /// Whether the worker keeps looking at its rings, and so needs no wake-up.
    pub(super) is_spun_on: bool,
    /// When to ask whether the peer's host is alive. An idle connection leaves that to its carrier.
    pub(super) liveness_check: Option<Instant>,
    /// The pollers of the send CQ and of the receive CQ.
    pollers: ArrayVec<Arc<Poller>, 2>,
    /// What the pollers wait for.
    interest: Ready,
    ride: Ride,
    rx: Rx,
    tx: Tx,
    /// Whether nothing more can be sent, and why. That is reported behind what has arrived.
    is_broken: bool,
    error: Option<io::Error>,
}

impl Link {
    pub(super) fn new<T>(
        carrier: Arc<Carrier>,
        config: &Config,
        drivers: &Drivers,
        host: &Host<T>,
    ) -> io::Result<Self> {
        carrier.path().start(config.timeouts.dead_peer)?;
        host.context.counters.prepare()?;
        host.context.workers.allow_for_linger(config.timeouts.linger);
        let mut link = Self {
            watch: Watch::new(
                host.context.workers.get()?,
                drivers.handler.clone(),
                Some(carrier.clone()),
            ),
            carrier,
            linger: config.timeouts.linger,
            dead_peer: config.timeouts.dead_peer,
            fault_check: None,
            is_reset: false,
            is_parked: false,
            is_spun_on: false,
            liveness_check: None,
            pollers: ArrayVec::new(),
            interest: Ready::INPUT,
            ride: Ride::default(),
            rx: Rx::default(),
            tx: Tx::default(),
            is_broken: false,
            error: None,
        };
        for poller in [host.outbox.sends.cq.poller(), host.outbox.receives.cq.poller()] {
            if !link.pollers.iter().any(|joined| Arc::ptr_eq(joined, poller)) {
                poller.join(link.watch.token(), drivers.member.clone(), link.carrier.clone())?;
                link.pollers.push(poller.clone());
            }
        }
        Ok(link)
    }

    pub(super) fn may_spin(&self) -> bool {
        self.pollers.iter().all(|poller| poller.may_spin())
    }

    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        !self.is_broken && self.tx.is_blocked()
    }

    #[inline]
    pub(super) fn has_output<T>(&self, protocol: &Protocol<T>) -> bool {
        !self.is_broken && (self.tx.is_blocked() || protocol.has_output())
    }

    /// Reads what has arrived, up to the budget, and returns whether there was anything.
    #[inline]
    pub(super) fn receive<T>(&mut self, protocol: &mut Protocol<T>, host: &mut Host<T>) -> bool {
        let mut total = 0;
        if self.carrier.rings().is_some_and(|rings| !rings.is_ready()) {
            return false;
        }
        while protocol.wants_input() && total < TURN_BUDGET && !host.outbox.has_overflowed {
            let error = match self.rx.read(&self.carrier, protocol, host) {
                Ok(read) if read.len > 0 => {
                    total += read.len;
                    // The check also clears the deadline of a frame that has been finished.
                    self.schedule_liveness_check();
                    if read.was_full {
                        continue;
                    }
                    break;
                }
                // A send fails so when the peer had closed in an orderly way before.
                Ok(_) => self.error.take().filter(|it| it.kind() != io::ErrorKind::BrokenPipe),
                Err(error) if would_block(&error) => break,
                Err(error) => Some(self.error.take().unwrap_or(error)),
            };
            protocol.input_closed(error, clock::now());
            return true;
        }
        total > 0
    }

    /// Sends until there is nothing left, the carrier is full, or the budget is spent. Returns
    /// whether the carrier has taken anything.
    #[inline]
    pub(super) fn transmit<T>(&mut self, protocol: &mut Protocol<T>, host: &mut Host<T>) -> bool {
        let mut total = 0;
        while total < TURN_BUDGET && self.has_output(protocol) {
            match self.tx.write(&self.carrier, protocol, host) {
                Ok(len) => total += len,
                Err(error) => self.break_off(error),
            }
            if self.tx.is_blocked() || host.ends_batch() {
                break;
            }
        }
        if total > 0 {
            self.schedule_liveness_check();
        }
        total > 0
    }

    /// The same after input. `may_wait` says that the program is about to see that input.
    #[inline]
    pub(super) fn respond<T>(
        &mut self,
        protocol: &mut Protocol<T>,
        host: &mut Host<T>,
        may_wait: bool,
    ) -> bool {
        let stream = protocol.stream();
        if stream.owes_acknowledgement() && !stream.has_messages() && !self.tx.is_blocked() {
            // A fault may keep the bytes from the carrier, and the hint would meet later ones.
            let may_wait = may_wait && self.faulty().is_none() && protocol.has_output();
            // In a ring it costs no system call.
            let may_wait = may_wait && !protocol.is_bare();
            if self.ride.acknowledges(may_wait) {
                self.carrier.path().hold_next_send();
            }
        }
        self.transmit(protocol, host)
    }

    /// Sends an acknowledgement that has waited in vain for something to ride on.
    #[inline]
    pub(super) fn stop_waiting_for_ride(&mut self) {
        if self.ride.missed() {
            self.carrier.path().push();
        }
    }

    /// Sends for a post, whose time is no gap in the program's polling.
    #[inline]
    pub(super) fn transmit_posted<T>(&mut self, protocol: &mut Protocol<T>, host: &mut Host<T>) {
        let started = self.is_parked.then(clock::now);
        let has_sent = self.transmit(protocol, host);
        self.note_post(started, has_sent);
    }

    /// Notes a post that began to send at `started`, if that was while it was parked.
    #[inline]
    pub(super) fn note_post(&mut self, started: Option<Instant>, has_sent: bool) {
        if has_sent {
            self.ride.answered();
        }
        if let Some(sending) = started.map(|started| clock::now() - started) {
            self.pollers.iter().for_each(|poller| poller.discount(sending));
        }
    }

    /// Whether sending would leave nothing to arrange, since there has been traffic just now.
    #[inline]
    pub(super) fn is_warm(&self) -> bool {
        self.liveness_check.is_some() && !self.is_broken
    }

    /// Offers the FPDU that `frame` makes, if it does. Returns its length, and how much was taken.
    #[inline]
    pub(super) fn send_fpdu(
        &mut self,
        frame: impl FnOnce(&mut Vec<u8>) -> bool,
    ) -> Option<(usize, usize)> {
        let (len, written) = self.tx.write_fpdu(&self.carrier, frame)?;
        Some((len, written.map_err(|error| self.break_off(error)).unwrap_or(0)))
    }

    /// Makes the input end with `error`, behind what has arrived.
    #[cold]
    fn break_off(&mut self, error: io::Error) {
        let _ = self.carrier.shut_down(Shutdown::Both);
        (self.is_broken, self.error) = (true, Some(error));
    }

    /// All connections keep the same beat, so that one wake-up serves them.
    #[inline]
    fn schedule_liveness_check(&mut self) {
        static EPOCH: LazyLock<Instant> = LazyLock::new(clock::now);
        self.liveness_check.get_or_insert_with(|| {
            let now = clock::now();
            let into_period =
                now.saturating_duration_since(*EPOCH).as_nanos() % LIVENESS_PERIOD.as_nanos();
            now + LIVENESS_PERIOD - Duration::from_nanos(into_period as u64)
        });
    }

    pub(super) fn check_liveness(&mut self, now: Instant, retry_limit: Option<Duration>) {
        if self.liveness_check.take_if(|due| *due <= now).is_some() && !self.is_broken {
            match self.carrier.path().check_peer(retry_limit) {
                Ok(true) => self.schedule_liveness_check(),
                Ok(false) => {}
                Err(error) => self.break_off(error),
            }
        }
    }

    #[inline]
    pub(super) fn faulty(&self) -> Option<&Faulty<Carrier>> {
        if let Carrier::Fault(faulty) = &*self.carrier { Some(faulty) } else { None }
    }

    /// Wraps the carrier, if it is not yet. The watch and the pollers keep the one within.
    pub(super) fn impair(&mut self, conditions: Conditions, check: Option<Instant>) {
        if self.faulty().is_none() {
            self.carrier = Arc::new(Carrier::Fault(Box::new(Faulty::new(self.carrier.clone()))));
        }
        self.faulty().inspect(|faulty| faulty.set(conditions));
        self.fault_check = check;
    }

    /// Sends nothing more, and has the peer see a reset when this is dropped.
    pub(super) fn reset(&mut self) {
        let _ = self.carrier.shut_down(Shutdown::Reset);
        (self.is_broken, self.is_reset) = (true, true);
    }

    /// Ends any fault, and returns what has yet to be sent, unless that is lost.
    pub(super) fn take_unsent(&mut self) -> Option<Vec<u8>> {
        // What a stall has kept back is lost, as on a dead link.
        if self.faulty().is_some_and(Faulty::is_stalled) {
            self.reset();
        }
        // What lingers frames its RTR for TCP.
        if let Carrier::Shm(shm) = self.carrier.unimpaired() {
            shm.withdraw();
        }
        let unsent = if self.is_broken { None } else { self.tx.unsent() };
        let Some(faulty) = self.faulty() else { return unsent };
        let delayed = faulty.take_output();
        self.carrier = faulty.inner.clone();
        Some([delayed, unsent?].concat())
    }

    /// Has the worker stand aside, if the CQs allow it. Returns whether that is a change.
    #[inline]
    pub(super) fn park(&mut self) -> bool {
        let (token, pollers) = (self.watch.token(), self.pollers.iter());
        // A parked connection in shared memory gets no doorbell, so each poller has to look for itself.
        let parks = !self.is_parked
            && Handover::park(token, pollers.clone().map(|poller| poller.handover()))
            && (!self.is_in_memory() || self.start_scanning());
        self.is_parked |= parks;
        parks
    }

    pub(super) fn unpark(&mut self) {
        if mem::take(&mut self.is_parked) && self.is_in_memory() {
            self.stop_scanning();
        }
    }

    /// Returns whether all its pollers have room for it.
    #[cold]
    fn start_scanning(&self) -> bool {
        let carrier = self.faulty().map_or(&self.carrier, |faulty| &faulty.inner);
        let start =
            |poller: &Arc<Poller>| poller.start_scanning(self.watch.token(), carrier.clone());
        let have_room = self.pollers.iter().all(start);
        if !have_room {
            self.stop_scanning();
        }
        have_room
    }

    fn stop_scanning(&self) {
        self.pollers.iter().for_each(|poller| poller.stop_scanning(self.watch.token()));
    }

    #[inline]
    pub(super) fn is_in_memory(&self) -> bool {
        self.carrier.unimpaired().rings().is_some()
    }

    #[inline]
    pub(super) fn may_move(&self) -> bool {
        matches!(self.carrier.unimpaired(), Carrier::Shm(shm) if shm.is_meeting())
    }

    /// Has the worker woken when the stream is ready as `wanted`.
    #[inline]
    pub(super) fn watch_for(&mut self, wanted: Ready) -> io::Result<()> {
        self.watch.set_interest(self.carrier.prepare_to_wait(wanted))
    }

    /// Tells the pollers and the worker what the connection waits for.
    #[inline]
    pub(super) fn update_interest<T>(
        &mut self,
        protocol: &Protocol<T>,
        is_coalescing: bool,
    ) -> io::Result<()> {
        let mut interest = Ready::of(protocol.wants_input(), self.has_output(protocol));
        // A connection that does not read still has to learn that its peer has gone.
        let mut hang_up = protocol.expects_input() && !protocol.wants_input();
        if let Some(faulty) = self.faulty() {
            let Wait { input, output, deadline } =
                faulty.prepare_to_wait(protocol.wants_input(), self.has_output(protocol));
            (interest, hang_up) = (Ready::of(input, output), hang_up && !faulty.is_stalled());
            deadline.into_iter().chain(self.fault_check).for_each(|it| self.watch.wake_by(it));
        }
        // Any poll reaches the only member of a CQ, and the worker takes over when polling stops.
        if self.ride.is_waiting
            && !(self.is_parked && self.pollers.iter().all(|it| it.has_one_member()))
        {
            self.watch.wake_by(clock::now() + RIDE_DELAY);
        }
        if mem::replace(&mut self.interest, interest) != interest {
            let token = self.watch.token();
            self.pollers.iter().try_for_each(|poller| poller.set_interest(token, interest))?;
        }
        let mut watched = match self.is_parked {
            true => Ready::empty(),
            // Posts that are held back are for a poller to send, or else for their deadline.
            false if is_coalescing && !self.is_blocked() => interest - Ready::OUTPUT,
            false => interest,
        };
        if self.is_spun_on {
            watched &= Ready::of(false, !self.is_blocked());
        }
        watched.set(Ready::HANG_UP, hang_up);
        self.watch_for(watched)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.pollers.iter().for_each(|poller| poller.leave(self.watch.token()));
    }
}
