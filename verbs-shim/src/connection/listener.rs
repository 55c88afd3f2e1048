use std::{future::poll_fn, io::ErrorKind, net::SocketAddr};

use super::{
    Connection, ConnectionOptions, Executor, Introduction,
    quota::{Charge, Quota},
    setup::memory_quota,
    terms::Terms,
};
use crate::{ConnectRequest, Error, ProtectionDomain, Result, attempts};

/// Accepts [`Connection`]s, which all share its [domain](Self::domain).
///
/// [`Connection`]'s example uses one.
#[derive(Debug)]
pub struct Listener {
    listener: crate::Listener,
    domain: ProtectionDomain,
    options: ConnectionOptions,
    seats: Quota,
    executor: Executor,
}

impl Listener {
    /// Listens on the first of `addresses` that it can.
    pub(crate) fn on_any(
        addresses: impl Iterator<Item = SocketAddr>,
        options: &ConnectionOptions,
        executor: Executor,
    ) -> Result<Self> {
        let bind = |address| {
            let domain = options.domain_for(address)?;
            // Options that no connection could have are refused now.
            memory_quota(options, Terms::new(options, &domain)?)?;
            let listener = domain.device().listen(address, &options.config)?;
            let seats = Quota::new("the number of connections", options.max_connections);
            Ok(Self { listener, domain, options: options.clone(), seats, executor })
        };
        attempts::first_to_bind(addresses, bind)
    }

    /// The address, with the port that the system chose.
    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// Where to get regions that every client may use.
    pub fn domain(&self) -> &ProtectionDomain {
        &self.domain
    }

    /// Accepts the next [request](Self::request). Cancelling it loses none.
    pub async fn accept(&self) -> Result<Connection> {
        loop {
            let request = self.request().await?;
            let peer = request.peer();
            match request.accept() {
                // A peer that takes no parts decides how much that is.
                Err(Error::Io(error)) if error.kind() == ErrorKind::OutOfMemory => {
                    tracing::warn!(%peer, "{error}; the client is rejected");
                }
                accepted => return accepted,
            }
        }
    }

    /// The next peer that wishes to connect. Those that are no `Connection`, or that are more than
    /// [`max_connections`](ConnectionOptions::max_connections), are rejected. Cancelling it loses none.
    pub async fn request(&self) -> Result<Request> {
        loop {
            poll_fn(|context| self.executor.poll_budget(context)).await;
            let mut request = self.listener.requests().next_unbudgeted().await;
            let (local, peer) = (request.backend.local(), request.peer());
            let introduction = Introduction::parse(local, peer, request.private_data());
            let (error, reason) = match (introduction, self.seats.charge(1)) {
                (Ok(introduction), Ok(seat)) => {
                    let (domain, options) = (self.domain.clone(), self.options.clone());
                    let executor = self.executor;
                    return Ok(Request { request, introduction, domain, options, executor, seat });
                }
                (Err(error), _) => (error, "this server accepts only iwarp's Connection"),
                (_, Err(error)) => (error, "this server has too many connections"),
            };
            tracing::info!(%peer, "{error}");
            let _ = request.reject(reason.as_bytes());
        }
    }
}

/// A peer's wish to connect. Dropping it undecided rejects it.
#[derive(Debug)]
pub struct Request {
    request: ConnectRequest,
    introduction: Introduction,
    /// The listener's.
    domain: ProtectionDomain,
    options: ConnectionOptions,
    executor: Executor,
    seat: Charge,
}

impl Request {
    /// The peer's address.
    pub fn peer(&self) -> SocketAddr {
        self.introduction.peer
    }

    /// The peer's [`ConnectionOptions::private_data`].
    pub fn private_data(&self) -> &[u8] {
        &self.introduction.private_data
    }

    /// What it will be accepted with: at first, the listener's options.
    pub fn options_mut(&mut self) -> &mut ConnectionOptions {
        &mut self.options
    }

    /// Accepts it, without waiting for the peer. The connection can be used at once.
    pub fn accept(mut self) -> Result<Connection> {
        let own = (self.options.domain.as_ref().unwrap_or(&self.domain), &self.options);
        Connection::accepting(&mut self.request, self.introduction, own, self.executor, self.seat)
    }

    /// Refuses it. The peer finds the `reason` in [`End::Rejected`](crate::End::Rejected).
    pub fn reject(mut self, reason: &[u8]) -> Result<()> {
        self.request.reject(reason)
    }
}
