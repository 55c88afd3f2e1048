//! The one message of rdma-core's `rping`, which `ping` and `check` both speak.

use iwarp_rdmap::{Remote, Stag};

/// A buffer, as `rping` describes it in a Send.
#[derive(Debug, Clone, Copy)]
pub struct Advert {
    pub at: Remote,
    pub len: u32,
}

impl Advert {
    pub const LEN: usize = 16;

    /// Address, key and length, each in network byte order.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let Self { at: Remote { stag, offset }, len } = self;
        (u128::from(offset) << 64 | u128::from(stag.0) << 32 | u128::from(len)).to_be_bytes()
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let fields = u128::from_be_bytes(bytes.try_into().ok()?);
        let at = Remote { stag: Stag((fields >> 32) as u32), offset: (fields >> 64) as u64 };
        Some(Self { at, len: fields as u32 })
    }
}
