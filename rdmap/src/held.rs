use bytes::{Buf, BufMut, BytesMut};

const LENGTH_PREFIX: usize = size_of::<u32>();

/// Segments that wait, in order, behind a message for which no receive is posted.
#[derive(Debug, Default)]
pub(crate) struct Held(BytesMut);

impl Held {
    /// The memory in use, so that empty segments count too.
    pub(crate) fn bytes(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn push(&mut self, segment: &[u8]) {
        self.0.put_u32(segment.len() as u32);
        self.0.put_slice(segment);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (len, behind) = rest.split_first_chunk()?;
            let segment;
            (segment, rest) = behind.split_at(u32::from_be_bytes(*len) as usize);
            Some(segment)
        })
    }

    pub(crate) fn front(&self) -> Option<&[u8]> {
        self.iter().next()
    }

    pub(crate) fn pop(&mut self) {
        self.0.advance(self.front().map_or(0, |segment| LENGTH_PREFIX + segment.len()));
    }
}
