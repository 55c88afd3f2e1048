//! Byte streams as iwarp's own librdmacm needs them. This is no part of the crate's API, and may
//! change at any time.
//!
//! No call waits. Where one would have to, it returns nothing.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::{Shutdown, SocketAddr},
    task::Waker,
    time::{Duration, Instant},
};

use iwarp_rnic::{self as rnic, Look, Origin, Port};
pub use iwarp_rsocket::{MAX_MAP_SLOTS, MapSlot};

pub use crate::stream::{Readiness, Sizes};
use crate::{
    Config, Device, End, Error, ProtectionDomain, Region, Result, backend,
    driver::{Executor, Handle, Topic},
    fault::Call,
    stream::{self, Recipe, Session},
};

/// A thread that spins sees no signal, so it stops after this even if its group is busy.
const LONGEST_SPIN: Duration = Duration::from_micros(200);

/// What a thread can wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// Bytes to read, or their end.
    Input,
    /// Room to write, or the outcome of connecting.
    Room,
    /// That the transport has taken all.
    Sent,
    /// Only the end of the connection, which wakes for the others too.
    End,
}

/// A thread that is about to sleep.
#[derive(Debug)]
pub struct Sleeper {
    /// It takes the place of an earlier one with the same number.
    pub number: u64,
    /// It is woken once. The thread has to look again before it sleeps.
    pub waker: Waker,
}

fn recipe(sizes: Sizes) -> Recipe {
    Recipe::new(Device::software(), sizes, Executor::Blocking)
}

/// A listening rsocket.
#[derive(Debug)]
pub struct Listener(stream::Listener);

impl Listener {
    /// Listens on `port`.
    pub fn new(port: Port, config: &Config, sizes: Sizes, backlog: usize) -> Result<Self> {
        let listener = stream::Listener::new(recipe(sizes), backlog, config, |observer| {
            let observer = move |incoming| observer(backend::Incoming::Software(incoming));
            Ok(backend::Listener::Software(rnic::Device::get().listen(port, config, observer)?))
        });
        listener.map(Self)
    }

    /// Changes those of later connections.
    pub fn set_sizes(&self, sizes: Sizes) {
        self.0.backlog.admission.lock().recipe.sizes = sizes;
    }

    /// The oldest connection.
    pub fn accept(&self) -> Option<Stream> {
        let socket = self.0.backlog.accepted.try_next()?;
        self.0.backlog.count_off();
        Some(Stream(socket.session))
    }

    /// Whether one waits.
    pub fn is_ready(&self) -> bool {
        !self.0.backlog.accepted.is_empty()
    }

    /// Has the next connection, or its own end, wake `sleeper`.
    pub fn wake(&self, sleeper: &Sleeper) {
        self.0.backlog.sleepers.lock().insert(sleeper.number, sleeper.waker.clone());
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.0.backlog.wake_sleepers();
    }
}

/// An rsocket that is connected, or tries to be.
pub struct Stream(Handle<Session>);

impl Stream {
    /// Starts to connect.
    pub fn connect(from: Origin, peer: SocketAddr, config: &Config, sizes: Sizes) -> Result<Self> {
        let session = recipe(sizes).start(None, |pair, own| {
            backend::admit(Call::Connect)?;
            let pair = pair.backend.software().expect("it is on the software device");
            pair.connect(from, peer, config, own).map_err(Error::from_rnic)
        });
        session.map(Self)
    }

    /// Whether that has succeeded.
    pub fn connected(&self) -> Option<Result<(), End>> {
        self.0.with(Session::connected)
    }

    /// Its two ends.
    pub fn addresses(&self) -> Option<rnic::Addresses> {
        self.0.with(|session| session.pair().backend.software()?.addresses())
    }

    /// For the memory of its mappings.
    pub fn domain(&self) -> ProtectionDomain {
        self.0.with(|session| session.pair().domain().clone())
    }

    /// Why it has failed.
    pub fn error(&self) -> Option<End> {
        self.0.with(|session| session.error())
    }

    /// What `poll` reports.
    pub fn readiness(&self) -> Readiness {
        self.0.with(|session| session.readiness())
    }

    /// Copies what has arrived.
    pub fn read(
        &self,
        buffers: &mut [IoSliceMut<'_>],
        consumes: bool,
    ) -> Option<io::Result<usize>> {
        self.0.with(|session| session.read(buffers, consumes))
    }

    /// Takes as many bytes as there is room for.
    pub fn write(&self, buffers: &[IoSlice<'_>]) -> Option<io::Result<usize>> {
        self.0.with(|session| session.write(buffers))
    }

    /// The same, for the peer's mappings.
    pub fn write_mapped(&self, bytes: &[u8], offset: u64) -> Option<io::Result<usize>> {
        self.0.with(|session| session.write_mapped(bytes, offset))
    }

    /// Whether the transport has taken all.
    pub fn flushed(&self) -> Option<io::Result<()>> {
        self.0.with(Session::flushed)
    }

    /// Ends either direction, or both.
    pub fn shut_down(&self, how: Shutdown) {
        self.0.with(|session| session.shut_down(how));
    }

    /// Offers `region` to the peer, which names its first byte by `offset`.
    pub fn map(&self, offset: u64, region: &Region) -> io::Result<MapSlot> {
        self.0.with(|session| session.map(offset, region))
    }

    /// Frees the slot for another.
    pub fn unmap(&self, slot: MapSlot) {
        self.0.with(|session| session.unmap(slot));
    }

    /// Moves the data of its group once, for a caller that will not wait.
    pub fn drive(&self) {
        self.0.group.poll();
    }

    /// Whether [driving](Self::drive) one drives the other.
    pub fn is_driven_with(&self, other: &Self) -> bool {
        self.0.group == other.0.group
    }

    /// Drives its group until `check` finds something, if that pays and is soon.
    pub fn spin<T>(&self, mut check: impl FnMut() -> Option<T>) -> Option<T> {
        let (lead, began) = (self.0.group.lead()?, Instant::now());
        loop {
            match lead.look(&mut check) {
                Look::Found(found) => return Some(found),
                Look::Again if began.elapsed() < LONGEST_SPIN => {}
                Look::Again | Look::Over => return None,
            }
        }
    }

    /// Has `interest` wake `sleeper`.
    pub fn wake_on(&self, interest: Interest, sleeper: &Sleeper) {
        let topic = match interest {
            Interest::Input => Topic::Input,
            Interest::Room => Topic::Room,
            Interest::Sent => Topic::Sent,
            Interest::End => Topic::End,
        };
        self.0.wake_on(topic, sleeper.number, &sleeper.waker);
        self.0.group.leave_to_worker();
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}
