//! The choice of back end, which each handle holds as an enum.

use std::{
    io, mem,
    net::{SocketAddr, TcpStream},
    sync::Arc,
};

use iwarp_rnic::{self as rnic, Sge, fault::Call};

use crate::{
    Agreement, Completion, Config, ConnectionInfo, End, Error, PostError, ProtectionDomain,
    ReadDepths, Result, Stag, Stage, completion::Ticket, lifecycle::Lifecycle, rdma_core,
};

/// Peers learn a region's address, so by default they learn only its place within a page.
const PAGE: u64 = 4096;

/// The software RNIC, unless a fault says that this call is to fail.
#[inline]
pub(crate) fn admit(call: Call) -> Result<&'static rnic::Device> {
    let device = rnic::Device::get();
    device.admit(call).map(|()| device).map_err(Error::from_rnic)
}

/// The same for a post, which hands its memory back.
#[inline]
pub(crate) fn admit_post(call: Call, ticket: &mut Ticket) -> Result<(), PostError> {
    let refuse = |error| PostError { error, buffers: mem::take(&mut ticket.buffers) };
    admit(call).map(drop).map_err(refuse)
}

#[derive(Debug)]
pub(crate) enum Device {
    Software,
    RdmaCore(&'static rdma_core::Device),
}

impl Device {
    pub(crate) fn domain(&self) -> Result<Domain> {
        match self {
            Self::Software => Ok(Domain::Software(admit(Call::AllocPd)?.create_pd())),
            Self::RdmaCore(device) => Ok(Domain::RdmaCore(device, device.domain()?)),
        }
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
                rnic::Device::get().listen(port, config, observer).map(Listener::Software)
            }
            Self::RdmaCore(device) => {
                let observer = move |incoming| observer(Incoming::RdmaCore(incoming));
                rdma_core::Listener::new(device, address, config, observer).map(Listener::RdmaCore)
            }
        }
    }
}

#[derive(Debug)]
pub(crate) enum Domain {
    Software(rnic::Pd),
    RdmaCore(&'static rdma_core::Device, Arc<rdma_core::Pd>),
}

/// What keeps registered memory valid.
pub(crate) type Owner = Box<dyn std::any::Any + Send>;

/// Dropping it ends every access to the memory, and only then drops the [`Owner`].
#[derive(Debug)]
pub(crate) struct Registration {
    pub(crate) local_key: Stag,
    pub(crate) remote_key: Stag,
    pub(crate) base: u64,
    _handle: Box<dyn std::any::Any + Send>,
}

impl Registration {
    pub(crate) fn new(keys: [Stag; 2], base: u64, handle: impl Send + 'static) -> Self {
        Self { local_key: keys[0], remote_key: keys[1], base, _handle: Box::new(handle) }
    }
}

/// What a queue pair is made of.
pub(crate) struct Parts<'a> {
    pub(crate) domain: &'a ProtectionDomain,
    pub(crate) sends: &'a CompletionQueue,
    pub(crate) receives: &'a CompletionQueue,
    pub(crate) shared: Option<&'a rnic::SharedReceiveQueue<Ticket>>,
    pub(crate) capacity: rnic::Capacity,
    pub(crate) number: u32,
    pub(crate) lifecycle: Arc<Lifecycle>,
}

