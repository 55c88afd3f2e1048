use iwarp_rnic as rnic;

use super::{Connection, quota::Charge};
use crate::{Access, Error, RemoteRegion, Result, Slice, backend, fault::Call, memory::Use};

/// About what a grant itself takes.
const LEAST_CHARGE: u64 = 256;

/// One peer's right to use a [`Slice`], from [`grant`](crate::blocking::Connection::grant) until
/// this is dropped or the connection ends.
///
/// Dropping it revokes it at once, and never waits for the peer. In iWARP a request that finds its
/// key revoked ends its connection, so tell the peer first, and give it time.
#[derive(Debug)]
#[must_use = "dropping a grant revokes it"]
pub struct Grant {
    /// Dropped before the memory.
    _window: rnic::Window,
    _slice: Slice,
    _charge: Charge,
    remote: RemoteRegion,
}

impl Grant {
    pub(super) fn new(connection: &Connection, slice: &Slice, access: Access) -> Result<Self> {
        let writes = Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        if !(writes | Access::REMOTE_READ).contains(access) {
            return Err(Error::invalid("a grant can only allow remote Reads, Writes and atomics"));
        }
        let purpose = if access.intersects(writes) { Use::Sink } else { Use::Source };
        slice.check(connection.domain(), purpose)?;
        let (rnic::Sge { address, lkey, .. }, len) = (slice.origin(), slice.len() as u64);
        let charge = connection.memory.charge(len.max(LEAST_CHARGE))?;
        let window = connection.session.with(|session| {
            let pair = session.pair.backend.software().ok_or(Error::Unsupported("grants"))?;
            session.check_end()?;
            backend::admit(Call::AllocMw)?;
            pair.grant(lkey, address..address + len, access.rights()).map_err(Error::from_rnic)
        })?;
        let remote = RemoteRegion { address, len, key: window.key() };
        Ok(Self { _window: window, _slice: slice.clone(), _charge: charge, remote })
    }

    /// What the peer needs to know to use it. It is of no use on any other connection.
    pub fn remote(&self) -> RemoteRegion {
        self.remote
    }
}
