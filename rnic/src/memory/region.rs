//! Memory regions.

use std::sync::Arc;

use iwarp_rdmap::Stag;

use crate::{
    error::Error,
    memory::{mapping::Mapping, pd::Pd, rights::Access},
};

/// Registered memory. Dropping it never waits for a peer, and no byte is touched afterwards.
#[derive(Debug)]
pub struct Region {
    mapping: Arc<Mapping>,
    pd: Pd,
}

impl Region {
    /// Registers the `len` bytes at `start`, which requests will name from address `base` on.
    ///
    /// # Safety
    /// Until the region is dropped the bytes must stay valid for reading, and for writing if
    /// `access` allows any. No reference to a byte may exist while a request or a peer can write
    /// it, and no mutable one while they can read it. Without [`Access::VOLATILE`], a byte must
    /// not change while a request that sends it is outstanding, and never if `access` allows no write.
    #[allow(unsafe_code)]
    pub unsafe fn register(
        pd: &Pd,
        start: *mut u8,
        len: usize,
        base: u64,
        access: Access,
    ) -> Result<Self, Error> {
        if base.checked_add(len as u64).is_none() || start.addr().checked_add(len).is_none() {
            return Err(Error::Invalid("the region wraps around the end of the address space"));
        }
        if access.intersects(Access::ANY_WRITE) && !access.contains(Access::LOCAL_WRITE) {
            return Err(Error::Invalid("remote writes and atomics need local write access too"));
        }
        let key = pd.keys().reserve()?;
        // SAFETY: the bytes stay valid until the drop, which revokes the mapping and waits.
        let mapping = Arc::new(unsafe { Mapping::region(key, pd.id(), start, len, base, access) });
        pd.keys().publish(mapping.clone());
        Ok(Self { mapping, pd: pd.clone() })
    }

    /// Its lkey, which is also its rkey.
    pub fn key(&self) -> Stag {
        self.mapping.key
    }

    /// Whether a window is bound to it. Dropping the region ends the window's access too.
    pub fn has_windows(&self) -> bool {
        self.mapping.has_windows()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.mapping.revoke_and_wait();
        self.pd.keys().release(self.mapping.key);
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use std::{sync::mpsc, thread, time::Duration};

    use super::*;

    #[test]
    fn deregistration_waits_for_an_access_in_progress_and_allows_no_other() {
        let (pd, mut byte) = (Pd::new(Arc::default()), 0);
        // SAFETY: the byte outlives the region, and nothing else refers to it meanwhile.
        let region = unsafe { Region::register(&pd, &raw mut byte, 1, 0, Access::LOCAL_WRITE) };
        let region = region.unwrap();
        let (mapping, (tell, deregistered)) = (region.mapping.clone(), mpsc::channel());
        let pinned = mapping.pin(0, 1).unwrap();
        thread::spawn(move || {
            drop(region);
            tell.send(())
        });
        while mapping.is_valid() {
            thread::yield_now();
        }
        assert!(mapping.pin(0, 1).is_err());
        assert!(deregistered.recv_timeout(Duration::from_millis(100)).is_err());
        drop(pinned);
        deregistered.recv().unwrap();
    }
}
