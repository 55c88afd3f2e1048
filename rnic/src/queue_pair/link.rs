//! A connection's socket: moving bytes, and who watches it.

use std::{
    io, mem,
    net::Shutdown,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use arrayvec::ArrayVec;
use iwarp_cm::Connection;
use rustix::event::epoll::EventFlags;

use super::{
    Shared,
    batch::Batch,
    input::Input,
    queues::{Posted, Queues},
};
use crate::{
    Config, Stage,
    capture::Tap,
    engine::{self, Watch},
    exit,
    liveness::Liveness,
    pool::pool,
    progress::{Lease, MemberId, PollSet},
    socket::{self, Socket},
};

/// How many bytes a connection may move in each direction before others get their turn.
const TURN_BUDGET: usize = 1 << 20;
/// The segment size that every TCP allows (RFC 9293 §3.7.1).
const MIN_MSS: usize = 536;

pool!(BATCHES: Batch);

pub(super) struct Link {
    pub(super) socket: Arc<Socket>,
    pub(super) tap: Tap,
    pub(super) watch: Watch,
    pub(super) liveness: Liveness,
    pub(super) linger: Duration,
    id: MemberId,
    poll_sets: ArrayVec<Arc<PollSet>, 2>,
    /// What the poll sets wait for.
    interest: EventFlags,
    /// Whether the background thread stands aside.
    pub(super) parked: bool,
    input: Input,
    /// What the socket has not taken.
    batch: Option<Box<Batch>>,
    /// Why nothing more can be sent. It is reported after what has arrived.
    write_error: Option<io::Error>,
    broken: bool,
    emss: usize,
    /// TCP raises its segment size as the window opens, so it is asked again in bulk transfers.
    emss_is_stale: bool,
}

impl Link {
    pub(super) fn new<T: Send + 'static>(
        socket: Arc<Socket>,
        tap: Tap,
        config: &Config,
        owner: &Weak<Shared<T>>,
        queues: &Queues<T>,
    ) -> io::Result<Self> {
        socket.set_tcp_nodelay(true)?;
        exit::allow_for(config.timeouts.linger);
        let mut link = Self {
            liveness: Liveness::new(&socket, config.timeouts.dead_peer)?,
            linger: config.timeouts.linger,
            watch: Watch::new(owner.clone(), Some(socket.clone()))?,
            socket,
            tap,
            id: queues.member,
            poll_sets: ArrayVec::new(),
            interest: EventFlags::IN,
            parked: false,
            input: Input::default(),
            batch: None,
            write_error: None,
            broken: false,
            emss: MIN_MSS,
            emss_is_stale: true,
        };
        for set in [queues.sends.queue.poll_set(), queues.receives.queue.poll_set()] {
            if !link.poll_sets.iter().any(|joined| Arc::ptr_eq(joined, set)) {
                set.join(link.id, owner.clone(), link.socket.clone())?;
                link.poll_sets.push(set.clone());
            }
        }
        Ok(link)
    }

    /// Whether a vigil may be kept for it.
    pub(super) fn may_spin(&self) -> bool {
        self.poll_sets.iter().all(|set| set.may_spin())
    }

    /// Whether the socket was full when it was last tried.
    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.batch.is_some()
    }

    /// Reads what has arrived, up to the budget, and returns whether there was anything.
    #[inline]
    pub(super) fn receive<T>(
        &mut self,
        connection: &mut Connection<Posted<T>>,
        queues: &mut Queues<T>,
    ) -> bool {
        let mut total = 0;
        while connection.wants_input() && total < TURN_BUDGET && !queues.overflowed {
            let error = match self.input.read(&self.socket, &self.tap, connection, queues) {
                Ok(read) if read.len > 0 => {
                    total += read.len;
                    // The look that follows also clears the timer of a frame that has been finished.
                    self.liveness.saw_traffic();
                    if read.was_full {
                        continue;
                    }
                    break;
                }
                // A write fails so when the peer had closed in an orderly way before.
                Ok(_) => {
                    self.write_error.take().filter(|it| it.kind() != io::ErrorKind::BrokenPipe)
                }
                Err(error) if socket::would_block(&error) => break,
                Err(error) => Some(self.write_error.take().unwrap_or(error)),
            };
            connection.input_closed(error, Instant::now());
            return true;
        }
        total > 0
    }

    /// Sends until there is nothing left, the socket is full, or the budget is spent.
    #[inline]
    pub(super) fn transmit<T>(
        &mut self,
        connection: &mut Connection<Posted<T>>,
        queues: &mut Queues<T>,
    ) {
        let mut total = 0;
        while total < TURN_BUDGET && self.has_output(connection) {
            let mut batch = self.batch.take().unwrap_or_else(|| self.frame(connection, queues));
            match if batch.is_empty() { Ok(0) } else { batch.send(&self.socket, &self.tap) } {
                Ok(len) => {
                    total += len;
                    self.liveness.saw_traffic();
                    self.emss_is_stale |= len >= self.emss;
                    connection.written(len, queues);
                }
                Err(error) if socket::would_block(&error) => {}
                Err(error) => {
                    self.break_off(error);
                    batch.clear();
                }
            }
            if !batch.is_empty() {
                self.batch = Some(batch);
                return;
            }
            batch.clear();
            BATCHES.give_back(batch);
        }
    }

    /// Makes the input end with `error`, behind what has arrived.
    fn break_off(&mut self, error: io::Error) {
        let _ = self.socket.shutdown(Shutdown::Both);
        (self.write_error, self.broken, self.batch) = (Some(error), true, None);
    }

    pub(super) fn check_liveness(&mut self, now: Instant) {
        if self.liveness.deadline().is_some_and(|deadline| deadline <= now)
            && let Err(error) = self.liveness.check(&self.socket, now)
            && !self.broken
        {
            self.break_off(error);
        }
    }

    #[inline]
    fn frame<T>(
        &mut self,
        connection: &mut Connection<Posted<T>>,
        queues: &mut Queues<T>,
    ) -> Box<Batch> {
        if self.emss_is_stale && connection.stage() != Stage::Connecting {
            self.emss = self.socket.tcp_mss().map_or(MIN_MSS, |mss| mss as usize);
            self.emss_is_stale = false;
        }
        let mut batch = BATCHES.take();
        mem::swap(&mut queues.loans, &mut batch.loans);
        connection.transmit(self.emss, &mut batch.bytes, queues);
        mem::swap(&mut queues.loans, &mut batch.loans);
        batch
    }

    #[inline]
    pub(super) fn has_output<T>(&self, connection: &Connection<T>) -> bool {
        !self.broken && (self.batch.is_some() || connection.has_output())
    }

    /// What the socket has not taken, unless that is lost.
    pub(super) fn unsent(&self) -> Option<Vec<u8>> {
        let unsent = self.batch.as_ref().map_or(Ok(Vec::new()), |batch| batch.unsent());
        unsent.ok().filter(|_| !self.broken)
    }

    /// Has the background thread stand aside, if the leases allow it. Returns whether that is news.
    #[inline]
    pub(super) fn park(&mut self) -> bool {
        let parks =
            !self.parked && Lease::park(self.id, self.poll_sets.iter().map(|set| set.lease()));
        self.parked |= parks;
        parks
    }

    /// Tells those who watch the socket what the connection waits for.
    #[inline]
    pub(super) fn update_interest<T>(
        &mut self,
        connection: &Connection<T>,
        is_holding: bool,
    ) -> io::Result<()> {
        let interest = engine::interest(connection.wants_input(), self.has_output(connection));
        if mem::replace(&mut self.interest, interest) != interest {
            self.poll_sets.iter().try_for_each(|set| set.set_interest(self.id, interest))?;
        }
        // Posts that are held back are for a poller to send, or else for their deadline.
        let unheld =
            if is_holding && !self.is_blocked() { interest - EventFlags::OUT } else { interest };
        let mut watched = if self.parked { EventFlags::empty() } else { unheld };
        // A connection that does not read still has to learn that its peer has gone.
        watched.set(EventFlags::RDHUP, connection.expects_input() && !connection.wants_input());
        self.watch.set_interest(watched)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.poll_sets.iter().for_each(|set| set.leave(self.id));
    }
}
