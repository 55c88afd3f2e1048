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
///
/// It can be used before it is posted, and when it has come back:
///
/// ```
/// # use iwarp::*;
/// # fn f(pair: QueuePair, queue: CompletionQueue, mut buffer: Buffer) -> Result<()> {
/// buffer[0] = 1;
/// pair.post(Work::send(buffer))?;
/// let mut buffer = queue.wait()?.into_buffer()?;
/// buffer[0] = 2;
/// let bytes = &buffer[..];
/// println!("{bytes:?}");
/// pair.post_receive(0, buffer)?;
/// # Ok(()) }
/// ```
///
/// In flight it can be neither changed,
///
/// ```compile_fail,E0382
/// # use iwarp::*;
/// # fn f(pair: QueuePair, mut buffer: Buffer) -> Result<()> {
/// pair.post(Work::send(buffer))?;
/// buffer[0] = 2;
/// # Ok(()) }
/// ```
///
/// nor read, even through an earlier borrow:
///
/// ```compile_fail,E0505
/// # use iwarp::*;
/// # fn f(pair: QueuePair, buffer: Buffer) -> Result<()> {
/// let bytes = &buffer[..];
/// pair.post_receive(0, buffer)?;
/// println!("{bytes:?}");
/// # Ok(()) }
/// ```
pub struct Buffer {
    pub(super) slot: Slot,
    pub(super) len: usize,
}

impl Buffer {
    pub(crate) fn new(domain: &ProtectionDomain, len: usize) -> Result<Self> {
        Ok(Pool::new(domain, 1, len)?.take().expect("a new pool of one has a buffer"))
    }

    pub(crate) fn adopt(domain: &ProtectionDomain, bytes: Vec<u8>) -> Result<Self> {
        Slot::adopt(domain, bytes).map(|slot| Self { len: slot.len(), slot })
    }

    /// Its contents. An [adopted](ProtectionDomain::adopt) vector comes back without a copy.
    pub fn into_vec(self) -> Vec<u8> {
        self.slot.into_vec(self.len)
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
    ///
    /// ```
    /// # let mut buffer = iwarp::Device::software().protection_domain()?.buffer(1)?;
    /// buffer[0] = 1;
    /// let frozen = buffer.freeze();
    /// # Ok::<(), iwarp::Error>(())
    /// ```
    ///
    /// The buffer is gone,
    ///
    /// ```compile_fail,E0382
    /// # let mut buffer = iwarp::Device::software().protection_domain()?.buffer(1)?;
    /// let frozen = buffer.freeze();
    /// buffer[0] = 1;
    /// # Ok::<(), iwarp::Error>(())
    /// ```
    ///
    /// and what replaces it cannot be changed:
    ///
    /// ```compile_fail,E0608
    /// # let mut buffer = iwarp::Device::software().protection_domain()?.buffer(1)?;
    /// let mut frozen = buffer.freeze();
    /// frozen[0] = 1;
    /// # Ok::<(), iwarp::Error>(())
    /// ```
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
