//! Connections that look after their own queues. They are futures at heart, which
//! [`blocking`](crate::blocking) waits for.

mod credit;
mod listener;
mod options;
mod pending;

use std::net::SocketAddr;

use iwarp_rnic::{
    lock_order,
    sync::{Mutex, MutexGuard},
};

use self::{
    credit::{Channel, Terms},
    pending::{Claim, Pending},
};
pub use self::{
    listener::Listener,
    options::{ConnectionOptions, config_from_env},
};
use crate::{
    Buffer, Buffers, Capacity, Completion, CompletionQueue, ConnectRequest, Error, Kind,
    ProtectionDomain, QueuePair, RemoteRegion, Result, Status, Wake, Work,
};

/// How many requests are with the device at once. More wait their turn.
const DEPTH: u32 = 128;

/// A connection whose peer is a `Connection` too, blocking or not.
///
/// Messages carry credits, so a fast sender waits for a slow receiver on any device. Every method
/// takes `&self`, and any number of their futures may be in flight at once.
///
/// # Cancellation
/// Any future may be dropped. A message is then sent whole or not at all, none is lost to a
/// dropped `recv`, and memory stays alive for as long as the device uses it.
///
/// ```
/// # #[cfg(feature = "tokio")] #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> iwarp::Result<()> {
/// use iwarp::{Access, RemoteRegion, tokio::{Connection, Listener}};
///
/// let listener = Listener::bind("127.0.0.1:0").await?;
/// let (client, server) = tokio::try_join!(Connection::connect(listener.address()), listener.accept())?;
///
/// let counter = server.domain().region(8, Access::REMOTE_ATOMIC)?;
/// server.send(&counter.remote().to_bytes()).await?;
///
/// let remote = RemoteRegion::from_bytes(&client.recv().await?.unwrap())?;
/// tokio::try_join!(client.fetch_add(remote, 40), client.fetch_add(remote, 2))?;
/// assert_eq!(counter.load_u64(0)?, 42);
/// # Ok(()) }
/// # #[cfg(not(feature = "tokio"))] fn main() {}
/// ```
#[derive(Debug)]
pub struct Connection {
    pair: QueuePair,
    completions: CompletionQueue,
    state: Mutex<lock_order::Connection, State>,
    peer: SocketAddr,
}

#[derive(Debug)]
struct State {
    channel: Channel,
    pending: Pending,
    /// Whether a receive has been flushed, so that no message follows those that wait.
    has_ended: bool,
}

impl Connection {
    fn new(domain: &ProtectionDomain, terms: Terms, peer: SocketAddr) -> Result<Self> {
        let mut capacity = Capacity::new(DEPTH + credit::SPARE_SENDS, terms.receives());
        capacity.sges = 1;
        let completions = domain.device().completion_queue(capacity.sends + capacity.receives)?;
        completions.backend.queue.forbid_spinning();
        let mut pair = domain.queue_pair(&completions, &completions, capacity)?;
        // It never overfills its queues, so a program could do nothing about a refused post.
        pair.obeys_faults = false;
        let (channel, pending) = (Channel::new(&pair, terms)?, Pending::default());
        let state = Mutex::new(State { channel, pending, has_ended: false });
        Ok(Self { pair, completions, state, peer })
    }

    /// Connects to the first of `addresses` that answers.
    pub(crate) async fn to_any(
        addresses: impl Iterator<Item = SocketAddr>,
        options: &ConnectionOptions,
    ) -> Result<Self> {
        let mut first_error = None;
        for peer in addresses {
            match Self::to(peer, options).await {
                Ok(connection) => return Ok(connection),
                Err(error) => first_error.get_or_insert(error),
            };
        }
        Err(first_error.unwrap_or_else(|| Error::invalid("the name has no address")))
    }

    async fn to(peer: SocketAddr, options: &ConnectionOptions) -> Result<Self> {
        let terms = Terms::new(options)?;
        let connection = Self::new(&options.domain_for(peer)?, terms, peer)?;
        connection.pair.connect(peer, &options.config, &terms.encode())?;
        let outcome = connection.pair.lifecycle.outcome.until(|outcome| outcome.of_set_up()).await;
        let info = outcome.map_err(|end| Error::Connect { peer: Some(peer), end })?;
        connection.state().channel.open(Terms::parse(&info.private_data)?);
        Ok(connection)
    }

    /// It does not wait for the handshake, so that a slow peer keeps no other waiting.
    fn accepting(
        mut request: ConnectRequest,
        domain: &ProtectionDomain,
        [own, peers]: [Terms; 2],
    ) -> Result<Self> {
        let connection = Self::new(domain, own, request.peer())?;
        connection.state().channel.open(peers);
        connection.pair.accept(&mut request, &own.encode())?;
        Ok(connection)
    }

    /// The peer's address.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Where to get buffers, and regions to offer to the peer.
    pub fn domain(&self) -> &ProtectionDomain {
        self.pair.domain()
    }

