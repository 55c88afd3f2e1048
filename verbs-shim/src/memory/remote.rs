use std::ops::RangeBounds;

use super::buffers::within;
use crate::{Error, Result, Stag};

/// A peer's memory, as it describes it: all that a Write, Read or atomic needs to know.
///
/// Under the feature `serde` it is a struct of the three numbers `address`, `len` and `key`.
///
/// ```
/// use iwarp::{RemoteRegion, Stag};
///
/// let whole = RemoteRegion { address: 0x1000, len: 4096, key: Stag(7) };
/// let tail = RemoteRegion::from_bytes(&whole.to_bytes())?.slice(4000..)?;
/// assert_eq!((tail.address, tail.len), (0x1000 + 4000, 96));
/// # Ok::<(), iwarp::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct RemoteRegion {
    /// The address of its first byte.
    pub address: u64,
    /// Its length in bytes.
    pub len: u64,
    /// Its key.
    #[cfg_attr(feature = "serde", serde(with = "StagNumber"))]
    pub key: Stag,
}

#[cfg(feature = "serde")]
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(remote = "Stag", transparent)]
struct StagNumber(u32);

impl RemoteRegion {
    /// The length of [its serialized form](Self::to_bytes).
    pub const LEN: usize = 20;

    /// A part of it.
    pub fn slice(&self, range: impl RangeBounds<u64>) -> Result<Self> {
        let range = within(range, self.len)?;
        let address = self.address.wrapping_add(range.start);
        Ok(Self { address, len: range.end - range.start, key: self.key })
    }

    /// Address, length and key, each in network byte order.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..8].copy_from_slice(&self.address.to_be_bytes());
        bytes[8..16].copy_from_slice(&self.len.to_be_bytes());
        bytes[16..].copy_from_slice(&self.key.0.to_be_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match bytes.as_chunks() {
            (&[address, len], &[a, b, c, d]) => Ok(Self {
                address: u64::from_be_bytes(address),
                len: u64::from_be_bytes(len),
                key: Stag(u32::from_be_bytes([a, b, c, d])),
            }),
            _ => Err(Error::Invalid(format!(
                "the description of a region has {} bytes, not {}",
                Self::LEN,
                bytes.len()
            ))),
        }
    }
}
