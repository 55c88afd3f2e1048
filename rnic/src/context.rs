//! What the QPs, queues and listeners of one device share.

use std::{fmt, sync::Arc};

use crate::{progress::worker::Workers, registry::Registry};

pub(crate) struct Context {
    pub(crate) workers: Arc<Workers>,
    pub(crate) registry: Arc<Registry>,
}

impl Context {
    pub(crate) fn new(workers: Workers) -> Arc<Self> {
        Arc::new(Self { workers: Arc::new(workers), registry: Arc::default() })
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}
