use std::sync::atomic::{AtomicU8, Ordering};

use iwarp_rnic as rnic;

use crate::{Error, ProtectionDomain, Result, Stag, backend};

/// A key that opens a part of a region to the peer of one queue pair, from a
/// [bind](crate::Work::bind) until it is invalidated by either side or dropped.
#[derive(Debug)]
pub struct Window {
    pub(crate) backend: rnic::Window,
    bindings: AtomicU8,
    _domain: ProtectionDomain,
}

impl Window {
    pub(crate) fn new(domain: &ProtectionDomain) -> Result<Self> {
        let backend = match domain.backend() {
            backend::Domain::Software(domain) => rnic::Window::new(domain)?,
            backend::Domain::RdmaCore(..) => return Err(Error::Unsupported("memory windows")),
        };
        Ok(Self { backend, bindings: AtomicU8::new(0), _domain: domain.clone() })
    }

    /// A key that differs from those of the last 255 bindings.
    pub(crate) fn next_key(&self) -> Stag {
        let step = self.bindings.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        Stag(self.backend.key().0 ^ u32::from(step))
    }
}
