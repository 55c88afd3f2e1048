//! Protection domains.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use crate::memory::{keys::KeyTable, mapping::PdId};

/// A protection domain. A QP, and its peer, can use only the memory of its own. Clones are the same
/// domain.
#[derive(Debug, Clone)]
pub struct Pd(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    id: PdId,
    keys: Arc<KeyTable>,
    qps: AtomicUsize,
}

impl Pd {
    pub(crate) fn new(keys: Arc<KeyTable>) -> Self {
        Self(Arc::new(Shared { id: PdId::new(), keys, qps: AtomicUsize::new(0) }))
    }

    /// What marks memory as this domain's.
    #[inline]
    pub(super) fn id(&self) -> PdId {
        self.0.id
    }

    #[inline]
    pub(crate) fn keys(&self) -> &KeyTable {
        &self.0.keys
    }

    pub(crate) fn add_qp(&self) {
        self.0.qps.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn remove_qp(&self) {
        self.0.qps.fetch_sub(1, Ordering::Relaxed);
    }

    pub(super) fn has_several_qps(&self) -> bool {
        self.0.qps.load(Ordering::Relaxed) > 1
    }
}
