//! Devices, and what each can do.

use std::{net::SocketAddr, sync::Arc};

use iwarp_rnic::limits;

use crate::{CompletionQueue, Config, Error, Listener, ProtectionDomain, Result, RtrSet, backend};

/// What a device can do, and how much.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The ready-to-receive messages that can open a connection.
    pub rtr: RtrSet,
    /// Whether a server's requests wait for the client's application, unless the client sends a
    /// ready-to-receive message. [`ConnectionInfo`](crate::ConnectionInfo) tells for each
    /// connection.
    pub client_sends_first: bool,
    /// Whether CRCs, markers and the MPA revision follow the [`Config`], and are reported.
    pub wire_options: bool,
    /// Whether a message waits for a receive to be posted. If not, it ends the connection.
    pub waits_for_receives: bool,
    /// Whether an error is reported with the cause that its Terminate gave.
    pub terminate_causes: bool,
    /// Whether MPA can start on a TCP stream of the application's.
    pub used_streams: bool,
    /// Immediate Data (RFC 7306).
    pub immediates: bool,
    /// Atomics (RFC 7306).
    pub atomics: bool,
    /// Memory windows, and the invalidation of keys.
    pub windows: bool,
    /// Shared receive queues.
    pub shared_receives: bool,
    /// The resizing of completion queues, and survival of their overflow.
    pub elastic_completion_queues: bool,
    /// Bytes in a message.
    pub max_message: u32,
    /// Requests in a send or receive queue.
    pub max_queue_depth: u32,
    /// Completions in a completion queue.
    pub max_completions: u32,
    /// Entries in a scatter/gather list.
    pub max_sges: u32,
    /// Bytes that a request can carry inline.
    pub max_inline: u32,
    /// Reads and atomics outstanding in each direction.
    pub max_read_depth: u16,
}

const SOFTWARE: Capabilities = Capabilities {
    rtr: RtrSet::ALL,
    client_sends_first: false,
    wire_options: true,
    waits_for_receives: true,
    terminate_causes: true,
    used_streams: true,
    immediates: true,
    atomics: true,
    windows: true,
    shared_receives: true,
    elastic_completion_queues: true,
    max_message: limits::MESSAGE,
    max_queue_depth: limits::QUEUE_DEPTH,
    max_completions: limits::COMPLETIONS,
    max_sges: limits::SGES,
    max_inline: limits::INLINE,
    max_read_depth: limits::READ_DEPTH,
};

/// An RDMA device. Clones are the same device.
///
/// ```
/// let device = iwarp::Device::open("iwarp0")?;
/// assert!(device.is_software() && device.capabilities().atomics);
/// # Ok::<(), iwarp::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Device(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    name: String,
    capabilities: Capabilities,
    backend: backend::Device,
}

impl Device {
    /// The software RNIC, `iwarp0`, which serves every local address.
    pub fn software() -> Self {
        let name = iwarp_rnic::DEVICE_NAME.into();
        Self(Arc::new(Inner { name, capabilities: SOFTWARE, backend: backend::Device::Software }))
    }

    /// Every device of this host, the software one first.
    pub fn list() -> Vec<Self> {
        vec![Self::software()]
    }

    /// The device with this name.
    pub fn open(name: &str) -> Result<Self> {
        let devices = Self::list();
        devices.iter().find(|device| device.name() == name).cloned().ok_or_else(|| {
            let names: Vec<_> = devices.iter().map(Self::name).collect();
            let reason = format!("there is none of that name; this host has {}", names.join(", "));
            Error::Device { name: name.into(), reason }
        })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether it is this crate's own software RNIC.
    pub fn is_software(&self) -> bool {
        matches!(self.0.backend, backend::Device::Software)
    }

    /// What it can do.
    pub fn capabilities(&self) -> &Capabilities {
        &self.0.capabilities
    }

    /// A new protection domain.
    pub fn protection_domain(&self) -> Result<ProtectionDomain> {
        ProtectionDomain::new(self)
    }

    /// A new queue with room for `capacity` completions.
    pub fn completion_queue(&self, capacity: u32) -> Result<CompletionQueue> {
        CompletionQueue::new(self, capacity)
    }

    /// Listens for connections. Port 0 lets the system choose.
    pub fn listen(&self, address: SocketAddr, config: &Config) -> Result<Listener> {
        Listener::new(self, address, config)
    }

    pub(crate) fn backend(&self) -> &backend::Device {
        &self.0.backend
    }
}
