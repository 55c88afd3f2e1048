//! Sockets that nobody owns any more, kept until their last bytes are out.

use std::{
    io,
    net::SocketAddr,
    os::fd::AsFd,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use iwarp_cm::Farewell;
use rustix::event::epoll::EventFlags;

use crate::{
    capture::Tap,
    engine::{self, Next, Source, Token, Watch},
    exit,
    liveness::Liveness,
    log,
    os::tcp,
    pool::STAGINGS,
    socket::{self, Socket},
    sync::Mutex,
};

struct Lingering(Mutex<Option<State>>);

struct State {
    socket: Arc<Socket>,
    tap: Tap,
    farewell: Farewell,
    promise: Option<Promise>,
    deadline: Instant,
    half_closed: bool,
    /// Once the process is exiting: what was undelivered at the last look.
    at_exit: Option<usize>,
    watch: Watch,
    /// Nobody else keeps it alive.
    _itself: Arc<Lingering>,
}

/// The application chose to close, and counts on its completed sends. Other sockets give way when
/// there is no room, since peers can cause any number of them.
#[derive(Debug)]
pub(crate) struct Promise {
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) liveness: Liveness,
    /// How much longer to wait each time that the linger runs out on a live peer, if at all.
    pub(crate) renewal: Option<Duration>,
}

pub(crate) fn linger(socket: Arc<Socket>, tap: Tap, farewell: Farewell, promise: Option<Promise>) {
    let lingering = Arc::new(Lingering(Mutex::new(None)));
    let source: Weak<Lingering> = Arc::downgrade(&lingering);
    let Ok(mut watch) = Watch::new(source, Some(socket.clone())) else { return };
    watch.delay_exit();
    let (deadline, is_expendable) = (farewell.deadline(), promise.is_none());
    *lingering.0.lock() = Some(State {
        socket,
        tap,
        farewell,
        promise,
        deadline,
        half_closed: false,
        at_exit: None,
        watch,
        _itself: lingering.clone(),
    });
    lingering.advance(false);
    if is_expendable {
        lingering.make_expendable();
    }
}

impl Lingering {
    fn advance(&self, is_due: bool) {
        self.0.lock().take_if(|state| !state.advance(is_due).unwrap_or(false));
    }

    fn make_expendable(&self) {
        if self.0.lock().as_mut().is_some_and(|state| state.watch.make_expendable()) {
            engine::make_room();
        }
    }
}

impl State {
    /// Returns whether there is more to do.
    fn advance(&mut self, is_due: bool) -> io::Result<bool> {
        self.transfer()?;
        let now = Instant::now();
        let has_said_all = self.farewell.has_said_all();
        if has_said_all && !self.farewell.wants_input() {
            return Ok(false);
        }
        let not_before = self.farewell.not_before().filter(|time| *time > now);
        if has_said_all && !self.half_closed && not_before.is_none() {
            self.half_closed = true;
            self.tap.half_close(&self.socket)?;
        }
        if self.watch.is_exiting() && is_due && !self.delays_exit(now)
            || now >= self.deadline && !self.renew(now)
        {
            return Ok(false);
        }
        let has_output = !self.farewell.output().is_empty();
        self.watch.set_interest(engine::interest(self.farewell.wants_input(), has_output))?;
        let next_look = self.watch.is_exiting().then(|| now + exit::PERIOD);
        let deadlines = [not_before, next_look].into_iter().flatten();
        self.watch.wake_by(deadlines.fold(self.deadline, Instant::min));
        Ok(true)
    }

    fn transfer(&mut self) -> io::Result<()> {
        let mut staging = STAGINGS.take();
        let received = self.tap.receive(&self.socket, &mut staging.0);
        match received {
            Ok(0) => self.farewell.input_closed(),
            Ok(len) => self.farewell.receive(&staging.0[..len]),
            Err(_) => {}
        }
        STAGINGS.give_back(staging);
        socket::unless_blocked(received)?;
        if !self.farewell.output().is_empty() {
            let sent = self.tap.send(&self.socket, self.farewell.output());
            self.farewell.written(socket::unless_blocked(sent)?);
        }
        Ok(())
    }

    /// The bytes that the peer's TCP does not have.
    fn undelivered(&self) -> usize {
        let unacknowledged = tcp::unacknowledged(self.socket.as_fd()).unwrap_or(0);
        self.farewell.output().len() + unacknowledged.saturating_sub(self.half_closed.into())
    }

    /// An exit waits for the peer's TCP, and not for its program, which may be stopped.
    fn delays_exit(&mut self, now: Instant) -> bool {
        let undelivered = self.undelivered();
        let has_shrunk = self.at_exit.replace(undelivered).is_some_and(|last| undelivered < last);
        if let Some(Promise { renewal: Some(renewal), .. }) =
            self.promise.as_ref().filter(|_| has_shrunk)
        {
            self.deadline = now + *renewal;
        }
        undelivered > 0 || !self.half_closed
    }

    /// Returns whether the socket outlasts its deadline.
    fn renew(&mut self, now: Instant) -> bool {
        let undelivered = self.undelivered();
        let Some(promise) = self.promise.as_mut().filter(|_| undelivered > 0) else { return false };
        if let Some(renewal) = promise.renewal.filter(|_| !self.watch.is_exiting())
            && promise.liveness.check(&self.socket, now).is_ok()
        {
            self.deadline = now + renewal;
            return true;
        }
        log::warn(
            promise.peer,
            "the connection was closed before the peer had taken all that was sent, which only the \
             kernel now retries; if the peer is just slow, raise --linger",
        );
        false
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(promise) = &self.promise {
            promise.liveness.hand_over_to_kernel(&self.socket);
        }
    }
}

impl Source for Lingering {
    fn ready(&self, _: Token, _: EventFlags) -> Next {
        self.advance(false);
        Next::Unknown
    }

    fn timed_out(&self, _: Token, now: Instant) {
        let is_overdue = self.0.lock().as_mut().is_some_and(|state| {
            state.watch.expired();
            now >= state.farewell.deadline()
        });
        self.advance(true);
        if is_overdue {
            self.make_expendable();
        }
    }

    fn evict(&self) {
        *self.0.lock() = None;
    }

    fn exiting(&self) {
        self.advance(false);
    }
}
