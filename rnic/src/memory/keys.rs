//! The device's STags: hard to guess, and slow to be reused (RFC 5042 §6.2).

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    process,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use iwarp_rdmap::{Revoked, Stag};

use crate::{
    error::Error,
    limits, lock_order,
    memory::{mapping::Mapping, rights::Access},
    os::process::Generation,
    stats::{Regions, Stats},
};

/// An STag is a 24-bit index and a byte that a window's owner chooses.
const KEY_BITS: u32 = 8;
const HALF_INDEX_BITS: u32 = 12;

#[derive(Debug, Default)]
pub(crate) struct KeyTable(RwLock<Table>);

#[derive(Debug, Default)]
pub(crate) struct Table {
    /// By index. An unbound window has a slot without a mapping.
    slots: BTreeMap<u32, Option<Arc<Mapping>>>,
    issued: u64,
    secret: Option<RandomState>,
    /// The process ID, which saves each key a system call.
    process: Option<(Generation, u32)>,
}

impl Table {
    /// Walks all indices in a secret order, which differs between a process and its children.
    fn next_key(&mut self) -> Stag {
        const HALF: u32 = (1 << HALF_INDEX_BITS) - 1;
        self.process.take_if(|(generation, _)| !generation.is_current());
        let (_, process) =
            *self.process.get_or_insert_with(|| (Generation::current(), process::id()));
        let secret = self.secret.get_or_insert_default();
        loop {
            self.issued += 1;
            let count = self.issued as u32;
            // A Feistel network is a permutation whatever its round function.
            let (left, right) = (0..6).fold(
                (count >> HALF_INDEX_BITS & HALF, count & HALF),
                |(left, right), round| {
                    (right, left ^ secret.hash_one((process, round, right)) as u32 & HALF)
                },
            );
            let index = left << HALF_INDEX_BITS | right;
            if index != 0 && !self.slots.contains_key(&index) {
                let byte = secret.hash_one((process, self.issued)) as u8;
                return Stag(index << KEY_BITS | u32::from(byte));
            }
        }
    }
}

pub(super) fn index(key: Stag) -> u32 {
    key.0 >> KEY_BITS
}

impl KeyTable {
    /// Keeps every other thread out of the table.
    pub(crate) fn freeze(&self) -> RwLockWriteGuard<'_, Table> {
        lock_order::check::<lock_order::Keys>();
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn read(&self) -> RwLockReadGuard<'_, Table> {
        lock_order::check::<lock_order::Keys>();
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds the figures of its regions and windows.
    pub(crate) fn report(&self, stats: &mut Stats) {
        let shown = Access::ANY_WRITE | Access::REMOTE_READ;
        let mut by_rights = BTreeMap::<u32, Regions>::new();
        for slot in self.read().slots.values() {
            let Some(region) = slot.as_ref().filter(|mapping| mapping.stream().is_none()) else {
                stats.windows += 1;
                continue;
            };
            let rights = region.access & shown;
            let regions = by_rights.entry(rights.bits()).or_insert_with(|| {
                let names = rights.iter_names().map(|(name, _)| name.to_lowercase());
                Regions {
                    access: names.map(|it| it.replace('_', "-")).collect(),
                    count: 0,
                    bytes: 0,
                }
            });
            regions.count += 1;
            regions.bytes = regions.bytes.saturating_add(region.len() as u64);
        }
        stats.regions.extend(by_rights.into_values());
    }

    /// A key that names nothing.
    pub(crate) fn unlisted(&self) -> Stag {
        self.freeze().next_key()
    }

    /// A key whose index is the caller's until it is [released](Self::release).
    pub(super) fn reserve(&self) -> Result<Stag, Error> {
        let mut table = self.freeze();
        let count = table.slots.len() as u64 + 1;
        Error::check_limit("the number of regions and windows", count, limits::KEYS)?;
        let key = table.next_key();
        table.slots.insert(index(key), None);
        Ok(key)
    }

    pub(super) fn publish(&self, mapping: Arc<Mapping>) {
        self.freeze().slots.insert(index(mapping.key), Some(mapping));
    }

    /// Gives up the index of `old` for that of the mapping's key, unless another has that.
    pub(super) fn replace(&self, old: Stag, mapping: &Arc<Mapping>) -> Result<(), Revoked> {
        let (slots, new) = (&mut self.freeze().slots, index(mapping.key));
        if new != index(old) && slots.contains_key(&new) {
            return Err(Revoked);
        }
        slots.remove(&index(old));
        slots.insert(new, Some(mapping.clone()));
        Ok(())
    }

    pub(super) fn release(&self, key: Stag) {
        self.freeze().slots.remove(&index(key));
    }
}

/// The keys that one queue has used lately, so that its traffic takes no lock.
#[derive(Debug, Default)]
pub(super) struct Cache {
    recent: [Option<Arc<Mapping>>; 4],
    oldest: usize,
}

impl Cache {
    /// What `key` names, if it is valid.
    #[inline]
    pub(super) fn find(&mut self, keys: &KeyTable, key: Stag) -> Option<&Arc<Mapping>> {
        let is_named = |mapping: &Arc<Mapping>| mapping.key == key && mapping.is_valid();
        if let Some(at) = self.recent.iter().position(|it| it.as_ref().is_some_and(is_named)) {
            return self.recent[at].as_ref();
        }
        let table = keys.read();
        let mapping = table.slots.get(&index(key))?.as_ref().filter(|it| is_named(it))?;
        self.oldest = (self.oldest + 1) % self.recent.len();
        Some(self.recent[self.oldest].insert(mapping.clone()))
    }
}
