//! Connecting and accepting.

use std::net::SocketAddr;

use iwarp_rnic::{self as rnic, PollGroup};
use iwarp_rsocket::{MAX_CONTROLS, Terms, Word};

use super::{
    Sizes, Socket, StreamOptions,
    memory::Memory,
    session::{CONTROL_SENDS, INLINE, Session},
};
use crate::{
    Capacity, ConnectRequest, Device, Error, QueuePair, Result, attempts,
    driver::{Executor, Handle, Queues, Topic},
};

/// What a new stream is made of.
#[derive(Debug, Clone)]
pub(crate) struct Recipe {
    pub(crate) device: Device,
    pub(crate) sizes: Sizes,
    pub(crate) group: PollGroup,
    pub(crate) executor: Executor,
}

impl Recipe {
    /// For streams that are polled together with the others of the calling thread.
    pub(crate) fn new(device: Device, sizes: Sizes, executor: Executor) -> Self {
        Self { device, sizes, group: rnic::Device::get().poll_group(), executor }
    }

    /// Has `begin` connect or accept with the private data that it is given.
    pub(crate) fn start(
        &self,
        peers: Option<&Terms>,
        begin: impl FnOnce(&QueuePair, &[u8]) -> Result<()>,
    ) -> Result<Handle<Session>> {
        let (domain, sizes) = (self.device.protection_domain()?, self.sizes);
        let receives = u32::from(sizes.receives + MAX_CONTROLS);
        let mut capacity = Capacity::new(u32::from(sizes.sends) + CONTROL_SENDS, receives);
        (capacity.sges, capacity.inline) = (1, INLINE as u32);
        let (queues, wiring) = Queues::new(&domain, capacity, self.group.clone())?;
        let (memory, words) =
            (Memory::new(&domain, sizes)?, domain.pool(receives as usize, Word::LEN)?);
        while let Some(word) = words.take() {
            queues.pair.post_receive(0, word)?;
        }
        begin(&queues.pair, &memory.terms.encode())?;
        Ok(wiring.start(self.executor, |driver| {
            Session::new(queues, memory, sizes.sends, peers, driver)
        }))
    }

    /// It does not wait for the handshake, so that a slow peer keeps no other waiting.
    pub(super) fn accept(&self, request: &mut ConnectRequest, peers: &Terms) -> Result<Socket> {
        let (local, peer) = (request.backend.local(), request.peer());
        let session = self.start(Some(peers), |pair, own| pair.accept(request, own))?;
        Ok(Socket { session, local, peer })
    }
}

impl Socket {
    /// Connects to the first of `addresses` that answers.
    pub(crate) async fn to_any(
        addresses: impl Iterator<Item = SocketAddr>,
        options: &StreamOptions,
        executor: Executor,
    ) -> Result<Self> {
        attempts::first_to_succeed(addresses, |peer| Self::to(peer, options, executor)).await
    }

    async fn to(peer: SocketAddr, options: &StreamOptions, executor: Executor) -> Result<Self> {
        let recipe = Recipe::new(options.device_for(peer)?, options.sizes()?, executor);
        let session = recipe.start(None, |pair, own| pair.connect(peer, &options.config, own))?;
        let connected = session.until(Topic::Room, Session::connected).await;
        connected.map_err(|end| Error::Connect { peer: Some(peer), end })?;
        let info = session.with(|it| it.pair().lifecycle.outcome.get(|it| it.info.clone()));
        Ok(Self { session, local: info.expect("it is established").local, peer })
    }
}
