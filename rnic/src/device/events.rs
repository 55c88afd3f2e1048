//! Hearing of what happens to the device as a whole.

use std::{fmt, sync::Arc};

use crate::{
    counters::Counts,
    device::Device,
    registry::{DeviceEvent, Entry, Object},
};

/// An observer of the device, which is called for as long as this lives.
pub struct Subscription {
    _observer: Arc<dyn Object>,
    _entry: Entry,
}

struct Observer<F>(F);

impl<F: Fn(DeviceEvent) + Send + Sync> Object for Observer<F> {
    fn announce(&self, event: DeviceEvent) {
        (self.0)(event);
    }
}

impl Device {
    /// Has the worker call `observer` with each event, before it acts on any connection.
    pub fn subscribe(
        &self,
        observer: impl Fn(DeviceEvent) + Send + Sync + 'static,
    ) -> Subscription {
        let observer: Arc<dyn Object> = Arc::new(Observer(observer));
        let _entry = self.context.registry.enter(Arc::downgrade(&observer));
        Subscription { _observer: observer, _entry }
    }

    /// From now on, has `observer` told what has passed the port: within half a second, and at exit.
    /// If it returns false, it is told again later. Only the first call counts.
    pub fn observe_counts(&self, observer: fn(&Counts) -> bool) {
        let _ = self.context.counters.observer.set(observer);
    }

    /// Has it told now.
    pub fn flush_counts(&self) {
        self.context.counters.flush();
    }

    /// Whether a fault has made it fail.
    pub fn has_failed(&self) -> bool {
        self.context.injector.has_failed()
    }

    /// Whether a fault keeps its port down.
    pub fn is_port_down(&self) -> bool {
        self.context.injector.is_port_down()
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
