//! Driving a connection: the turns that it is given, and the actions that it asks for.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::Instant,
};

use iwarp_cm::{Action, Connection};
use rustix::event::epoll::EventFlags;

use super::{
    Shared,
    burst::{Burst, MAX_DELAY},
    link::Link,
    queues::{Posted, Queues, Solitude},
};
use crate::{
    Addresses, Cause, Config, End, Origin, Role, Stage, Wait,
    capture::Tap,
    engine::Next,
    lingering::{Promise, linger},
    log,
    memory::keys,
    socket::Socket,
    vigil,
};

/// How to replace the socket of a connection that is being set up.
struct Redial {
    from: Origin,
    peer: SocketAddr,
    config: Box<Config>,
}

pub(super) struct Driver<T> {
    pub(super) connection: Connection<Posted<T>>,
    pub(super) queues: Queues<T>,
    pub(super) burst: Burst,
    link: Option<Link>,
    owner: Weak<Shared<T>>,
    redial: Option<Box<Redial>>,
    /// The stage when the connection was last settled, and whether it had heard from its peer.
    settled: (Stage, bool),
}

impl<T: Send + 'static> Driver<T> {
    pub(super) fn new(queues: Queues<T>, owner: Weak<Shared<T>>) -> Self {
        let connection = Connection::new(keys::unlisted());
        let (burst, settled) = (Burst::default(), (Stage::Idle, false));
        Self { connection, queues, burst, link: None, owner, redial: None, settled }
    }

    /// Starts to connect, and to record if `config` asks for it.
    pub(super) fn dial(&mut self, from: Origin, peer: SocketAddr, config: Box<Config>) {
        let again = from.again();
        let local = from.address().unwrap_or(SocketAddr::from(([0; 4], 0)));
        self.queues.addresses = Some(Addresses { local, peer });
        let dialed = from.dial(peer).and_then(|(socket, addresses)| {
            Ok((Arc::new(socket), addresses, Tap::new(&config, addresses, Role::Initiator)?))
        });
        self.redial = Some(Box::new(Redial { from: again, peer, config: config.clone() }));
        self.attach(dialed, &config);
    }

    /// Gives a connection that has just been started its socket.
    pub(super) fn attach(
        &mut self,
        socket: io::Result<(Arc<Socket>, Addresses, Tap)>,
        config: &Config,
    ) {
        let link = socket.and_then(|(socket, addresses, tap)| {
            self.queues.addresses = Some(addresses);
            let Addresses { local, peer } = addresses;
            if local.ip() != peer.ip() && !peer.ip().to_canonical().is_loopback() {
                self.connection.peer_is_remote(Instant::now());
            }
            let mut link = Link::new(socket, tap, config, &self.owner, &self.queues)?;
            let is_responder =
                self.connection.agreement().is_some_and(|it| it.role == Role::Responder);
            link.watch.set_awaited(is_responder)?;
            Ok(link)
        });
        if self.queues.shares_receives() {
            self.connection.deliver_before_ending();
        }
        match link {
            Ok(link) => self.link = Some(link),
            Err(error) => self.connection.fail(error.into()),
        }
        self.send_and_settle();
    }

    /// Does what the socket may be ready for, and returns whether input led to output.
    #[inline]
    pub(super) fn turn(&mut self, ready: EventFlags, may_park: bool) -> bool {
        let Some(link) = &mut self.link else { return false };
        let (connection, queues) = (&mut self.connection, &mut self.queues);
        let parked = may_park && link.park();
        self.burst.end();
        let received = ready != EventFlags::OUT && link.receive(connection, queues);
        let sends = link.has_output(connection) && (ready != EventFlags::IN || !link.is_blocked());
        if sends {
            link.transmit(connection, queues);
        }
        if parked || received || sends {
            self.settle();
        }
        received && sends
    }

    pub(super) fn background_turn(&mut self, ready: EventFlags) -> Next {
        let has_ended = ready.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
        if has_ended && self.connection.awaits_receive() {
            self.connection.peer_has_stopped();
        }
        let was_awaited = self.queues.watcher.awaits_write();
        let answered = self.turn(ready, true);
        self.queues.watcher.served_in_background(was_awaited);
        let is_due = answered && self.link.as_ref().is_some_and(Link::may_spin);
        if is_due { Next::Soon } else { Next::Unknown }
    }

    /// Spins for the peer's next Write, if that has been worthwhile, until other input comes or
    /// the queue pair `is_wanted` by another thread.
    pub(super) fn keep_vigil(&mut self, is_wanted: impl Fn() -> bool) {
        let (connection, queues) = (&mut self.connection, &mut self.queues);
        let is_due = queues.watcher.awaits_write() && queues.watcher.vigil.is_worthwhile();
        let Some(link) =
            self.link.as_mut().filter(|it| is_due && it.may_spin() && !it.has_output(connection))
        else {
            return;
        };
        // If this fails, the background thread is woken in vain. Settling undoes it.
        let _ = link.watch.set_interest(EventFlags::empty());
        let _ = (0..vigil::LOOKS).any(|_| link.receive(connection, queues) || is_wanted());
        queues.watcher.kept_vigil();
        self.send_and_settle();
    }

    pub(super) fn unpark(&mut self) {
        if let Some(link) = &mut self.link {
            if std::mem::take(&mut link.parked) {
                self.queues.watcher.unparked();
            }
            self.settle();
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        let Some(link) = &mut self.link else { return };
        link.watch.expired();
        self.burst.expire(now);
        link.check_liveness(now);
        if self.connection.deadline(|| now).is_some_and(|deadline| deadline <= now) {
            // What has arrived in time counts, even if nobody has read it yet.
            link.receive(&mut self.connection, &mut self.queues);
            self.connection.handle_timeout(now);
        }
        self.send_and_settle();
    }

    pub(super) fn deliver_held(&mut self) {
        self.connection.receive_posted(Instant::now(), &mut self.queues);
        self.send_and_settle();
    }

    #[inline]
    pub(super) fn transmit(&mut self) {
        if let Some(link) = self.link.as_mut().filter(|link| !link.is_blocked()) {
            link.transmit(&mut self.connection, &mut self.queues);
        }
    }

    /// Sends what has been posted, unless more is likely to follow at once.
    #[inline]
    pub(super) fn send_or_hold(&mut self) {
        let was_holding = self.burst.is_holding();
        if let Some(now) = self.burst.hold(Instant::now)
            && let Some(link) = &mut self.link
            && self.queues.send_room(self.connection.pending()) > 0
        {
            if !was_holding {
                // Putting off the last burst's deadline costs less than the wake-up. Settling
                // restores any other.
                link.watch.wake_between(now + MAX_DELAY / 2, now + MAX_DELAY);
                self.settle();
                self.burst.resume(Instant::now());
            }
            return;
        }
        self.transmit();
        self.burst.sent(Instant::now);
        self.settle();
    }

    #[inline]
    pub(super) fn send_and_settle(&mut self) {
        self.transmit();
        self.settle();
    }

    /// Carries out what the connection asks for, and arranges its next turn.
    #[inline]
    pub(super) fn settle(&mut self) {
        if self.queues.overflowed {
            self.connection.fail(End::TerminateSent(Box::new(Cause::LOCAL_CATASTROPHE.into())));
        }
        while let Some(action) = self.connection.poll_action(Instant::now) {
            self.carry_out(action);
        }
        let Some(link) = &mut self.link else { return };
        let (stage, has_heard) = (self.connection.stage(), self.connection.has_heard());
        if self.settled != (stage, has_heard) {
            self.settled = (stage, has_heard);
            // An idle connection must not be woken for the timers of its handshake.
            link.watch.expired();
            self.burst.end();
            if stage != Stage::Connecting {
                self.redial = None;
                let _ = link.watch.set_awaited(false);
            }
        }
        if let Some(deadline) = link.liveness.deadline() {
            link.watch.wake_by(deadline);
        }
        if let Some(deadline) = self.connection.deadline(Instant::now) {
            link.watch.wake_by(deadline);
        }
        if let Err(error) = link.update_interest(&self.connection, self.burst.is_holding()) {
            self.connection.fail(error.into());
            self.close();
        }
    }

    #[cold]
    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Redial => self.redial(),
            Action::HalfClose => {
                // If this fails, so does the next read.
                let _ = self.link.as_ref().map(|link| link.tap.half_close(&link.socket));
            }
            Action::Close => self.close(),
            Action::Warn(warning) => log::warn(self.queues.peer(), warning),
        }
    }

    fn redial(&mut self) {
        self.link = None;
        match self.redial.take() {
            Some(redial) => self.dial(redial.from, redial.peer, redial.config),
            None => self.connection.fail(End::Interrupted(Wait::Reply)),
        }
    }

    fn close(&mut self) {
        let mut link = self.link.take();
        let unsent = link.as_ref().and_then(Link::unsent);
        let farewell = self.connection.close(unsent, Instant::now(), &mut self.queues);
        // The link's watch outlives the start of the lingering, so an exit finds one or the other.
        if let Some(link) = &mut link {
            let _ = link.watch.set_interest(EventFlags::empty());
            let end = self.connection.end();
            let was_chosen = matches!(end, Some(End::Aborted | End::TimedOut(Wait::Disconnect)));
            let promise = was_chosen.then(|| Promise {
                peer: self.queues.peer(),
                liveness: link.liveness.clone(),
                renewal: self.queues.semantics.outlasts_linger.then_some(link.linger),
            });
            linger(link.socket.clone(), link.tap.clone(), farewell, promise);
        }
    }

    /// Sends what the socket takes, and closes without completions or events.
    pub(super) fn close_silently(&mut self) {
        self.queues.silent = true;
        self.queues.end_solitude();
        self.queues.solitude = Solitude::Reported;
        self.transmit();
        self.connection.fail(End::Aborted);
        self.settle();
        self.connection.drop_held();
    }

    pub(super) fn reset(&mut self) {
        self.close_silently();
        self.connection = Connection::new(keys::unlisted());
        self.queues.withdraw_completions();
        self.queues.reset();
    }
}
