//! Scratch buffers that connections borrow only while they have bytes in them.

use std::{cell::Cell, thread::LocalKey};

use crate::{lock_order, sync::Mutex};

/// How many spares the process keeps, beyond each thread's one.
const SHARED_SPARES: usize = 64;

/// A thread's own spare is tried first. The shared ones are never waited for.
pub(crate) struct Pool<T: 'static> {
    own: &'static LocalKey<Cell<Option<Box<T>>>>,
    shared: Mutex<lock_order::Spares, Vec<Box<T>>>,
}

impl<T: Default> Pool<T> {
    pub(crate) const fn new(own: &'static LocalKey<Cell<Option<Box<T>>>>) -> Self {
        Self { own, shared: Mutex::new(Vec::new()) }
    }

    #[inline]
    pub(crate) fn take(&self) -> Box<T> {
        let own = self.own.try_with(Cell::take).ok().flatten();
        own.or_else(|| self.shared.try_lock()?.pop()).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn give_back(&self, spare: Box<T>) {
        if let Ok(Some(displaced)) = self.own.try_with(|own| own.replace(Some(spare)))
            && let Some(mut shared) = self.shared.try_lock()
            && shared.len() < SHARED_SPARES
        {
            shared.push(displaced);
        }
    }
}

/// Declares a static [`Pool`].
macro_rules! pool {
    ($visibility:vis $name:ident: $type:ty) => {
        $visibility static $name: $crate::pool::Pool<$type> = {
            thread_local!(static OWN: std::cell::Cell<Option<Box<$type>>> = const {
                std::cell::Cell::new(None)
            });
            $crate::pool::Pool::new(&OWN)
        };
    };
}
pub(crate) use pool;

/// Where input is read to: large enough for several of the largest FPDUs, small enough to stay in
/// the cache.
pub(crate) struct Staging(pub(crate) Box<[u8]>);

impl Default for Staging {
    fn default() -> Self {
        Self(vec![0; 256 << 10].into())
    }
}

pool!(pub(crate) STAGINGS: Staging);
