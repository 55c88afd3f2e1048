//! Connections that look after their own queues. They are futures at heart, which
//! [`blocking`](crate::blocking) waits for.

mod credit;
mod grant;
mod inbox;
mod listener;
mod messages;
mod options;
mod outbox;
mod permit;
mod quota;
mod request;
mod session;
mod setup;
mod terms;
mod transfer;

use std::{fmt, net::SocketAddr};

use iwarp_rnic::{self as rnic, Atomic};

pub use self::{
    grant::Grant,
    listener::{Listener, Request},
    options::{ConnectionOptions, config_from_env},
    permit::Permit,
};
use self::{
    quota::Quota,
    request::Claim,
    session::Session,
    terms::Terms,
    transfer::{Transfer, Verb},
};
use crate::{
    Access, Buffer, Buffers, End, Error, ProtectionDomain, RemoteRegion, Result, Slice,
    driver::{Executor, Handle, Topic},
    stats,
};

/// A connection whose peer is a `Connection` too, blocking or not.
///
/// Messages carry credits, so a fast sender waits for a slow receiver on any device. Every method
/// takes `&self`, and any number of their futures may be in flight at once.
///
/// # Cancellation
/// Any future may be dropped, and each says what that does. The connection goes on whether or not
/// any is polled. The futures take part in tokio's budget, so a loop of ready ones starves no task.
/// As with tokio's own, no other executor's `block_on` may wait for them inside a task: use
/// [`blocking`](crate::blocking) there.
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
pub struct Connection {
    session: Handle<Session>,
    domain: ProtectionDomain,
    memory: Quota,
    max_message: usize,
    introduction: Introduction,
}

/// What is known of the peer from the start.
#[derive(Debug)]
struct Introduction {
    local: SocketAddr,
    peer: SocketAddr,
    terms: Terms,
    private_data: Vec<u8>,
}

impl Introduction {
    fn parse(local: SocketAddr, peer: SocketAddr, private_data: &[u8]) -> Result<Self> {
        let (terms, private_data) = Terms::parse(private_data)?;
        Ok(Self { local, peer, terms, private_data: private_data.to_vec() })
    }
}

impl Connection {
    /// The peer's address.
    pub fn peer(&self) -> SocketAddr {
        self.introduction.peer
    }

    /// This side's address.
    pub fn local_addr(&self) -> SocketAddr {
        self.introduction.local
    }

    /// The peer's [`ConnectionOptions::private_data`].
    pub fn private_data(&self) -> &[u8] {
        &self.introduction.private_data
    }

    /// The longest message that both sides allow.
    pub fn max_message(&self) -> usize {
        self.max_message
    }

    /// Where to get buffers, and regions to offer to the peer.
    pub fn domain(&self) -> &ProtectionDomain {
        &self.domain
    }

    /// What `iwarp stat` shows of it. Only the software device tells.
    pub fn stats(&self) -> Result<stats::Connection> {
        let stats = self.session.with(|it| it.pair.backend.software().map(rnic::QueuePair::stats));
        stats.ok_or(Error::Unsupported("figures"))
    }

    /// Sends a message, once the peer has room for it. Messages arrive in the order in which they
    /// get that room.
    ///
    /// # Cancellation
    /// The message is sent whole or not at all, and nothing tells which. In a `select!`, use
    /// [`reserve`](Self::reserve).
    pub async fn send(&self, message: &[u8]) -> Result<()> {
        self.check_message(message)?;
        let start = |session: &mut Session| {
            session
                .has_room()
                .map(|has_room| has_room.then(|| session.start_message(message)))
                .transpose()
        };
        // Trying before the budget is asked keeps requests in the order of their first polls.
        let id = match self.session.with(start) {
            Some(id) => id,
            None => self.session.until(Topic::Room, start).await,
        };
        Claim::new(&self.session, id?).result().await.map(drop)
    }

