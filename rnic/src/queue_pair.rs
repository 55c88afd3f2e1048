//! Queue pairs: what applications post to, and connect.

mod batch;
mod burst;
mod driver;
mod host;
mod input;
mod link;
mod posting;
mod queues;
mod watcher;

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, MutexGuard, Weak,
        atomic::{AtomicU32, Ordering},
    },
    time::Instant,
};

use rustix::event::epoll::EventFlags;

pub use self::posting::Posting;
use self::{
    driver::Driver,
    queues::{Queues, Solitude},
};
use crate::{
    Access, Addresses, Agreement, CompletionQueue, Config, Connected, Domain, End, Error, Incoming,
    Origin, Port, Role, Semantics, SharedReceiveQueue, Stage,
    capture::{CaptureFile, Tap},
    engine::{Next, Source, Token},
    incoming::DECIDED,
    progress::{Member, MemberId},
    receive_queue::Waiter,
    socket,
    sync::Mutex,
};

/// How much a queue pair holds. A slot is free again when its completion has been polled, or its
/// request has finished unsignaled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capacity {
    /// Requests in the send queue.
    pub sends: u32,
    /// Requests in the receive queue.
    pub receives: u32,
    /// Entries in a gather list.
    pub send_sges: u32,
    /// Entries in a scatter list.
    pub receive_sges: u32,
    /// Bytes that a request can carry inline.
    pub inline: u32,
}

/// What a queue pair is made of.
#[derive(Debug)]
pub struct QueuePairOptions<T> {
    /// Whose memory it and its peer may use.
    pub domain: Domain,
    /// Where its sends complete.
    pub send_queue: CompletionQueue<T>,
    /// Where its receives complete.
    pub receive_queue: CompletionQueue<T>,
    /// Where it takes receives from, if not from a queue of its own.
    pub shared_receives: Option<SharedReceiveQueue<T>>,
    /// How much it holds.
    pub capacity: Capacity,
    /// A label of the creator's choice, which its completions bear.
    pub number: u32,
    /// How it behaves.
    pub semantics: Semantics,
}

/// What a queue pair tells its observer.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The connection is up. This precedes every receive completion.
    Established(&'a Agreement, Addresses),
    /// The connection is over, or never came about. This comes once, after every request has
    /// been completed or flushed.
    Ended {
        /// Why.
        end: &'a End,
        /// Whether [`Event::Established`] came before.
        was_established: bool,
    },
}

/// A send queue and a receive queue, for one connection at a time.
///
/// Dropping it ends the connection without completions or events. What has been sent still
/// reaches the peer.
pub struct QueuePair<T: Send + 'static>(Arc<Shared<T>>);

struct Shared<T> {
    driver: Mutex<Driver<T>>,
    /// Threads that wait for the lock, to which a spinning poller has to give way.
    waiting: AtomicU32,
}

impl<T> Shared<T> {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, Driver<T>> {
        self.driver.try_lock().unwrap_or_else(|| {
            self.waiting.fetch_add(1, Ordering::Relaxed);
            let driver = self.driver.lock();
            self.waiting.fetch_sub(1, Ordering::Relaxed);
            driver
        })
    }
}

