//! Memory windows of type 2: a part of a region, granted to one stream until it is invalidated.

use std::sync::Arc;

use iwarp_rdmap::{Revoked, Stag};

use crate::{
    error::Error,
    lock_order,
    memory::{
        access::{Key, Scope},
        keys,
        mapping::Mapping,
        pd::Pd,
        rights::Access,
    },
    sync::Mutex,
};

/// A key that a request can [bind](crate::Action::Bind) to a part of a region. Dropping it ends
/// the peer's access.
#[derive(Debug)]
pub struct Window {
    key: Stag,
    pd: Pd,
    state: Arc<Mutex<lock_order::Window, State>>,
}

#[derive(Debug)]
enum State {
    Unused,
    /// It is free again once the mapping is revoked.
    Bound(Arc<Mapping>),
    Dropped,
}

impl Window {
    /// An unbound window.
    pub fn new(pd: &Pd) -> Result<Self, Error> {
        let state = Arc::new(Mutex::new(State::Unused));
        Ok(Self { key: pd.keys().reserve()?, pd: pd.clone(), state })
    }

    /// Its first key. Each binding chooses the low byte anew.
    pub fn key(&self) -> Stag {
        self.key
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let state = std::mem::replace(&mut *self.state.lock(), State::Dropped);
        if let State::Bound(mapping) = state {
            mapping.revoke_and_wait();
        }
        self.pd.keys().release(self.key);
    }
}

/// What to bind a window to.
#[derive(Debug, Clone, Copy)]
pub struct Binding<'a> {
    /// The window, which must be unbound when the request's turn comes.
    pub window: &'a Window,
    /// Its new key, which may differ from the first in the low byte only.
    pub key: Stag,
    /// The key of a region with [`Access::BIND`].
    pub region: Stag,
    /// The address of the first byte within the region.
    pub address: u64,
    /// How many bytes.
    pub len: usize,
    /// The address by which the peer names the first byte.
    pub base: u64,
    /// The peer's rights.
    pub access: Access,
}

/// A binding that has passed its checks, and waits for its turn in the send queue.
#[derive(Debug)]
pub(crate) struct PendingBind {
    state: Arc<Mutex<lock_order::Window, State>>,
    region: Arc<Mapping>,
    range: (usize, usize),
    key: Stag,
    base: u64,
    access: Access,
}

impl PendingBind {
    pub(crate) fn new(binding: Binding<'_>, scope: &mut Scope) -> Result<Self, Error> {
        let Binding { window, key, region, address, len, base, access } = binding;
        if window.pd.id() != scope.pd.id() || keys::index(key) != keys::index(window.key) {
            return Err(Error::UnknownKey(key));
        }
        let writes = access.intersects(Access::ANY_WRITE);
        let needed = if writes { Access::BIND | Access::LOCAL_WRITE } else { Access::BIND };
        let (mapping, offset) = scope.resolve(Key::Local(region), address, len, needed)?;
        let (state, region) = (window.state.clone(), mapping.clone());
        Ok(Self { state, region, range: (offset, len), key, base, access })
    }

    pub(crate) fn execute(&self, scope: &Scope) -> Result<(), Revoked> {
        let mut state = self.state.lock();
        match &*state {
            State::Dropped => return Err(Revoked),
            State::Bound(mapping) if mapping.is_valid() => return Err(Revoked),
            State::Bound(_) | State::Unused if !self.region.is_valid() => return Err(Revoked),
            State::Bound(_) | State::Unused => {}
        }
        let access = self.access | Access::INVALIDATE;
        let mapping =
            Mapping::window(&self.region, self.range, self.key, self.base, access, scope.stream);
        let mapping = Arc::new(mapping);
        scope.pd.keys().publish(mapping.clone());
        *state = State::Bound(mapping);
        Ok(())
    }
}