impl Domain {
    /// # Safety
    /// As for [`rnic::Region::register`], until `owner` is dropped.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn register(
        &self,
        start: *mut u8,
        len: usize,
        base: Option<u64>,
        access: rnic::Access,
        owner: Owner,
    ) -> Result<Registration> {
        match self {
            Self::Software(domain) => {
                admit(Call::RegMr)?;
                let base = base.unwrap_or(start.addr() as u64 % PAGE);
                // SAFETY: the bytes stay valid until `owner` is dropped, which the tuple does after
                // the region.
                let region = unsafe { rnic::Region::register(domain, start, len, base, access) };
                let region = region.map_err(Error::from_rnic)?;
                Ok(Registration::new([region.key(); 2], base, (region, owner)))
            }
            // SAFETY: the bytes stay valid until `owner` is dropped, and the back end takes it
            // over.
            Self::RdmaCore(_, pd) => unsafe { pd.register(start, len, base, access, owner) },
        }
    }

    pub(crate) fn shared_receive_queue(
        &self,
        depth: u32,
        sges: u32,
        on_limit: impl Fn() + Send + Sync + 'static,
    ) -> Result<rnic::SharedReceiveQueue<Ticket>> {
        match self {
            Self::Software(it) => admit(Call::CreateSrq)?
                .create_srq(it, depth, sges, rnic::Semantics::RUST, on_limit)
                .map_err(Error::from_rnic),
            Self::RdmaCore(..) => Err(Error::Unsupported("shared receive queues")),
        }
    }

    pub(crate) fn queue_pair(&self, parts: Parts<'_>) -> Result<QueuePair> {
        match self {
            Self::Software(domain) => {
                let options = rnic::QpOptions {
                    pd: domain.clone(),
                    send_cq: parts.sends.queue.clone(),
                    recv_cq: parts.receives.queue.clone(),
                    srq: parts.shared.cloned(),
                    capacity: parts.capacity,
                    semantics: rnic::Semantics::RUST,
                };
                let observer = move |event: rnic::Event<'_>| report(&parts.lifecycle, event);
                let pair = admit(Call::CreateQp)?.create_qp(options, parts.number, observer);
                pair.map(QueuePair::Software).map_err(Error::from_rnic)
            }
            Self::RdmaCore(device, pd) => {
                rdma_core::QueuePair::new(device, pd, parts).map(QueuePair::RdmaCore)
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
            wire: Some(Agreement {
                revision: agreement.revision,
                crc: agreement.crc,
                sends_markers: agreement.sends_markers,
                receives_markers: agreement.receives_markers,
                rtr: agreement.rtr,
                peer_read_depths: agreement.peer_read_depths,
            }),
        }),
        rnic::Event::Ended { end, .. } => lifecycle.ended(End::from_rnic(end.clone())),
        _ => return,
    }
    lifecycle.announce();
}

/// Both back ends complete into the software RNIC's kind of queue.
#[derive(Debug, Clone)]
pub(crate) struct CompletionQueue {
    pub(crate) queue: rnic::CompletionQueue<Ticket>,
    pub(crate) members: Arc<rdma_core::Members>,
}

impl CompletionQueue {
    pub(crate) fn new(
        capacity: u32,
        driven_by: rnic::DrivenBy<'_>,
        observer: impl Fn(rnic::Notice) + Send + Sync + 'static,
    ) -> Result<Self> {
        let queue = rnic::Device::get().create_cq(capacity, driven_by, observer);
        Ok(Self { queue: queue.map_err(Error::from_rnic)?, members: Arc::default() })
    }

    #[inline]
    pub(crate) fn poll(&self, max: usize, mut take: impl FnMut(Completion)) -> usize {
        if self.queue.is_empty() {
            self.members.drive();
        }
        self.queue.poll(max, |completion| take(completion.into()))
    }
}

#[derive(Debug)]
pub(crate) enum QueuePair {
    Software(rnic::QueuePair<Ticket>),
    RdmaCore(rdma_core::QueuePair),
}

impl QueuePair {
    pub(crate) fn connect(&self, peer: SocketAddr, config: &Config, data: &[u8]) -> Result<()> {
        match self {
            Self::Software(pair) => {
                admit(Call::Connect)?;
                pair.connect(rnic::Origin::Any, peer, config, data).map_err(Error::from_rnic)
            }
            Self::RdmaCore(pair) => pair.connect(peer, config, data),
        }
    }

    pub(crate) fn connect_on_stream(
        &self,
        stream: TcpStream,
        config: &Config,
        data: &[u8],
    ) -> Result<()> {
        match self {
            Self::Software(pair) => {
                admit(Call::Connect)?;
                pair.connect_on(rnic::Tcp::adopt(stream)?, config, data).map_err(Error::from_rnic)
            }
            Self::RdmaCore(_) => Err(Error::Unsupported("starting on a TCP stream")),
        }
    }

    pub(crate) fn accept(
        &self,
        incoming: &mut Incoming,
        config: &Config,
        data: &[u8],
    ) -> Result<()> {
        match (self, incoming) {
            (Self::Software(pair), Incoming::Software(it)) => {
                admit(Call::Accept)?;
                it.accept(pair, config, data).map_err(Error::from_rnic)
            }
            (Self::RdmaCore(pair), Incoming::RdmaCore(it)) => pair.accept(it, config, data),
            _ => Err(Error::invalid("the request came through another device")),
        }
    }