    /// Sends a message, once the peer has room for it. Messages arrive in the order in which their
    /// sends finish.
    pub async fn send(&self, message: &[u8]) -> Result<()> {
        let claim = self.until(|state| {
            let has_room = state.pending.len() < DEPTH as usize;
            let work = match state.has_ended {
                true => Err(Error::Ended(self.pair.wait_ended())),
                false => has_room.then(|| state.channel.prepare(message))?.transpose()?,
            };
            Some(work.and_then(|work| self.post(state, work)))
        });
        self.finish(claim.await??).await.map(drop)
    }

    /// The next message, or `None` once the peer has closed the connection.
    pub async fn recv(&self) -> Result<Option<Vec<u8>>> {
        let next = self.until(|state| match state.channel.consume(&self.pair).transpose() {
            Some(message) => Some(message.map(Some)),
            None => state.has_ended.then(|| self.ending().map(|()| None)),
        });
        next.await?
    }

    /// Reads all of `source`.
    pub async fn read(&self, source: RemoteRegion) -> Result<Buffer> {
        let longest = self.domain().device().capabilities().max_message;
        Error::check_limit("the length of the Read", source.len, longest.into())?;
        self.read_into(self.domain().buffer(source.len as usize)?, source).await
    }

    /// Fills `sink`, up to its length, from the start of `source`.
    pub async fn read_into(&self, sink: Buffer, source: RemoteRegion) -> Result<Buffer> {
        self.perform(Work::read(sink, source)).await?.into_buffer()
    }

    /// Writes `bytes` to the start of `target`. They are in place before the peer gets any message
    /// that is sent afterwards.
    pub async fn write(&self, bytes: &[u8], target: RemoteRegion) -> Result<()> {
        self.write_from(self.domain().buffer_from(bytes)?, target).await.map(drop)
    }

    /// The same without a copy. It hands the memory back.
    pub async fn write_from(
        &self,
        source: impl Into<Buffers>,
        target: RemoteRegion,
    ) -> Result<Buffers> {
        Ok(self.perform(Work::write(source.into(), target)).await?.buffers)
    }

    /// Adds to the aligned word at the start of `target`, and returns its old value.
    pub async fn fetch_add(&self, target: RemoteRegion, add: u64) -> Result<u64> {
        self.atomic(|result| Work::fetch_add(result, target, add)).await
    }

    /// Replaces the aligned word at the start of `target` with `swap` if it equals `compare`, and
    /// returns its old value.
    pub async fn compare_swap(&self, target: RemoteRegion, compare: u64, swap: u64) -> Result<u64> {
        self.atomic(|result| Work::compare_swap(result, target, compare, swap)).await
    }

    /// Finishes what has been posted, and waits for the peer to close too. Merely dropping the
    /// connection also loses no message whose send has finished.
    pub async fn close(&self) -> Result<()> {
        self.pair.disconnect();
        self.pair.lifecycle.outcome.until(|outcome| outcome.end.as_ref().map(drop)).await;
        self.ending()
    }

    fn ending(&self) -> Result<()> {
        let end = self.pair.wait_ended();
        if end.is_orderly() { Ok(()) } else { Err(Error::Ended(end)) }
    }

    async fn atomic(&self, work: impl FnOnce(Buffer) -> Work<'static>) -> Result<u64> {
        let mut word = [0; size_of::<u64>()];
        let result = self.perform(work(self.domain().buffer(word.len())?)).await?.into_buffer()?;
        word.copy_from_slice(&result);
        Ok(u64::from_ne_bytes(word))
    }

    async fn perform(&self, work: Work<'static>) -> Result<Completion> {
        let mut work = Some(work);
        let claim = self.until(|state| {
            let work = work.take_if(|_| state.pending.len() < DEPTH as usize)?;
            Some(self.post(state, work))
        });
        self.finish(claim.await??).await
    }

    fn post(&self, state: &mut State, work: Work<'_>) -> Result<Claim> {
        state.pending.start(|id| Ok(self.pair.post(work.id(id))?))
    }

    async fn finish(&self, claim: Claim) -> Result<Completion> {
        let completion = self.until(|_| claim.take()).await?;
        match completion.status {
            Status::Flushed => Err(Error::Ended(self.pair.wait_ended())),
            _ => completion.check().map(|()| completion),
        }
    }

    /// Waits until `check` finds something. Only completions change what it can find, and each
    /// wakes every waiter, so none depends on another being polled.
    async fn until<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> Result<T> {
        let mut notified = None;
        loop {
            if let Some(found) = check(&mut *self.harvest()?) {
                return Ok(found);
            }
            match notified.take() {
                Some(notified) => notified.await,
                None => {
                    notified = Some(self.completions.listen());
                    self.completions.arm(Wake::Any)?;
                }
            }
        }
    }

    fn harvest(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        while let Some(completion) = self.completions.poll() {
            match (completion.kind, completion.status) {
                (Kind::Receive, Status::Success) => {
                    state.channel.arrived(completion.into_buffer()?, &self.pair)?;
                }
                (Kind::Receive, _) => state.has_ended = true,
                _ => state.pending.finished(completion),
            }
        }
        Ok(state)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}
