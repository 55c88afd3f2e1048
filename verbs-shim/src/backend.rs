//! The choice of back end, which each handle holds as an enum.

use std::{
    io,
    net::{SocketAddr, TcpStream},
    sync::Arc,
};

use iwarp_rnic::{self as rnic, Sge};

use crate::{
    Completion, Config, ConnectionInfo, PostError, ReadDepths, Result, Stag, Stage, Wake,
    completion::Ticket, completion_queue::Bell, lifecycle::Lifecycle,
};

/// Peers learn a region's address, so by default they learn only its place within a page.
const PAGE: u64 = 4096;

#[derive(Debug)]
pub(crate) enum Device {
    Software,
}

impl Device {
    pub(crate) fn domain(&self) -> Result<Domain> {
        match self {
            Self::Software => Ok(Domain::Software(rnic::Domain::default())),
        }
    }

    pub(crate) fn completion_queue(&self, size: u32, bell: Arc<Bell>) -> Result<CompletionQueue> {
        let observer = move |notice| bell.notify(notice);
        Ok(match self {
            Self::Software => {
                CompletionQueue::Software(rnic::CompletionQueue::new(size, observer)?)
            }
        })
    }

    pub(crate) fn listen(
        &self,
        address: SocketAddr,
        config: &Config,
        observer: impl Fn(Incoming) + Send + Sync + 'static,
    ) -> io::Result<Listener> {
        match self {
            Self::Software => {
                let port = rnic::Port::bind(address, rnic::PortOptions::default())?;
                let observer = move |incoming| observer(Incoming::Software(incoming));
                rnic::Listener::new(port, config, observer).map(Listener::Software)
            }
        }
    }
}

#[derive(Debug)]
pub(crate) enum Domain {
    Software(rnic::Domain),
}

/// Dropping it ends every access to the memory.
#[derive(Debug)]
pub(crate) struct Registration {
    pub(crate) local_key: Stag,
    pub(crate) remote_key: Stag,
    pub(crate) base: u64,
    _handle: Box<dyn std::any::Any + Send + Sync>,
}

/// What a queue pair is made of.
pub(crate) struct Parts<'a> {
    pub(crate) sends: &'a CompletionQueue,
    pub(crate) receives: &'a CompletionQueue,
    pub(crate) shared: Option<&'a SharedReceiveQueue>,
    pub(crate) capacity: rnic::Capacity,
    pub(crate) number: u32,
    pub(crate) lifecycle: Arc<Lifecycle>,
}

impl Domain {
    /// # Safety
    /// As for [`rnic::Region::register`].
    #[allow(unsafe_code)]
    pub(crate) unsafe fn register(
        &self,
        start: *mut u8,
        len: usize,
        base: Option<u64>,
        access: rnic::Access,
    ) -> Result<Registration> {
        match self {
            Self::Software(domain) => {
                let base = base.unwrap_or(start.addr() as u64 % PAGE);
                // SAFETY: the caller's promise is the one needed.
                let region = unsafe { rnic::Region::register(domain, start, len, base, access) }?;
                let (local_key, remote_key) = (region.key(), region.key());
                Ok(Registration { local_key, remote_key, base, _handle: Box::new(region) })
            }
        }
    }

    pub(crate) fn shared_receive_queue(
        &self,
        depth: u32,
        sges: u32,
        on_limit: impl Fn() + Send + Sync + 'static,
    ) -> Result<SharedReceiveQueue> {
        Ok(match self {
            Self::Software(domain) => SharedReceiveQueue::Software(rnic::SharedReceiveQueue::new(
                domain, depth, sges, on_limit,
            )?),
        })
    }

    pub(crate) fn queue_pair(&self, parts: Parts<'_>) -> Result<QueuePair> {
        let Parts { sends, receives, shared, capacity, number, lifecycle } = parts;
        match (self, sends, receives) {
            (
                Self::Software(domain),
                CompletionQueue::Software(sends),
                CompletionQueue::Software(receives),
            ) => {
                let options = rnic::QueuePairOptions {
                    domain: domain.clone(),
                    send_queue: sends.clone(),
                    receive_queue: receives.clone(),
                    shared_receives: shared.map(|SharedReceiveQueue::Software(it)| it.clone()),
                    capacity,
                    number,
                };
                let observer = move |event: rnic::Event<'_>| report(&lifecycle, event);
                Ok(QueuePair::Software(rnic::QueuePair::new(options, observer)?))
            }
        }
    }
}

