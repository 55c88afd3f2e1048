//! Memory with a single owner.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::block::{Slot, Slots};
use crate::{Error, ProtectionDomain, Result, Slice};

/// Registered bytes that no peer can reach. Posting moves it into the queue, and its completion
/// hands it back.
///
/// A Send, Write or Read uses its length. A receive uses its capacity, and sets its length to
/// that of the message.
///
/// ```
/// let domain = iwarp::Device::software().protection_domain()?;
/// let mut buffer = domain.buffer(4096)?;
/// buffer.set(b"hello")?;
/// assert_eq!((&buffer[..], buffer.capacity()), (&b"hello"[..], 4096));
/// # Ok::<(), iwarp::Error>(())
/// ```
pub struct Buffer {
    pub(super) slot: Slot,
    pub(super) len: usize,
}

impl Buffer {
    pub(crate) fn new(domain: &ProtectionDomain, len: usize) -> Result<Self> {
        Ok(Pool::new(domain, 1, len)?.take().expect("a new pool of one has a buffer"))
    }

    /// The most bytes that it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.slot.len()
    }

    /// Changes its length. Bytes beyond the old one are whatever was last there.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        Error::check_limit("the length of the buffer", len as u64, self.capacity() as u64)?;
        self.len = len;
        Ok(())
    }

    /// Replaces its contents with a copy of `bytes`.
    #[inline]
    pub fn set(&mut self, bytes: &[u8]) -> Result<()> {
        self.set_len(bytes.len())?;
        self.copy_from_slice(bytes);
        Ok(())
    }

    /// Gives up changing it, so that any number of requests can send it at once.
    pub fn freeze(self) -> Slice {
        Slice::frozen(self)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.slot.bytes()[..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.slot.bytes_mut()[..self.len]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} of {} bytes)", self.len, self.capacity())
    }
}

/// Buffers of one size, which return to it when dropped. Clones are the same pool.
///
/// The buffer of an unsignaled request returns when the request has finished.
///
/// ```
/// let pool = iwarp::Device::software().protection_domain()?.pool(1, 64)?;
/// let only = pool.take();
/// assert!(only.is_some() && pool.take().is_none());
/// drop(only);
/// assert_eq!(pool.available(), 1);
/// # Ok::<(), iwarp::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool(Arc<Slots>);

impl Pool {
    pub(crate) fn new(domain: &ProtectionDomain, count: usize, len: usize) -> Result<Self> {
        Slots::new(domain, count, len).map(Self)
    }

    /// A buffer at its full length, unless all are in use. It holds whatever was last there.
    #[inline]
    pub fn take(&self) -> Option<Buffer> {
        self.0.take().map(|slot| Buffer { len: slot.len(), slot })
    }

    /// How many buffers are not in use.
    pub fn available(&self) -> usize {
        self.0.available()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({} available)", self.available())
    }
}
