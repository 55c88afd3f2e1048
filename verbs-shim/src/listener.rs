//! The server's side of connection set-up.

use std::{
    net::{SocketAddr, TcpStream},
    sync::Arc,
};

use iwarp_rnic as rnic;

use crate::{Config, Device, End, Error, Events, ReadDepths, Result, backend, fault::Call};

/// A listening port. Dropping it frees the port, and rejects the requests that wait.
///
/// It serves [`QueuePair`](crate::QueuePair)s; [`blocking::Listener`](crate::blocking::Listener)
/// is the simpler one. The [crate's example](crate) accepts a request, and this one rejects it:
///
/// ```
/// # use iwarp::*;
/// # let (device, config) = (Device::software(), Config::default());
/// # let queue = device.completion_queue(16)?;
/// # let client = device.protection_domain()?.queue_pair(&queue, &queue, Capacity::default())?;
/// let listener = device.listen("127.0.0.1:0".parse()?, &config)?;
/// client.connect(listener.address(), &config, b"version 1")?;
///
/// let mut request = listener.requests().next();
/// assert_eq!(request.private_data(), b"version 1");
/// request.reject(b"too old")?;
/// assert!(client.wait_established().is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Listener {
    backend: backend::Listener,
    requests: Arc<Events<ConnectRequest>>,
}

impl Listener {
    pub(crate) fn new(device: &Device, address: SocketAddr, config: &Config) -> Result<Self> {
        if device.is_software() {
            backend::admit(Call::Listen)?;
        }
        let requests = Arc::new(Events::new());
        let (queue, owner, settings) = (requests.clone(), device.clone(), config.clone());
        let observer = move |backend| queue.push(ConnectRequest::new(backend, &owner, &settings));
        let backend = device.backend().listen(address, config, observer);
        Ok(Self { backend: backend.map_err(|cause| Error::Listen { address, cause })?, requests })
    }

    /// The address, with the port that the system chose.
    pub fn address(&self) -> SocketAddr {
        self.backend.address()
    }

    /// The peers that wish to connect.
    pub fn requests(&self) -> &Events<ConnectRequest> {
        &self.requests
    }
}

/// A peer's wish to connect, to be [accepted](crate::QueuePair::accept) or
/// [rejected](Self::reject). Dropping it undecided rejects it.
#[derive(Debug)]
pub struct ConnectRequest {
    pub(crate) backend: backend::Incoming,
    device: Device,
    pub(crate) config: Config,
}

impl ConnectRequest {
    pub(crate) fn new(backend: backend::Incoming, device: &Device, config: &Config) -> Self {
        Self { backend, device: device.clone(), config: config.clone() }
    }

    /// Waits for a Request on a TCP stream that the application may have used before
    /// (RFC 5044 §7.1.3). The connection belongs to the software device.
    pub fn on_stream(stream: TcpStream, config: &Config) -> Result<Self> {
        rnic::Device::get().open().map_err(Error::from_rnic)?;
        let peer = stream.peer_addr().ok();
        let incoming = (rnic::Tcp::adopt(stream).map_err(rnic::End::from))
            .and_then(|tcp| rnic::Device::get().await_request(tcp, config))
            .map_err(|end| Error::Connect { peer, end: End::from_rnic(end) })?;
        let backend = backend::Incoming::Software(incoming);
        Ok(Self { backend, device: Device::software(), config: config.clone() })
    }

    /// The device whose queue pairs can accept it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The peer's address.
    pub fn peer(&self) -> SocketAddr {
        self.backend.peer()
    }

    /// The bytes that the peer's application sent along.
    pub fn private_data(&self) -> &[u8] {
        self.backend.private_data()
    }

    /// The peer's read depths, if it stated them.
    pub fn read_depths(&self) -> Option<ReadDepths> {
        self.backend.read_depths()
    }

    /// What it will be accepted with: at first, the listener's configuration.
    pub fn config_mut(&mut self) -> &mut Config {
        &mut self.config
    }

    /// Refuses the connection, with `private_data` as the reason.
    pub fn reject(&mut self, private_data: &[u8]) -> Result<()> {
        self.backend.reject(private_data)
    }
}
