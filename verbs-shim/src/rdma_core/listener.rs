//! Listening through rdma_cm.

use std::{
    fmt, io,
    net::SocketAddr,
    sync::{Arc, Weak},
};

use super::{
    Device, PORT_RETRIES,
    ffi::{CmEvent, CmId},
    pump::{DeviceEvent, Handler, Pump, Subscription},
};
use crate::{Config, Error, ReadDepths, Result, error::PRIVATE_DATA_LEN};

#[derive(Debug)]
pub(crate) struct Listener {
    _subscription: Subscription,
    _id: CmId,
    _request_handler: Arc<RequestHandler>,
    pub(crate) address: SocketAddr,
}

struct RequestHandler {
    device: &'static Device,
    observer: Box<dyn Fn(Incoming) + Send + Sync>,
}

impl Listener {
    pub(crate) fn new(
        device: &'static Device,
        address: SocketAddr,
        config: &Config,
        observer: impl Fn(Incoming) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        if !address.ip().is_unspecified() && !device.serves(address) {
            let why = format!("the device {} does not serve that address", device.name);
            return Err(io::Error::new(io::ErrorKind::AddrNotAvailable, why));
        }
        let request_handler = Arc::new(RequestHandler { device, observer: Box::new(observer) });
        let (pump, handler): (_, Weak<RequestHandler>) =
            (Pump::get()?, Arc::downgrade(&request_handler));
        let listen = || {
            let id = pump.channel.create_id()?;
            id.bind(address)?;
            let subscription = pump.subscribe(id.key(), handler.clone());
            id.listen(config.backlog).map(|()| (subscription, id))
        };
        let retries = if address.port() == 0 { PORT_RETRIES } else { 0 };
        let (subscription, id) =
            (0..retries).fold(listen(), |tried, _| tried.or_else(|_| listen()))?;
        let address = id.local().unwrap_or(address);
        Ok(Self {
            _subscription: subscription,
            _id: id,
            _request_handler: request_handler,
            address,
        })
    }
}

impl Handler for RequestHandler {
    fn handle(&self, event: DeviceEvent) {
        let DeviceEvent::Connection(event) = event else { return };
        let CmEvent { requester: Some(id), private_data, .. } = event else { return };
        let (Some(local), Some(peer)) = (id.local(), id.peer()) else { return };
        let read_depths =
            self.device.driver.peers_depths(event.initiator_depth, event.responder_resources);
        // A wildcard listener hears from every device.
        let is_ours = id.device() == self.device.context.key();
        let incoming =
            Incoming { id: Some(id), device: self.device, local, peer, private_data, read_depths };
        if is_ours {
            (self.observer)(incoming);
        }
    }
}

impl fmt::Debug for RequestHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestHandler").finish_non_exhaustive()
    }
}

/// A connection request. Dropping it undecided rejects it.
#[derive(Debug)]
pub(crate) struct Incoming {
    id: Option<CmId>,
    pub(super) device: &'static Device,
    pub(crate) local: SocketAddr,
    pub(crate) peer: SocketAddr,
    pub(crate) private_data: Vec<u8>,
    pub(crate) read_depths: Option<ReadDepths>,
}

impl Incoming {
    /// Takes the identifier for an answer that carries `private_data`.
    pub(super) fn decide(&mut self, private_data: &[u8]) -> Result<CmId> {
        self.device.check_private_data(private_data)?;
        self.id.take().ok_or_else(|| Error::invalid("the request is already accepted or rejected"))
    }

    pub(crate) fn reject(&mut self, private_data: &[u8]) -> Result<()> {
        Ok(self.decide(private_data)?.reject(private_data)?)
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        let _ = self.id.take().map(|id| id.reject(&[]));
    }
}

impl Device {
    pub(super) fn check_private_data(&self, data: &[u8]) -> Result<()> {
        let limit = self.capabilities.max_private_data.into();
        Error::check_limit(PRIVATE_DATA_LEN, data.len() as u64, limit)
    }
}
