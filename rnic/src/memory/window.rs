//! Memory windows of type 2: a part of a region, granted to one stream until it is invalidated.

use std::{
    mem,
    ops::Range,
    sync::{Arc, Weak},
};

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
    /// It is free again once the mapping is revoked, or its stream has ended.
    Bound {
        mapping: Arc<Mapping>,
        stream: Weak<()>,
    },
    Dropped,
}

impl Window {
    /// An unbound window.
    pub fn new(pd: &Pd) -> Result<Self, Error> {
        let state = Arc::new(Mutex::new(State::Unused));
        Ok(Self { key: pd.keys().reserve()?, pd: pd.clone(), state })
    }

    /// One that is bound from the start, under its first key, to a `range` of the region `lkey`.
    pub(crate) fn granted(
        scope: &mut Scope,
        lkey: Stag,
        range: Range<u64>,
        access: Access,
    ) -> Result<Self, Error> {
        let (window, len) = (Self::new(&scope.pd)?, (range.end - range.start) as usize);
        let needed = local_right_for(access);
        let (region, offset) = scope.resolve(Key::Local(lkey), range.start, len, needed)?;
        let (region, place) = (region.clone(), (offset, len));
        let mapping =
            Mapping::window(&region, place, window.key, range.start, access, scope.stream);
        let mapping = Arc::new(mapping);
        scope.pd.keys().publish(mapping.clone());
        *window.state.lock() = State::Bound { mapping, stream: scope.watch_stream() };
        Ok(window)
    }

    /// Its first key.
    pub fn key(&self) -> Stag {
        self.key
    }

    /// A key for a binding, which comes again no sooner than a region's does.
    pub fn fresh_key(&self) -> WindowKey {
        WindowKey::Fresh(self.pd.keys().unlisted())
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let state = mem::replace(&mut *self.state.lock(), State::Dropped);
        let key = match state {
            State::Bound { mapping, .. } => {
                mapping.revoke_and_wait();
                mapping.key
            }
            State::Unused | State::Dropped => self.key,
        };
        self.pd.keys().release(key);
    }
}

/// The key that a binding gives its window.
#[derive(Debug, Clone, Copy)]
pub enum WindowKey {
    /// The window's first, with a low byte of the program's choice.
    Chosen(Stag),
    /// One from [`Window::fresh_key`].
    Fresh(Stag),
}

impl WindowKey {
    /// What the peer presents.
    pub fn stag(self) -> Stag {
        let (Self::Chosen(stag) | Self::Fresh(stag)) = self;
        stag
    }
}

/// What to bind a window to.
#[derive(Debug, Clone, Copy)]
pub struct Binding<'a> {
    /// The window, which must be unbound when the request's turn comes.
    pub window: &'a Window,
    /// Its new key.
    pub key: WindowKey,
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

/// What a region needs for a window to give the peer `access`.
fn local_right_for(access: Access) -> Access {
    if access.intersects(Access::ANY_WRITE) { Access::LOCAL_WRITE } else { Access::empty() }
}

/// A binding that has passed its checks, and waits for its turn in the send queue.
#[derive(Debug)]
pub(crate) struct PendingBind {
    state: Arc<Mutex<lock_order::Window, State>>,
    region: Arc<Mapping>,
    range: (usize, usize),
    first_key: Stag,
    key: Stag,
    base: u64,
    access: Access,
}

impl PendingBind {
    pub(crate) fn new(binding: Binding<'_>, scope: &mut Scope) -> Result<Self, Error> {
        let Binding { window, key, region, address, len, base, access } = binding;
        let is_foreign =
            matches!(key, WindowKey::Chosen(key) if keys::index(key) != keys::index(window.key));
        let (first_key, key) = (window.key, key.stag());
        if window.pd.id() != scope.pd.id() || is_foreign {
            return Err(Error::UnknownKey(key));
        }
        let needed = Access::BIND | local_right_for(access);
        let (mapping, offset) = scope.resolve(Key::Local(region), address, len, needed)?;
        let (state, region) = (window.state.clone(), mapping.clone());
        Ok(Self { state, region, range: (offset, len), first_key, key, base, access })
    }

    /// Whether its window or its region has been dropped since it was posted.
    pub(crate) fn is_moot(&self) -> bool {
        matches!(*self.state.lock(), State::Dropped) || !self.region.is_valid()
    }

    pub(crate) fn execute(&self, scope: &mut Scope) -> Result<(), Revoked> {
        let mut state = self.state.lock();
        let old_key = match &*state {
            State::Dropped => return Err(Revoked),
            _ if !self.region.is_valid() => return Err(Revoked),
            State::Bound { mapping, stream } if mapping.is_valid() && stream.strong_count() > 0 => {
                return Err(Revoked);
            }
            State::Bound { mapping, .. } => {
                mapping.revoke();
                mapping.key
            }
            State::Unused => self.first_key,
        };
        let access = self.access | Access::INVALIDATE;
        let mapping =
            Mapping::window(&self.region, self.range, self.key, self.base, access, scope.stream);
        let mapping = Arc::new(mapping);
        scope.pd.keys().replace(old_key, &mapping).inspect_err(|_| mapping.revoke())?;
        *state = State::Bound { mapping, stream: scope.watch_stream() };
        Ok(())
    }
}
