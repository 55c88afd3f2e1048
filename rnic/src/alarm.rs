//! Work that the background thread does later: a call after a wait, and a patient TCP connect.

use std::{
    fmt, io,
    net::{SocketAddr, TcpStream},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use rustix::event::epoll::EventFlags;

use crate::{
    Origin, PortOptions,
    engine::{Next, Source, Token, Watch},
    socket::Socket,
    sync::Mutex,
};

/// A call that is made once, later, with no lock held. Dropping it cancels a call that has not
/// begun, and never waits.
pub struct Alarm {
    _source: Arc<dyn Source>,
}

/// A TCP connection on which MPA has yet to start.
#[derive(Debug)]
pub struct Connected(pub(crate) Arc<Socket>);

impl Connected {
    /// Takes over a connection of the application's.
    pub fn adopt(stream: TcpStream) -> io::Result<Self> {
        crate::socket::adopt(stream).map(Arc::new).map(Self)
    }
}

struct Timer<F>(Mutex<Option<(Watch, F)>>);

impl Alarm {
    /// Calls `ring` after `wait`.
    pub fn after(wait: Duration, ring: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let timer = Arc::new(Timer(Mutex::new(None)));
        let source: Weak<Timer<_>> = Arc::downgrade(&timer);
        let watch = Watch::new(source, None)?;
        if let Some(deadline) = Instant::now().checked_add(wait) {
            timer.0.lock().insert((watch, ring)).0.wake_by(deadline);
        }
        Ok(Self { _source: timer })
    }

    /// Calls `ring` with a TCP connection from `local` to `peer`. While the peer refuses, it tries
    /// again and again.
    pub fn when_connected(
        local: SocketAddr,
        peer: SocketAddr,
        ring: impl FnOnce(io::Result<Connected>) + Send + 'static,
    ) -> io::Result<Self> {
        let dialer = Arc::new(Dialer(Mutex::new(None)));
        let itself = Arc::downgrade(&dialer);
        let watch = Watch::new(itself.clone(), None)?;
        let dial = Dial { local, peer, pause: FIRST_PAUSE, socket: None, watch, itself, ring };
        dialer.0.lock().insert(dial).watch.wake_by(Instant::now());
        Ok(Self { _source: dialer })
    }
}

impl fmt::Debug for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Alarm").finish_non_exhaustive()
    }
}

impl<F: FnOnce() + Send> Source for Timer<F> {
    fn timed_out(&self, _: Token, _: Instant) {
        let due = self.0.lock().take();
        if let Some((_, ring)) = due {
            ring();
        }
    }
}

const FIRST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

struct Dialer<F>(Mutex<Option<Dial<F>>>);

struct Dial<F> {
    local: SocketAddr,
    peer: SocketAddr,
    pause: Duration,
    /// That of the attempt in progress.
    socket: Option<Arc<Socket>>,
    watch: Watch,
    itself: Weak<Dialer<F>>,
    ring: F,
}

impl<F: FnOnce(io::Result<Connected>) + Send + 'static> Dial<F> {
    fn begin(&mut self) -> io::Result<Option<Connected>> {
        let (socket, _) = Origin::spare(self.local, PortOptions::default()).dial(self.peer)?;
        let socket = self.socket.insert(Arc::new(socket));
        self.watch = Watch::new(self.itself.clone(), Some(socket.clone()))?;
        self.watch.set_interest(EventFlags::OUT).map(|()| None)
    }

    fn finish(&mut self) -> io::Result<Option<Connected>> {
        let Some(socket) = self.socket.take() else { return Ok(None) };
        self.watch.set_interest(EventFlags::empty())?;
        match socket.take_error()? {
            Some(error) => Err(error),
            None => Ok(Some(Connected(socket))),
        }
    }
}

impl<F: FnOnce(io::Result<Connected>) + Send + 'static> Dialer<F> {
    fn step(&self, step: fn(&mut Dial<F>) -> io::Result<Option<Connected>>) {
        let mut state = self.0.lock();
        let Some(dial) = &mut *state else { return };
        dial.watch.expired();
        match step(dial).transpose() {
            None => {}
            Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                dial.watch.wake_by(Instant::now() + dial.pause);
                dial.pause = LONGEST_PAUSE.min(dial.pause + dial.pause / 2);
            }
            Some(outcome) => {
                let ring = state.take().map(|dial| dial.ring);
                drop(state);
                if let Some(ring) = ring {
                    ring(outcome);
                }
            }
        }
    }
}

impl<F: FnOnce(io::Result<Connected>) + Send + 'static> Source for Dialer<F> {
    fn ready(&self, _: Token, _: EventFlags) -> Next {
        self.step(Dial::finish);
        Next::Unknown
    }

    fn timed_out(&self, _: Token, _: Instant) {
        self.step(Dial::begin);
    }
}
