//! The socket by which `iwarp stat` and `iwarp fault` reach a running process.
//!
//! It is an abstract Unix socket, named by [`PREFIX`], the process's id, `/` and a random number.
//! Messages are MessagePack with named fields, since the two ends may be of different versions.
//! The process speaks first, with [`Answer::Ready`], so a stopped one is soon known, and never
//! finds a request that its sender has given up. One [`Request`] and one [`Answer`] follow.
//!
//! The worker only accepts. Each request gets a thread, since it walks all connections, and its
//! reader may be slow.

use std::{
    hash::{BuildHasher, RandomState},
    io::{self, BufReader, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    process,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    lock_order,
    os::{clock, descriptor::Private, thread, unix},
    progress::{
        poll_set::{Ready, Token},
        watch::Watch,
        worker::{Handler, Next, Worker},
    },
    stats::Stats,
    sync::Mutex,
};

/// How the socket's name begins.
pub const PREFIX: &str = "iwarp/control/";

const MAX_ASKERS: usize = 16;
const MAX_REQUEST: u64 = 64 << 10;
/// How long an asker may keep a thread waiting.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long to leave askers waiting when no descriptor is free.
const PAUSE: Duration = Duration::from_millis(50);

/// What a process is asked.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// For its figures.
    Stats,
    /// To add faults, written as in `IWARP_FAULT`.
    AddFaults(String),
    /// To remove all its faults.
    ClearFaults,
}

/// What a process says.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// It waits for the request.
    Ready,
    /// Its figures.
    Stats(Box<Stats>),
    /// It has done as it was asked.
    Done,
    /// It will not, and why.
    Refused(String),
}

/// Writes one message.
pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut bytes = Vec::new();
    let mut writer = rmp_serde::Serializer::new(&mut bytes).with_struct_map().with_human_readable();
    message.serialize(&mut writer).map_err(io::Error::other)?;
    to.write_all(&bytes)
}

/// Reads one message of at most `limit` bytes. Nothing may follow it before it has been answered.
pub fn receive<M: DeserializeOwned>(from: impl Read, limit: u64) -> io::Result<M> {
    use rmp_serde::decode::Error::{InvalidDataRead, InvalidMarkerRead};
    let reader = rmp_serde::Deserializer::new(BufReader::new(from.take(limit)));
    M::deserialize(&mut reader.with_human_readable()).map_err(|error| match error {
        InvalidMarkerRead(error) | InvalidDataRead(error) => error,
        other => io::Error::other(other),
    })
}

/// The listening end.
pub(crate) struct Server {
    listener: Arc<Private<UnixListener>>,
    watch: Mutex<lock_order::Listener, Watch>,
    /// Each thread holds a reference, by which they are counted.
    respond: Arc<fn(Request) -> Answer>,
}

impl Server {
    pub(crate) fn start(
        worker: Arc<Worker>,
        respond: fn(Request) -> Answer,
    ) -> io::Result<Arc<Self>> {
        // Containers may share a network namespace, and have the same process ids.
        let name = format!("{PREFIX}{}/{:x}", process::id(), RandomState::new().hash_one(()));
        let listener = Arc::new(unix::listen(&name, i32::MAX)?);
        let server = Arc::new_cyclic(|itself: &Weak<Self>| Self {
            watch: Mutex::new(Watch::new(worker, itself.clone(), Some(listener.clone()))),
            listener,
            respond: Arc::new(respond),
        });
        server.watch.lock().set_interest(Ready::INPUT)?;
        Ok(server)
    }

    fn admit(&self, asker: Private<UnixStream>) -> io::Result<()> {
        // A new socket has room for a refusal, so this never waits.
        let refuse = |why: &str| send(&*asker, &Answer::Refused(why.into()));
        if !unix::is_own_user_or_root(&asker) {
            return refuse("only its own user and root may ask");
        }
        if Arc::strong_count(&self.respond) > MAX_ASKERS {
            return refuse("too many are asking it at once");
        }
        let respond = self.respond.clone();
        thread::spawn("iwarp-control", move || _ = serve(&asker, &respond))
    }

    fn pause(&self) {
        let mut watch = self.watch.lock();
        let _ = watch.set_interest(Ready::empty());
        watch.wake_by(clock::now() + PAUSE);
    }
}

fn serve(asker: &UnixStream, respond: &fn(Request) -> Answer) -> io::Result<()> {
    asker.set_read_timeout(Some(PATIENCE))?;
    asker.set_write_timeout(Some(PATIENCE))?;
    send(asker, &Answer::Ready)?;
    let answer = match receive(asker, MAX_REQUEST) {
        Ok(request) => respond(request),
        Err(error) => Answer::Refused(format!("it cannot read the request: {error}")),
    };
    send(asker, &answer)
}

impl Handler for Server {
    fn ready(&self, _: Token, _: Ready) -> Next {
        match unix::accept(&self.listener) {
            Ok(asker) => _ = self.admit(asker),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => self.pause(),
        }
        Next::Unknown
    }

    fn timed_out(&self, _: Token, _: Instant) {
        let mut watch = self.watch.lock();
        watch.clear_deadline();
        let _ = watch.set_interest(Ready::INPUT);
    }
}
