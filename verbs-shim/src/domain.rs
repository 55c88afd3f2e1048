use std::sync::Arc;

use crate::{
    Access, Buffer, Capacity, CompletionQueue, Device, Pool, QueuePair, Region, Result,
    SharedReceiveQueue, Slice, Window, backend,
};

/// A set of memory and queue pairs that may use each other. Clones are the same domain.
///
/// The peer of a queue pair can reach every [`Region`] of its domain whose key it knows, so give
/// peers that distrust each other a domain each.
///
/// ```
/// use iwarp::{Access, Device};
///
/// let domain = Device::software().protection_domain()?;
/// let message = domain.buffer_from(b"hello")?; // For this side's requests.
/// let table = domain.region(4096, Access::REMOTE_READ)?; // For the peer's.
/// assert_eq!((message.len(), table.len()), (5, 4096));
/// # Ok::<(), iwarp::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct ProtectionDomain(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    backend: backend::Domain,
    device: Device,
}

impl ProtectionDomain {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        Ok(Self(Arc::new(Inner { backend: device.backend().domain()?, device: device.clone() })))
    }

    /// Its device.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// A buffer of `len` zeros.
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        Buffer::new(self, len)
    }

    /// A buffer that holds a copy of `bytes`.
    pub fn buffer_from(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.buffer(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }

    /// Makes a buffer of `bytes` without a copy. Its length and capacity are the vector's length.
    ///
    /// ```
    /// # let domain = iwarp::Device::software().protection_domain()?;
    /// let mut buffer = domain.adopt(vec![0; 3])?;
    /// buffer[1] = 7;
    /// assert_eq!(buffer.into_vec(), [0, 7, 0]);
    /// # Ok::<(), iwarp::Error>(())
    /// ```
    pub fn adopt(&self, bytes: Vec<u8>) -> Result<Buffer> {
        Buffer::adopt(self, bytes)
    }

    /// Registers bytes that do not change, without a copy: a `Vec`, `Bytes`, an `Arc<[u8]>` or a
    /// read-only file mapping. They can be sent, written to a peer, and
    /// [granted](crate::blocking::Connection::grant) for its Reads.
    ///
    /// `owner` is dropped with the last slice and request. That may be on any thread, so its `drop`
    /// should not block.
    pub fn share(&self, owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Slice> {
        Slice::read_only(self, owner)
    }

    /// `count` buffers of `len` bytes each, registered as one.
    pub fn pool(&self, count: usize, len: usize) -> Result<Pool> {
        Pool::new(self, count, len)
    }

    /// A region of `len` zeros that peers may use as `access` says.
    pub fn region(&self, len: usize, access: Access) -> Result<Region> {
        Region::new(self, len, access, None)
    }

    /// A region whose first byte peers name by the address `base`.
    pub fn region_at(&self, base: u64, len: usize, access: Access) -> Result<Region> {
        Region::new(self, len, access, Some(base))
    }

    /// An unbound memory window.
    pub fn window(&self) -> Result<Window> {
        Window::new(self)
    }

    /// An idle queue pair. Its two completion queues may be the same, and may serve others too.
    pub fn queue_pair(
        &self,
        sends: &CompletionQueue,
        receives: &CompletionQueue,
        capacity: Capacity,
    ) -> Result<QueuePair> {
        QueuePair::new(self, [sends, receives], None, capacity)
    }

    /// A queue of `depth` receives, each of up to `sges` buffers, for many queue pairs.
    pub fn shared_receive_queue(&self, depth: u32, sges: u32) -> Result<SharedReceiveQueue> {
        SharedReceiveQueue::new(self, depth, sges)
    }

    pub(crate) fn backend(&self) -> &backend::Domain {
        &self.0.backend
    }

    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
