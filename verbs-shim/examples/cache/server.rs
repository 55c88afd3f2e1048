//! The server: a task for each client, which grants it values and revokes them.

use std::{
    collections::VecDeque,
    io, mem,
    net::SocketAddr,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use bytes::Bytes;
use iwarp::{
    Access, Grant, Slice,
    tokio::{Connection, Listener},
};
use tokio::{
    select,
    signal::unix::{SignalKind, signal},
    sync::{Notify, watch},
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    protocol::{self, Reply, Request, VERSION},
    store::Store,
};

/// How long a client has to finish a Read after a recall, or to make room for a message.
const GRACE: Duration = Duration::from_millis(500);
const MAX_CLIENTS: usize = 256;
/// About half is for its messages, and the rest for the values that it may read.
const MEMORY_PER_CLIENT: usize = 128 << 20;

/// Completes at SIGINT or SIGTERM.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

pub struct Server {
    listener: Listener,
    store: Arc<Mutex<Store<Value>>>,
}

struct Value {
    bytes: Bytes,
    /// The same bytes, registered.
    slice: Slice,
    /// The sessions that have granted it, to be told when it is evicted or replaced.
    readers: Vec<Weak<Notify>>,
}

impl Drop for Value {
    fn drop(&mut self) {
        self.readers.iter().filter_map(Weak::upgrade).for_each(|reader| reader.notify_one());
    }
}

impl Server {
    pub async fn bind(address: &str, capacity: usize) -> io::Result<Self> {
        let mut options = protocol::options()?;
        (options.max_connections, options.max_memory) =
            (Some(MAX_CLIENTS), Some(MEMORY_PER_CLIENT));
        let listener = Listener::bind_with(address, &options).await?;
        Ok(Self { listener, store: Arc::new(Mutex::new(Store::new(capacity))) })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// Serves until `stop`, and then lets every client finish what it has begun.
    pub async fn run(self, stop: impl Future<Output = ()>) -> io::Result<()> {
        let (mut sessions, mut stop) = (JoinSet::new(), std::pin::pin!(stop));
        let (running, stopped) = watch::channel(());
        loop {
            let request = select! {
                request = self.listener.request() => request?,
                Some(_) = sessions.join_next() => continue,
                () = &mut stop => break,
            };
            let peer = request.peer();
            let accepted = match request.private_data() {
                VERSION => request.accept().map(|client| {
                    sessions.spawn(Session::new(client, self.store.clone()).run(stopped.clone()));
                }),
                _ => request.reject(b"this server speaks another version"),
            };
            accepted.unwrap_or_else(|error| eprintln!("{peer}: {error}"));
        }
        drop((self.listener, running));
        sessions.join_all().await;
        Ok(())
    }
}

struct Session {
    client: Connection,
    store: Arc<Mutex<Store<Value>>>,
    /// Tells that a value has gone for which the client has a grant.
    evictions: Arc<Notify>,
    grants: Vec<Grant>,
    /// Grants that the client has been told to forget, and when they are revoked.
    recalled: VecDeque<(Instant, Vec<Grant>)>,
}

impl Session {
    fn new(client: Connection, store: Arc<Mutex<Store<Value>>>) -> Self {
        let (evictions, grants, recalled) = Default::default();
        Self { client, store, evictions, grants, recalled }
    }

    async fn run(mut self, stopped: watch::Receiver<()>) {
        if let Err(error) = self.serve(stopped).await {
            eprintln!("{}: {error}", self.client.peer());
            // A drop would go on trying to deliver its messages.
            self.client.abort();
        }
    }

    async fn serve(&mut self, mut stopped: watch::Receiver<()>) -> io::Result<()> {
        loop {
            let revocation = self.recalled.front().map(|(deadline, _)| *deadline);
            select! {
                message = self.client.recv() => match message? {
                    Some(message) => self.answer(message.into()).await?,
                    None => return Ok(()),
                },
                () = self.evictions.notified() => self.recall().await?,
                () = sleep_until(revocation.unwrap_or_else(Instant::now)), if revocation.is_some() => {
                    self.recalled.pop_front();
                }
                // The grants outlast the close, and so do the Reads under way.
                _ = stopped.changed() => return Ok(self.client.close().await?),
            }
        }
    }

    async fn answer(&mut self, message: Bytes) -> io::Result<()> {
        let reply = match Request::parse(&message)? {
            Request::Find { key } => self.find(key),
            Request::Put { key, value } => self.put(key, message.slice_ref(value))?,
        };
        self.tell(&reply).await
    }

    fn put(&self, key: &[u8], bytes: Bytes) -> io::Result<Vec<u8>> {
        let (slice, len) = (self.client.domain().share(bytes.clone())?, bytes.len());
        let mut store = self.store.lock().expect("no session has panicked");
        store.put(key.to_vec(), Value { bytes, slice, readers: Vec::new() }, len);
        Ok(Reply::Stored.encode())
    }

    fn find(&mut self, key: &[u8]) -> Vec<u8> {
        let mut store = self.store.lock().expect("no session has panicked");
        let Some(value) = store.get_mut(key) else { return Reply::Missing.encode() };
        // It fails when the client has all the memory that it may, and on a device without grants.
        let Ok(grant) = self.client.grant(&value.slice, Access::REMOTE_READ) else {
            return Reply::Value(&value.bytes).encode();
        };
        let this = Arc::downgrade(&self.evictions);
        value.readers.retain(|reader| reader.strong_count() > 0 && !reader.ptr_eq(&this));
        value.readers.push(this);
        let reply = Reply::Location(grant.remote());
        self.grants.push(grant);
        reply.encode()
    }

    /// One notice for all its grants, so that an idle client needs no further one.
    async fn recall(&mut self) -> io::Result<()> {
        if !self.grants.is_empty() {
            self.tell(&Reply::Recall.encode()).await?;
            self.recalled.push_back((Instant::now() + GRACE, mem::take(&mut self.grants)));
        }
        Ok(())
    }

    async fn tell(&self, message: &[u8]) -> io::Result<()> {
        Ok(timeout(GRACE, self.client.reserve()).await??.send(message)?)
    }
}
