use crate::{
    Remote,
    wire::{self, Fields},
};

/// The header of an RDMA Read Request (RFC 5040 §4.4).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReadRequest {
    /// Where the requester wants the data.
    pub sink: Remote,
    /// How many bytes.
    pub len: u32,
    /// Where they lie at the responder.
    pub source: Remote,
}

impl ReadRequest {
    /// The header's length.
    pub const LEN: usize = 28;

    /// The header as it is sent.
    pub fn encode(&self) -> [u8; Self::LEN] {
        wire::join(&[&wire::remote(self.sink), &self.len.to_be_bytes(), &wire::remote(self.source)])
    }

    /// Reads the header at the front of `bytes`, if it is all there.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        Some(Self { sink: fields.remote()?, len: fields.u32()?, source: fields.remote()? })
    }

    /// What remains of the request once `done` bytes have been sent.
    pub(crate) fn after(&self, done: u32) -> Self {
        let skip = |at: Remote| Remote { offset: at.offset.wrapping_add(done.into()), ..at };
        Self { sink: skip(self.sink), len: self.len - done, source: skip(self.source) }
    }
}