    #[inline]
    pub(crate) fn posting(&self) -> Posting<'_> {
        match self {
            Self::Software(pair) => Posting::Software(pair.posting()),
            Self::RdmaCore(pair) => Posting::RdmaCore(pair.posting()),
        }
    }

    pub(crate) fn stage(&self) -> Stage {
        match self {
            Self::Software(pair) => pair.stage(),
            Self::RdmaCore(pair) => pair.stage(),
        }
    }

    pub(crate) fn peer(&self) -> Option<SocketAddr> {
        match self {
            Self::Software(pair) => pair.addresses().map(|addresses| addresses.peer),
            Self::RdmaCore(pair) => pair.peer(),
        }
    }

    pub(crate) fn disconnect(&self) {
        match self {
            Self::Software(pair) => pair.disconnect(),
            Self::RdmaCore(pair) => pair.disconnect(),
        }
    }

    pub(crate) fn abort(&self, end: rnic::End) {
        match self {
            Self::Software(pair) => pair.abort(end),
            Self::RdmaCore(pair) => pair.abort(End::from_rnic(end)),
        }
    }

    /// For what only the software device can do.
    pub(crate) fn software(&self) -> Option<&rnic::QueuePair<Ticket>> {
        match self {
            Self::Software(pair) => Some(pair),
            Self::RdmaCore(_) => None,
        }
    }

    /// A number that grows while its own requests move data.
    pub(crate) fn progress(&self) -> u64 {
        match self {
            Self::Software(pair) => pair.own_progress(),
            Self::RdmaCore(pair) => pair.finished_sends(),
        }
    }
}

pub(crate) enum Posting<'a> {
    Software(rnic::Posting<'a, Ticket>),
    RdmaCore(rdma_core::Posting<'a>),
}

impl Posting<'_> {
    #[inline]
    pub(crate) fn send(&mut self, work: rnic::WorkRequest<'_, Ticket>) -> Result<(), PostError> {
        match self {
            Self::Software(posting) => Ok(posting.send(work)?),
            Self::RdmaCore(posting) => posting.send(work),
        }
    }

    /// The same for the last request of the batch.
    #[inline]
    pub(crate) fn send_last(
        &mut self,
        work: rnic::WorkRequest<'_, Ticket>,
    ) -> Result<(), PostError> {
        match self {
            Self::Software(posting) => Ok(posting.send_last(work)?),
            Self::RdmaCore(posting) => posting.send(work),
        }
    }

    /// Keeps the batch from waiting for others that may follow it.
    #[inline]
    pub(crate) fn hurry(&mut self) {
        if let Self::Software(posting) = self {
            posting.hurry();
        }
    }

    /// Says whether the requests so far leave when this is dropped.
    #[inline]
    pub(crate) fn ring_doorbell(&mut self, rings: bool) {
        match self {
            Self::Software(posting) => posting.ring_doorbell(rings),
            Self::RdmaCore(posting) => posting.rings_doorbell = rings,
        }
    }

    #[inline]
    pub(crate) fn receive(&mut self, sges: &[Sge], ticket: Ticket) -> Result<(), PostError> {
        match self {
            Self::Software(posting) => Ok(posting.receive(sges, ticket)?),
            Self::RdmaCore(posting) => posting.receive(sges, ticket),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Listener {
    Software(rnic::Listener),
    RdmaCore(rdma_core::Listener),
}

impl Listener {
    pub(crate) fn address(&self) -> SocketAddr {
        match self {
            Self::Software(listener) => listener.address(),
            Self::RdmaCore(listener) => listener.address,
        }
    }
}

#[derive(Debug)]
pub(crate) enum Incoming {
    Software(rnic::Incoming),
    RdmaCore(rdma_core::Incoming),
}

impl Incoming {
    pub(crate) fn peer(&self) -> SocketAddr {
        match self {
            Self::Software(incoming) => incoming.addresses().peer,
            Self::RdmaCore(incoming) => incoming.peer,
        }
    }

    pub(crate) fn local(&self) -> SocketAddr {
        match self {
            Self::Software(incoming) => incoming.addresses().local,
            Self::RdmaCore(incoming) => incoming.local,
        }
    }

    pub(crate) fn private_data(&self) -> &[u8] {
        match self {
            Self::Software(incoming) => incoming.private_data(),
            Self::RdmaCore(incoming) => &incoming.private_data,
        }
    }

    pub(crate) fn read_depths(&self) -> Option<ReadDepths> {
        match self {
            Self::Software(incoming) => incoming.read_depths(),
            Self::RdmaCore(incoming) => incoming.read_depths,
        }
    }

    pub(crate) fn reject(&mut self, private_data: &[u8]) -> Result<()> {
        match self {
            Self::Software(incoming) => incoming.reject(private_data).map_err(Error::from_rnic),
            Self::RdmaCore(incoming) => incoming.reject(private_data),
        }
    }
}
