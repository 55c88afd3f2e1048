//! The list of a device's objects, for those few tasks that concern them all.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
};

use crate::{
    lock_order,
    os::process::Generation,
    stats::Stats,
    sync::{Mutex, MutexGuard},
};

/// A QP, a queue, a listener or an observer of the device. Each call is made with no lock held.
pub(crate) trait Object: Send + Sync {
    /// Adds its figures.
    fn report(&self, _stats: &mut Stats) {}

    /// Adds what it has carried to the port's counters.
    fn count(&self) {}

    /// Tells the program.
    fn announce(&self, _event: DeviceEvent) {}

    /// Reports the ESTABLISHED that it withholds. Returns whether it may yet come to withhold one.
    fn announce_established(&self) -> bool {
        false
    }

    /// Acts on a change in the list of faults, or on an event that one has caused.
    fn apply_faults(&self, _event: Option<DeviceEvent>) {}
}

/// What happens to the device as a whole. Only faults cause these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeviceEvent {
    /// It has failed. All its connections are about to end.
    Fatal,
    /// Its port has gone down.
    PortDown,
    /// Its port is up again.
    PortUp,
}

#[derive(Default)]
pub(crate) struct Registry(Mutex<lock_order::Registry, Objects>);

#[derive(Default)]
pub(crate) struct Objects {
    /// Each with the process that has made it. A child must not touch those of its parent.
    by_id: BTreeMap<u64, (Generation, Weak<dyn Object>)>,
    last_id: u64,
}

/// An object's place in the list, which it leaves when this is dropped.
pub(crate) struct Entry {
    pub(crate) id: u64,
    registry: Arc<Registry>,
}

impl Registry {
    pub(crate) fn enter(self: &Arc<Self>, object: Weak<dyn Object>) -> Entry {
        let objects = &mut *self.0.lock();
        objects.last_id += 1;
        objects.by_id.insert(objects.last_id, (Generation::current(), object));
        Entry { id: objects.last_id, registry: self.clone() }
    }

    /// The objects of this moment, the oldest first. Each is kept alive only for its own turn.
    pub(crate) fn objects(&self) -> impl Iterator<Item = Arc<dyn Object>> + use<> {
        let objects = self.0.lock();
        let ours = objects.by_id.values().filter(|(creator, _)| creator.is_current());
        let ours: Vec<_> = ours.map(|(_, object)| object.clone()).collect();
        ours.into_iter().filter_map(|object| object.upgrade())
    }

    /// Keeps every other thread out of the list.
    pub(crate) fn freeze(&self) -> MutexGuard<'_, Objects> {
        self.0.lock()
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.registry.0.lock().by_id.remove(&self.id);
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("id", &self.id).finish_non_exhaustive()
    }
}
