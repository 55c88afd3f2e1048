//! Values by their keys, within a number of bytes.

use std::collections::{BTreeMap, HashMap};

/// What an entry takes besides its key and its value.
const OVERHEAD: usize = 512;

/// The server never sees a Read, so the value that was put longest ago is the first to go.
#[derive(Debug)]
pub struct Store<V> {
    entries: HashMap<Vec<u8>, Entry<V>>,
    keys_by_age: BTreeMap<u64, Vec<u8>>,
    puts: u64,
    capacity: usize,
    used: usize,
}

#[derive(Debug)]
struct Entry<V> {
    value: V,
    size: usize,
    put: u64,
}

impl<V> Store<V> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: HashMap::new(), keys_by_age: BTreeMap::new(), puts: 0, capacity, used: 0 }
    }

    pub fn get_mut(&mut self, key: &[u8]) -> Option<&mut V> {
        self.entries.get_mut(key).map(|entry| &mut entry.value)
    }

    /// Drops the key's last value, and as many others as have to make room.
    pub fn put(&mut self, key: Vec<u8>, value: V, len: usize) {
        self.remove(&key);
        let size = OVERHEAD + key.len() + len;
        (self.puts, self.used) = (self.puts + 1, self.used + size);
        self.keys_by_age.insert(self.puts, key.clone());
        self.entries.insert(key, Entry { value, size, put: self.puts });
        while self.used > self.capacity
            && let Some((_, oldest)) = self.keys_by_age.pop_first()
        {
            self.remove(&oldest);
        }
    }

    fn remove(&mut self, key: &[u8]) {
        if let Some(entry) = self.entries.remove(key) {
            self.keys_by_age.remove(&entry.put);
            self.used -= entry.size;
        }
    }
}