impl<T: Send + 'static> QueuePair<T> {
    /// An idle queue pair. Requests can be posted at once, and are held until it is connected.
    pub fn new(
        options: QueuePairOptions<T>,
        observer: impl FnMut(Event<'_>) + Send + 'static,
    ) -> Result<Self, Error> {
        let mut queues = Queues::new(options, Box::new(observer))?;
        queues.domain.add_queue_pair();
        Ok(Self(Arc::new_cyclic(|itself: &Weak<Shared<T>>| {
            queues.waiter = Some(itself.clone());
            queues.member = MemberId(itself.as_ptr().addr() as u64);
            let driver = Mutex::new(Driver::new(queues, itself.clone()));
            Shared { driver, waiting: AtomicU32::new(0) }
        })))
    }

    /// Starts to connect to `peer`. The outcome is an [`Event`], even if it is known at once.
    pub fn connect(
        &self,
        from: Origin,
        peer: SocketAddr,
        config: &Config,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let mut driver = self.idle(config)?;
        CaptureFile::prepare(config)?;
        driver.connection.connect(config, private_data, Instant::now())?;
        if driver.queues.semantics.awaits_late_listener {
            driver.connection.await_late_listener();
        }
        driver.dial(from, peer, Box::new(config.clone()));
        Ok(())
    }

    /// Starts as the initiator on a TCP stream that the application may have used before
    /// (RFC 5044 §7.1.3).
    pub fn connect_on_stream(
        &self,
        Connected(socket): Connected,
        config: &Config,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let mut driver = self.idle(config)?;
        let addresses = socket::addresses(&socket)?;
        let tap = Tap::new(config, addresses, Role::Initiator)?;
        driver.connection.connect(config, private_data, Instant::now())?;
        driver.attach(Ok((socket, addresses, tap)), config);
        Ok(())
    }

    /// Accepts a connection request. After an error the request is still undecided.
    pub fn accept(
        &self,
        incoming: &mut Incoming,
        config: &Config,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let mut driver = self.idle(config)?;
        let socket = incoming.socket.clone().ok_or(DECIDED)?;
        if config.pcap.is_some() && incoming.config().pcap.is_none() {
            return Err(Error::Invalid(
                "a recording begins before the Request; set pcap to listen",
            ));
        }
        driver.connection.accept(&incoming.request, config, private_data, Instant::now())?;
        incoming.socket = None;
        let tap = std::mem::take(&mut incoming.tap);
        driver.attach(Ok((socket, incoming.addresses(), tap)), config);
        Ok(())
    }

    /// Becomes its own peer, over a TCP socket that is connected to itself.
    pub fn connect_to_itself(&self, config: &Config) -> Result<(), Error> {
        let mut driver = self.idle(config)?;
        let port = Port::bind((Ipv4Addr::LOCALHOST, 0).into(), Default::default())?;
        let address = port.address();
        let (socket, addresses) = Origin::Bound(port).dial(address)?;
        let Driver { connection, queues, .. } = &mut *driver;
        queues.addresses = Some(addresses);
        connection.loop_back(config, queues);
        driver.attach(Ok((Arc::new(socket), addresses, Tap::default())), config);
        Ok(())
    }

    /// Until the next [reset](Self::reset), lets the peer use only these rights of any region.
    pub fn restrict(&self, rights: Access) {
        self.0.lock().queues.remote_rights = rights;
    }

    /// Until the next [reset](Self::reset), behaves in two ways as programs for InfiniBand expect.
    /// A signaled Write completes only once it has been placed. And when the peer goes away,
    /// receives stay posted, and the end is reported only when a send has failed.
    pub fn imitate_infiniband(&self) {
        let queues = &mut self.0.lock().queues;
        (queues.solitude, queues.confirms_writes) = (Solitude::Tolerated, true);
        // Polling for such a Write earns a lease, and many of these programs watch memory next.
        queues.watcher.suspect();
    }

    /// Whether the send queue holds an unfinished request.
    pub fn has_sends(&self) -> bool {
        self.0.lock().connection.pending() > 0
    }

    fn idle(&self, config: &Config) -> Result<MutexGuard<'_, Driver<T>>, Error> {
        let depth = config.read_depths.ird.max(config.read_depths.ord);
        Error::check_limit("the read depth", depth.into(), crate::limits::READ_DEPTH.into())?;
        let driver = self.0.lock();
        match driver.connection.stage() {
            Stage::Idle => Ok(driver),
            _ => Err(Error::Invalid("the queue pair has already been connected or closed")),
        }
    }

    /// Opens a batch of posts, which leave together when it is dropped.
    #[inline]
    pub fn posting(&self) -> Posting<'_, T> {
        Posting::new(self.0.lock())
    }

    /// How far the connection has come.
    pub fn stage(&self) -> Stage {
        self.0.lock().connection.stage()
    }

    /// The two ends of the connection, once it has been started.
    pub fn addresses(&self) -> Option<Addresses> {
        self.0.lock().queues.addresses
    }

    /// Starts an orderly close, which first finishes what has been posted.
    pub fn disconnect(&self) {
        let mut driver = self.0.lock();
        match driver.queues.semantics.disconnects_when_up {
            true => driver.connection.disconnect_when_up(Instant::now()),
            false => driver.connection.disconnect(Instant::now()),
        }
        driver.send_and_settle();
    }

    /// Ends the connection now, for the reason given. Every request is flushed before this
    /// returns, and so is each that is posted later.
    pub fn abort(&self, end: End) {
        let mut driver = self.0.lock();
        driver.transmit();
        if matches!(end, End::Aborted) && matches!(driver.queues.solitude, Solitude::Tolerated) {
            driver.queues.solitude = Solitude::Reported;
        }
        driver.connection.fail(end);
        driver.settle();
        driver.connection.drop_held();
        driver.queues.end_solitude();
    }

    /// Ends the connection without completions or events, and becomes idle again.
    pub fn reset(&self) {
        self.0.lock().reset();
    }
}

impl<T: Send + 'static> Drop for QueuePair<T> {
    fn drop(&mut self) {
        let mut driver = self.0.lock();
        driver.close_silently();
        driver.queues.withdraw_completions();
        driver.queues.domain.remove_queue_pair();
        driver.queues.observer = Box::new(|_| {});
    }
}

impl<T: Send + 'static> fmt::Debug for QueuePair<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueuePair").finish_non_exhaustive()
    }
}

impl<T: Send + 'static> Source for Shared<T> {
    fn ready(&self, _: Token, events: EventFlags) -> Next {
        self.lock().background_turn(events)
    }

    fn timed_out(&self, _: Token, now: Instant) {
        self.lock().handle_timeout(now);
    }

    fn exiting(&self) {
        self.lock().close_silently();
    }
}

impl<T: Send + 'static> Member for Shared<T> {
    #[inline]
    fn drive(&self, leased: bool) {
        if self.waiting.load(Ordering::Relaxed) == 0
            && let Some(mut driver) = self.driver.try_lock()
        {
            driver.queues.watcher.polled();
            driver.turn(EventFlags::IN | EventFlags::OUT, leased);
        }
    }

    fn await_write(&self, is_alone: bool) -> bool {
        let Some(mut driver) = self.driver.try_lock() else { return true };
        if is_alone {
            driver.keep_vigil(|| self.waiting.load(Ordering::Relaxed) > 0);
        }
        driver.queues.watcher.needs_background()
    }

    fn recall(&self) {
        self.lock().unpark();
    }

    fn try_recall(&self) -> bool {
        self.driver.try_lock().map(|mut driver| driver.unpark()).is_some()
    }
}

impl<T: Send + 'static> Waiter for Shared<T> {
    fn receive_posted(&self) {
        let mut driver = self.lock();
        driver.queues.leave_line();
        driver.queues.begin_posting();
        driver.deliver_held();
    }
}
