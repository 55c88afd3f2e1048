//! Connected queue pairs, made with nothing but the released API.

use std::{os::fd::BorrowedFd, time::Duration};

use iwarp::{
    Access, Buffer, Capacity, Completion, CompletionQueue, Config, ConnectionInfo, Device,
    Listener, ProtectionDomain, QueuePair, RemoteRegion, Work,
};
use rustix::event::{PollFd, PollFlags, poll};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub const ANY_PORT: &str = "127.0.0.1:0";
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const MOMENT: Duration = Duration::from_millis(20);
pub const READ_WRITE: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);

macro_rules! assert_is {
    ($value:expr, $($pattern:tt)+) => {
        match $value {
            $($pattern)+ => {}
            other => panic!("expected {}, got {other:?}", stringify!($($pattern)+)),
        }
    };
}
pub(crate) use assert_is;

/// One end of a low-level connection, with a domain of its own.
pub struct Side {
    pub domain: ProtectionDomain,
    pub queue: CompletionQueue,
    pub pair: QueuePair,
}

impl Side {
    pub fn new() -> Outcome<Self> {
        let device = Device::software();
        let (domain, queue) = (device.protection_domain()?, device.completion_queue(256)?);
        let pair = domain.queue_pair(&queue, &queue, Capacity::default())?;
        Ok(Self { domain, queue, pair })
    }

    pub fn next(&self) -> Outcome<Completion> {
        Ok(self.queue.wait_timeout(PATIENCE)?.ok_or("no completion")?)
    }

    pub fn perform(&self, work: Work<'_>) -> Outcome<Completion> {
        self.pair.post(work)?;
        let completion = self.next()?;
        completion.check()?;
        Ok(completion)
    }

    pub fn fetch(&self, source: RemoteRegion) -> Outcome<Buffer> {
        let sink = self.domain.buffer(source.len as usize)?;
        Ok(self.perform(Work::read(sink, source))?.into_buffer()?)
    }
}

pub fn listen(config: &Config) -> Outcome<Listener> {
    Ok(Device::software().listen(ANY_PORT.parse()?, config)?)
}

pub fn join(
    client: &QueuePair,
    server: &QueuePair,
    config: &Config,
) -> Outcome<[ConnectionInfo; 2]> {
    let listener = listen(config)?;
    client.connect(listener.address(), config, &[])?;
    server.accept(&mut listener.requests().next(), &[])?;
    Ok([client.wait_established()?, server.wait_established()?])
}

pub fn connected() -> Outcome<(Side, Side)> {
    let (client, server) = (Side::new()?, Side::new()?);
    join(&client.pair, &server.pair, &Config::default())?;
    Ok((client, server))
}

pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

pub fn is_readable(descriptor: BorrowedFd<'_>, wait: Duration) -> bool {
    let mut watched = [PollFd::new(&descriptor, PollFlags::IN)];
    poll(&mut watched, Some(&wait.try_into().unwrap())) == Ok(1)
}