    /// Waits until the peer has room for a message, which the permit then sends without waiting.
    ///
    /// # Cancellation
    /// Nothing is sent or kept.
    pub async fn reserve(&self) -> Result<Permit<'_>> {
        Permit::new(self).await
    }

    /// The next message, or `None` once the peer has closed the connection.
    ///
    /// # Cancellation
    /// No message is lost.
    pub async fn recv(&self) -> Result<Option<Vec<u8>>> {
        let next = |session: &mut Session| match session.take_message() {
            Some(message) => Some(Ok(Some(message))),
            None => session.end_of_messages().map(|ending| ending.map(|()| None)),
        };
        self.session.until(Topic::Input, next).await
    }

    /// The next message, if one waits. When no more can come, the error is [`Error::Ended`].
    pub fn try_recv(&self) -> Result<Option<Vec<u8>>> {
        self.session.with(|session| match session.take_message() {
            Some(message) => Ok(Some(message)),
            None => {
                session.end_of_messages().unwrap_or(Ok(())).and(session.check_end()).map(|()| None)
            }
        })
    }

    /// Reads all of `source`. If a peer that you do not trust has stated its length, check that or
    /// set [`max_memory`](ConnectionOptions::max_memory).
    ///
    /// # Cancellation
    /// As for [`read_into`](Self::read_into).
    pub async fn read(&self, source: RemoteRegion) -> Result<Buffer> {
        drop(self.memory.charge(source.len)?);
        Error::check_limit("the length of the Read", source.len, isize::MAX as u64)?;
        self.read_into(self.domain.buffer(source.len as usize)?, source).await
    }

    /// Fills `sink`, up to its length, from the start of `source`. To fill a vector of your own,
    /// [adopt](ProtectionDomain::adopt) it.
    ///
    /// # Cancellation
    /// A transfer that waits behind many others never begins. One that has begun goes on, and its
    /// memory is dropped as soon as it ends. If the peer has stalled, [`abort`](Self::abort) ends it.
    pub async fn read_into(&self, sink: Buffer, source: RemoteRegion) -> Result<Buffer> {
        self.fetch(Verb::Read, sink, source).await
    }

    /// Writes `bytes` to the start of `target`. They are in place before the peer gets any message
    /// that is sent afterwards.
    ///
    /// # Cancellation
    /// As for [`read_into`](Self::read_into), so all the bytes are written or none.
    pub async fn write(&self, bytes: &[u8], target: RemoteRegion) -> Result<()> {
        self.write_from(self.domain.buffer_from(bytes)?, target).await.map(drop)
    }

    /// The same without a copy, from one piece of memory or a list. It hands the memory back.
    ///
    /// # Cancellation
    /// As for [`read_into`](Self::read_into).
    pub async fn write_from(
        &self,
        source: impl Into<Buffers>,
        target: RemoteRegion,
    ) -> Result<Buffers> {
        self.transfer(Verb::Write, source.into(), target).await
    }

    /// Adds to the aligned word at the start of `target`, and returns its old value.
    ///
    /// # Cancellation
    /// It may or may not take effect.
    pub async fn fetch_add(&self, target: RemoteRegion, add: u64) -> Result<u64> {
        self.atomic(target, Atomic::FetchAdd { add, mask: 0 }).await
    }

    /// Replaces the aligned word at the start of `target` with `swap` if it equals `compare`, and
    /// returns its old value.
    ///
    /// # Cancellation
    /// It may or may not take effect.
    pub async fn compare_swap(&self, target: RemoteRegion, compare: u64, swap: u64) -> Result<u64> {
        let (compare_mask, swap_mask) = (u64::MAX, u64::MAX);
        self.atomic(target, Atomic::CompareSwap { compare, compare_mask, swap, swap_mask }).await
    }

    /// Opens `slice` to this connection's peer and to no other, whatever its memory's own key
    /// allows. Only the slice of a [`Region`](crate::Region) can be opened to Writes and atomics,
    /// and only the software device has grants.
    pub fn grant(&self, slice: &Slice, access: Access) -> Result<Grant> {
        Grant::new(self, slice, access)
    }

    /// Finishes what this side has started, and the peer's Reads that have arrived, and waits for the
    /// peer to close too. It gives up when that makes no progress for one
    /// [linger](crate::Timeouts::linger). What the peer is still sending fails there.
    ///
    /// Merely dropping the connection also loses no message whose send has finished.
    ///
    /// # Cancellation
    /// The close goes on.
    pub async fn close(&self) -> Result<()> {
        self.session.with(Session::close);
        self.session.until(Topic::End, |session| session.result_of_close()).await
    }

    /// Ends the connection now, without waiting for the peer. Unfinished sends and transfers fail,
    /// and their memory is let go. `recv` yields the messages that have arrived, and then `None`.
    pub fn abort(&self) {
        self.session.with(|session| session.pair.backend.abort(rnic::End::Aborted));
    }

    /// Waits until the connection has ended, and returns why. Messages may still wait for `recv`.
    ///
    /// # Cancellation
    /// It changes nothing.
    pub async fn closed(&self) -> End {
        self.session.until(Topic::End, |session| session.end()).await
    }

    fn check_message(&self, message: &[u8]) -> Result<()> {
        let what = "the length of the message (see ConnectionOptions::max_message)";
        Error::check_limit(what, message.len() as u64, self.max_message as u64)
    }

    async fn atomic(&self, target: RemoteRegion, atomic: Atomic) -> Result<u64> {
        let mut word = [0; size_of::<u64>()];
        let result = self.fetch(Verb::Atomic(atomic), self.domain.buffer(word.len())?, target);
        word.copy_from_slice(&result.await?);
        Ok(u64::from_ne_bytes(word))
    }

    async fn fetch(&self, verb: Verb, sink: Buffer, source: RemoteRegion) -> Result<Buffer> {
        let buffers = self.transfer(verb, sink.into(), source).await?;
        Ok(buffers.into_buffers().next().expect("a transfer hands back what it was given"))
    }

    async fn transfer(&self, verb: Verb, local: Buffers, remote: RemoteRegion) -> Result<Buffers> {
        let transfer = Transfer::new(verb, local, remote, &self.domain, &self.memory)?;
        Claim::new(&self.session, self.session.with(|it| it.start_transfer(transfer)))
            .result()
            .await
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Introduction { local, peer, .. } = &self.introduction;
        f.debug_struct("Connection")
            .field("local", local)
            .field("peer", peer)
            .finish_non_exhaustive()
    }
}
