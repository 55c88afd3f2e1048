//! Sockets that nobody owns any more, kept until their last bytes are out.

use std::{
    io,
    sync::{Arc, Weak},
    time::Instant,
};

use iwarp_cm::Farewell;
use rustix::event::epoll::EventFlags;

use crate::{
    capture::Tap,
    engine::{self, Next, Source, Token, Watch},
    socket::{self, Socket},
    sync::Mutex,
};

/// How many reads one turn spends on a peer that keeps sending.
const READS_PER_TURN: usize = 16;

struct Lingering(Mutex<Option<State>>);

struct State {
    socket: Arc<Socket>,
    tap: Tap,
    farewell: Farewell,
    half_closed: bool,
    watch: Watch,
    /// Nobody else keeps it alive.
    _itself: Arc<Lingering>,
}

/// How much a socket's last bytes matter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Worth {
    /// The application chose to close, and counts on its completed sends.
    Promised,
    /// Peers can cause any number of these, so they give way when there is no room.
    Expendable,
}

pub(crate) fn linger(socket: Arc<Socket>, tap: Tap, farewell: Farewell, worth: Worth) {
    let lingering = Arc::new(Lingering(Mutex::new(None)));
    let source: Weak<Lingering> = Arc::downgrade(&lingering);
    let Ok(mut watch) = Watch::new(source, Some(socket.clone())) else { return };
    watch.delay_exit(farewell.deadline());
    let state =
        State { socket, tap, farewell, half_closed: false, watch, _itself: lingering.clone() };
    *lingering.0.lock() = Some(state);
    lingering.advance();
    if worth == Worth::Expendable
        && lingering.0.lock().as_mut().is_some_and(|state| state.watch.make_expendable())
    {
        engine::make_room();
    }
}

impl Lingering {
    fn advance(&self) {
        self.0.lock().take_if(|state| !state.advance().unwrap_or(false));
    }
}

impl State {
    /// Returns whether there is more to do.
    fn advance(&mut self) -> io::Result<bool> {
        let mut discarded = [0; 16 << 10];
        for _ in 0..READS_PER_TURN {
            match self.tap.receive(&self.socket, &mut discarded) {
                Ok(0) => {
                    self.farewell.input_closed();
                    break;
                }
                Ok(len) => self.farewell.receive(&discarded[..len]),
                Err(error) if socket::would_block(&error) => break,
                Err(error) => return Err(error),
            }
        }
        if !self.farewell.output().is_empty() {
            match self.tap.send(&self.socket, self.farewell.output()) {
                Ok(len) => self.farewell.written(len),
                Err(error) if socket::would_block(&error) => {}
                Err(error) => return Err(error),
            }
        }
        if self.farewell.is_over(Instant::now()) {
            return Ok(false);
        }
        if self.farewell.has_said_all() && !self.half_closed {
            self.half_closed = true;
            self.tap.half_close(&self.socket)?;
        }
        let has_output = !self.farewell.output().is_empty();
        self.watch.set_interest(engine::interest(self.farewell.wants_input(), has_output))?;
        self.watch.wake_by(self.farewell.deadline());
        Ok(true)
    }
}

impl Source for Lingering {
    fn ready(&self, _: Token, _: EventFlags) -> Next {
        self.advance();
        Next::Unknown
    }

    fn timed_out(&self, _: Token, _: Instant) {
        *self.0.lock() = None;
    }
}
