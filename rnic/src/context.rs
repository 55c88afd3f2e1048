//! What the QPs, queues and listeners of one device share.

use std::{fmt, sync::Arc};

use crate::{injector::table::Injector, progress::worker::Workers, registry::Registry};

pub(crate) struct Context {
    pub(crate) workers: Arc<Workers>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) injector: Arc<Injector>,
}

impl Context {
    pub(crate) fn new(workers: Workers) -> Arc<Self> {
        let (workers, registry) = (Arc::new(workers), Arc::<Registry>::default());
        let injector = Injector::new(workers.clone(), registry.clone());
        Arc::new(Self { workers, registry, injector })
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}
