use std::net::SocketAddr;

use super::{Connection, ConnectionOptions, credit::Terms};
use crate::{Error, ProtectionDomain, Result};

/// Accepts [`Connection`]s, which all share its [domain](Self::domain).
///
/// [`Connection`]'s example uses one.
#[derive(Debug)]
pub struct Listener {
    listener: crate::Listener,
    domain: ProtectionDomain,
    terms: Terms,
}

impl Listener {
    /// Listens on the first of `addresses` that it can.
    pub(crate) fn on_any(
        addresses: impl Iterator<Item = SocketAddr>,
        options: &ConnectionOptions,
    ) -> Result<Self> {
        let bind = |address| {
            let (terms, domain) = (Terms::new(options)?, options.domain_for(address)?);
            Ok(Self { listener: domain.device().listen(address, &options.config)?, domain, terms })
        };
        let mut attempts = addresses.map(bind);
        let first = attempts.next().ok_or_else(|| Error::invalid("the name has no address"))?;
        first.or_else(|error| attempts.find(Result::is_ok).unwrap_or(Err(error)))
    }

    /// The address, with the port that the system chose.
    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// Where to get regions that every client may use.
    pub fn domain(&self) -> &ProtectionDomain {
        &self.domain
    }

    /// The next connection. Peers that are no `Connection` are rejected. Dropping the future loses
    /// none.
    pub async fn accept(&self) -> Result<Connection> {
        loop {
            let mut request = self.listener.requests().next_async().await;
            match Terms::parse(request.private_data()) {
                Ok(peers) => {
                    return Connection::accepting(request, &self.domain, [self.terms, peers]);
                }
                Err(error) => {
                    tracing::info!(peer = %request.peer(), "{error}");
                    let _ = request.reject(b"this server accepts only iwarp's Connection");
                }
            }
        }
    }
}
