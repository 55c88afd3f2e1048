//! The most that the software RNIC allows.

/// Bytes in one message.
pub const MESSAGE: u32 = 1 << 31;
/// Bytes in one datagram.
pub const MTU: u32 = 4096;
/// Requests in a send queue, receive queue or shared receive queue.
pub const QUEUE_DEPTH: u32 = 1 << 16;
/// Completions in a completion queue.
pub const COMPLETIONS: u32 = 1 << 22;
/// Entries in a scatter/gather list.
pub const SGES: u32 = 32;
/// Bytes that a request can carry inline.
pub const INLINE: u32 = 1024;
/// Reads and atomics outstanding in each direction of a connection.
pub const READ_DEPTH: u16 = 128;
/// Bytes of private data. Revision 1 has room for four more.
pub const PRIVATE_DATA: u16 = 508;
/// Connections in a process that linger for peers that were rejected, have failed or have left.
pub(crate) const EXPENDABLE_CONNECTIONS: usize = 1024;
/// Connections in a process that use shared memory. Each takes a mapping, and Linux allows 65,530.
pub(crate) const SHARED_CONNECTIONS: usize = 1 << 14;
/// The bytes of their rings that have grown beyond the first size.
pub(crate) const RING_BYTES: usize = 256 << 20;
/// Workers of a process, and so its completion vectors.
pub const WORKERS: usize = 64;
/// Faults that a process has been ordered to have.
pub const FAULTS: usize = 256;
/// Regions and windows in a process. Half of all keys stay free, so that none returns soon.
pub const KEYS: u32 = 1 << 23;
