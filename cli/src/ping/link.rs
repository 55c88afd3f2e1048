//! What both ends of a ping need: a connection, and its 16-byte messages.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, bail};
use iwarp::{
    Buffer, Capacity, Completion, CompletionQueue, Config, ConnectRequest, ConnectionInfo, Device,
    Error, QueuePair, RemoteRegion, Status, Work,
};
use iwarp_rdmap::Remote;

use crate::advert::Advert;

#[derive(Debug)]
pub struct Link {
    pub pair: QueuePair,
    pub info: ConnectionInfo,
    sends: CompletionQueue,
    receives: CompletionQueue,
    patience: Duration,
}

impl Link {
    pub fn connect(device: &Device, server: SocketAddr, config: &Config) -> Result<Self> {
        Self::new(device, config.timeouts.dead_peer, |pair| pair.connect(server, config, &[]))
    }

    pub fn accept(mut request: ConnectRequest) -> Result<Self> {
        let (device, patience) =
            (request.device().clone(), request.config_mut().timeouts.dead_peer);
        Self::new(&device, patience, |pair| pair.accept(&mut request, &[]))
    }

    fn new(
        device: &Device,
        patience: Duration,
        start: impl FnOnce(&QueuePair) -> iwarp::Result<()>,
    ) -> Result<Self> {
        let domain = device.protection_domain()?;
        let (sends, receives) = (device.completion_queue(4)?, device.completion_queue(4)?);
        let pair = domain.queue_pair(&sends, &receives, Capacity::new(4, 4))?;
        pair.post_receive(0, domain.buffer(Advert::LEN)?)?;
        start(&pair)?;
        Ok(Self { info: pair.wait_established()?, pair, sends, receives, patience })
    }

    /// Posts a request, and waits for it to finish.
    pub fn perform(&self, work: Work<'_>) -> Result<Completion> {
        self.pair.post(work)?;
        self.wait(&self.sends)
    }

    /// Sends a region's description. In the server's messages it means nothing.
    pub fn tell(&self, region: RemoteRegion) -> Result<()> {
        let at = Remote { stag: region.key, offset: region.address };
        self.perform(Work::send(&Advert { at, len: region.len as u32 }.to_bytes())).map(drop)
    }

    /// Waits for the peer's next message.
    pub fn hear(&self) -> Result<RemoteRegion> {
        let message: Buffer = self.wait(&self.receives)?.into_buffer()?;
        let Some(Advert { at, len }) = Advert::parse(&message) else {
            bail!("the peer does not speak rping: it sent {} bytes, not 16", message.len());
        };
        self.pair.post_receive(0, message)?;
        Ok(RemoteRegion { address: at.offset, key: at.stag, len: len.into() })
    }

    fn wait(&self, queue: &CompletionQueue) -> Result<Completion> {
        let completion = queue.wait_timeout(self.patience)?;
        let completion = completion
            .with_context(|| format!("the peer has not answered for {:?}", self.patience))?;
        match completion.status {
            Status::Success => Ok(completion),
            _ => Err(Error::Ended(self.pair.drain()).into()),
        }
    }
}
