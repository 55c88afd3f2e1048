//! Accepting TCP connections, and reading their Requests.

use std::{
    collections::BTreeMap,
    fmt, io,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use rustix::{event::epoll::EventFlags, io::Errno};

use crate::{
    Config, End, Incoming, Port, Wait,
    capture::CaptureFile,
    engine::{self, Next, Source, Token, Watch},
    incoming::Handshake,
    log,
    socket::{self, Socket},
    sync::Mutex,
};

/// Few enough that the Requests of those accepted are read before newcomers can displace them.
const ACCEPTS_PER_TURN: usize = 16;
/// How long to leave connections in the kernel's queue when there is no room for them.
const PAUSE: Duration = Duration::from_millis(50);

/// A listening port. Dropping it frees the port at once.
pub struct Listener {
    shared: Arc<Shared>,
    address: SocketAddr,
}

struct Shared(Mutex<Option<State>>);

struct State {
    socket: Arc<Socket>,
    watch: Watch,
    itself: Weak<Shared>,
    /// Each handshake and each undecided request holds a reference, by which they are counted.
    config: Arc<Config>,
    /// The oldest first.
    handshakes: BTreeMap<Token, (Handshake, Watch)>,
    observer: Box<dyn FnMut(Incoming) + Send>,
}

impl Listener {
    /// Listens on `port`, and hands each valid Request to `observer`.
    pub fn new(
        port: Port,
        config: &Config,
        observer: impl FnMut(Incoming) + Send + 'static,
    ) -> io::Result<Self> {
        CaptureFile::prepare(config)?;
        let address = port.address();
        // Accepted sockets inherit this, so that they do not keep a successor off the port.
        port.socket.set_reuse_address(true)?;
        port.socket.listen(i32::MAX)?;
        let socket = Arc::new(port.socket);
        let shared = Arc::new(Shared(Mutex::new(None)));
        let itself = Arc::downgrade(&shared);
        let watch = Watch::new(itself.clone(), Some(socket.clone()))?;
        let (config, observer) = (Arc::new(config.clone()), Box::new(observer));
        let state = State { socket, watch, itself, config, handshakes: BTreeMap::new(), observer };
        shared.0.lock().insert(state).watch.set_interest(EventFlags::IN)?;
        Ok(Self { shared, address })
    }

    /// The address, with the port that the system chose.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        *self.shared.0.lock() = None;
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("address", &self.address).finish_non_exhaustive()
    }
}

impl State {
    fn undecided(&self) -> usize {
        Arc::strong_count(&self.config) - 1 - self.handshakes.len()
    }

    fn accept(&mut self) {
        for turn in 0..ACCEPTS_PER_TURN.min(self.config.backlog.max(1)) {
            if self.undecided() >= self.config.backlog.max(1) {
                log::warn(
                    None,
                    "new connections wait, because too many requests are neither accepted nor \
                     rejected; decide them sooner, or raise --backlog",
                );
                return self.pause();
            }
            let error = match socket::accept(&self.socket) {
                Ok(socket) => {
                    self.greet(Arc::new(socket));
                    continue;
                }
                Err(error) => error,
            };
            match Errno::from_io_error(&error) {
                Some(Errno::AGAIN) => return,
                Some(Errno::CONNABORTED | Errno::INTR) => {}
                // The kernel says this before it looks for a connection, and only on the first
                // turn is one known to wait.
                Some(Errno::MFILE | Errno::NFILE) if turn > 0 => return,
                Some(Errno::MFILE | Errno::NFILE)
                    if engine::make_room() || self.handshakes.pop_first().is_some() =>
                {
                    log::warn_if_limit(&error);
                }
                _ => {
                    log::warn_if_limit(&error);
                    tracing::debug!("cannot accept a connection for now: {error}");
                    return self.pause();
                }
            }
        }
    }

    fn pause(&mut self) {
        let _ = self.watch.set_interest(EventFlags::empty());
        self.watch.wake_by(Instant::now() + PAUSE);
    }

    fn greet(&mut self, socket: Arc<Socket>) {
        let mut handshake = match Handshake::new(socket.clone(), self.config.clone()) {
            Ok(handshake) => handshake,
            Err(error) => return tracing::debug!("dropping a connection that broke: {error}"),
        };
        if !self.read(&mut handshake) {
            return;
        }
        // A good peer sends its Request at once, so the one silent longest makes way.
        if self.handshakes.len() >= self.config.backlog {
            let silent = self.handshakes.pop_first().map(|(_, (handshake, _))| handshake.peer());
            log::warn(
                silent,
                "its connection was closed, because too many have yet to send their MPA Request; if \
                 these are real clients, raise --backlog",
            );
        }
        if let Ok(mut watch) = Watch::new(self.itself.clone(), Some(socket))
            && watch.set_interest(EventFlags::IN).is_ok()
        {
            watch.wake_by(handshake.deadline());
            self.handshakes.insert(watch.token(), (handshake, watch));
        }
    }

    fn resume(&mut self, token: Token) {
        let Some((mut handshake, mut watch)) = self.handshakes.remove(&token) else { return };
        // The socket has to leave epoll before its next owner can add it.
        let _ = watch.set_interest(EventFlags::empty());
        if self.read(&mut handshake) && watch.set_interest(EventFlags::IN).is_ok() {
            self.handshakes.insert(token, (handshake, watch));
        }
    }

    /// Returns whether the handshake goes on.
    fn read(&mut self, handshake: &mut Handshake) -> bool {
        match handshake.read() {
            Ok(None) => return true,
            Ok(Some(incoming)) => {
                // The client may have seen an earlier connection come up, and so must the server.
                self.watch.serve_awaited();
                (self.observer)(incoming);
            }
            Err(end @ End::Mpa(_)) => log::failure(Some(handshake.peer()), &end, false, None),
            // Health checks connect and leave.
            Err(end) => tracing::debug!("dropping a connection without a valid Request: {end}"),
        }
        false
    }
}

impl Source for Shared {
    fn ready(&self, token: Token, _: EventFlags) -> Next {
        match &mut *self.0.lock() {
            Some(state) if token == state.watch.token() => state.accept(),
            Some(state) => state.resume(token),
            None => {}
        }
        Next::Unknown
    }

    fn timed_out(&self, token: Token, _: Instant) {
        let Some(state) = &mut *self.0.lock() else { return };
        if token == state.watch.token() {
            state.watch.expired();
            if state.watch.set_interest(EventFlags::IN).is_err() {
                state.pause();
            }
        } else if let Some((handshake, _)) = state.handshakes.remove(&token) {
            log::failure(Some(handshake.peer()), &End::TimedOut(Wait::Request), false, None);
        }
    }

    fn exiting(&self) {
        if let Some(state) = &mut *self.0.lock() {
            state.handshakes.clear();
            let _ = state.watch.set_interest(EventFlags::empty());
        }
    }
}