fn report(lifecycle: &Lifecycle, event: rnic::Event<'_>) {
    match event {
        rnic::Event::Established(agreement, addresses) => lifecycle.established(ConnectionInfo {
            local: addresses.local,
            peer: addresses.peer,
            private_data: agreement.private_data.clone(),
            read_depths: agreement.read_depths,
            peer_must_send_first: agreement.peer_must_send_first,
            wire: Some(agreement.clone()),
        }),
        rnic::Event::Ended { end, .. } => lifecycle.ended(end.clone()),
        _ => {}
    }
}

#[derive(Debug, Clone)]
pub(crate) enum CompletionQueue {
    Software(rnic::CompletionQueue<Ticket>),
}

impl CompletionQueue {
    #[inline]
    pub(crate) fn poll(&self, max: usize, mut take: impl FnMut(Completion)) -> usize {
        match self {
            Self::Software(queue) => queue.poll(max, |completion| take(completion.into())),
        }
    }

    pub(crate) fn arm(&self, wake: Wake) -> Result<()> {
        match self {
            Self::Software(queue) => queue.arm(wake),
        }
        Ok(())
    }

    pub(crate) fn resize(&self, capacity: u32) -> Result<()> {
        match self {
            Self::Software(queue) => Ok(queue.resize(capacity)?),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) enum SharedReceiveQueue {
    Software(rnic::SharedReceiveQueue<Ticket>),
}

impl SharedReceiveQueue {
    pub(crate) fn post(&self, sges: &[Sge], ticket: Ticket) -> Result<(), PostError> {
        match self {
            Self::Software(queue) => Ok(queue.post(sges, ticket)?),
        }
    }

    pub(crate) fn set_limit(&self, limit: u32) -> Result<()> {
        match self {
            Self::Software(queue) => Ok(queue.set_limit(limit)?),
        }
    }
}

#[derive(Debug)]
pub(crate) enum QueuePair {
    Software(rnic::QueuePair<Ticket>),
}

impl QueuePair {
    pub(crate) fn connect(&self, peer: SocketAddr, config: &Config, data: &[u8]) -> Result<()> {
        match self {
            Self::Software(pair) => Ok(pair.connect(None, peer, config, data)?),
        }
    }

    pub(crate) fn connect_on_stream(
        &self,
        stream: TcpStream,
        config: &Config,
        data: &[u8],
    ) -> Result<()> {
        match self {
            Self::Software(pair) => Ok(pair.connect_on_stream(stream, config, data)?),
        }
    }

    pub(crate) fn accept(
        &self,
        incoming: &mut Incoming,
        config: &Config,
        data: &[u8],
    ) -> Result<()> {
        match (self, incoming) {
            (Self::Software(pair), Incoming::Software(it)) => Ok(pair.accept(it, config, data)?),
        }
    }

    #[inline]
    pub(crate) fn posting(&self) -> Posting<'_> {
        match self {
            Self::Software(pair) => Posting::Software(pair.posting()),
        }
    }

    pub(crate) fn stage(&self) -> Stage {
        match self {
            Self::Software(pair) => pair.stage(),
        }
    }

    pub(crate) fn peer(&self) -> Option<SocketAddr> {
        match self {
            Self::Software(pair) => pair.addresses().map(|addresses| addresses.peer),
        }
    }

    pub(crate) fn disconnect(&self) {
        match self {
            Self::Software(pair) => pair.disconnect(),
        }
    }
}

pub(crate) enum Posting<'a> {
    Software(rnic::Posting<'a, Ticket>),
}

impl Posting<'_> {
    #[inline]
    pub(crate) fn send(&mut self, work: rnic::Work<'_, Ticket>) -> Result<(), PostError> {
        match self {
            Self::Software(posting) => Ok(posting.send(work)?),
        }
    }

    #[inline]
    pub(crate) fn receive(&mut self, sges: &[Sge], ticket: Ticket) -> Result<(), PostError> {
        match self {
            Self::Software(posting) => Ok(posting.receive(sges, ticket)?),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Listener {
    Software(rnic::Listener),
}

impl Listener {
    pub(crate) fn address(&self) -> SocketAddr {
        match self {
            Self::Software(listener) => listener.address(),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Incoming {
    Software(rnic::Incoming),
}

impl Incoming {
    pub(crate) fn peer(&self) -> SocketAddr {
        match self {
            Self::Software(incoming) => incoming.addresses().peer,
        }
    }

    pub(crate) fn private_data(&self) -> &[u8] {
        match self {
            Self::Software(incoming) => incoming.private_data(),
        }
    }

    pub(crate) fn read_depths(&self) -> Option<ReadDepths> {
        match self {
            Self::Software(incoming) => incoming.read_depths(),
        }
    }

    pub(crate) fn reject(&mut self, private_data: &[u8]) -> Result<()> {
        match self {
            Self::Software(incoming) => Ok(incoming.reject(private_data)?),
        }
    }
}
