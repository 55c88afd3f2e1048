/// Which bytes of a message have arrived. Counting them would let repeated segments pass for
/// missing ones, and deliver whatever the buffer held before.
#[derive(Debug, Clone, Copy, Default)]
pub struct Coverage {
    /// All before this offset have.
    contiguous: u32,
    /// Start and end of the parts beyond a gap. Unused ones are empty.
    islands: [(u32, u32); Self::MAX_GAPS],
}

impl Coverage {
    /// Segments should come in order (RFC 5041 §5.3), so a few gaps are plenty.
    const MAX_GAPS: usize = 4;

    /// Notes `len` bytes at `offset`. Returns false if that makes too many gaps to remember.
    #[inline]
    #[must_use]
    pub fn add(&mut self, offset: u32, len: u32) -> bool {
        let (mut start, mut end) = (offset, offset.saturating_add(len));
        for island in &mut self.islands {
            if island.0 < island.1 && island.0 <= end && start <= island.1 {
                (start, end) = (start.min(island.0), end.max(island.1));
                *island = (0, 0);
            }
        }
        if start <= self.contiguous {
            self.contiguous = self.contiguous.max(end);
            return true;
        }
        let unused = self.islands.iter_mut().find(|island| island.0 == island.1);
        start == end || unused.map(|unused| *unused = (start, end)).is_some()
    }

    /// Whether the first `len` bytes have all arrived.
    #[inline]
    pub fn covers(&self, len: u32) -> bool {
        self.contiguous >= len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(parts: &[(u32, u32)]) -> Option<Coverage> {
        let mut coverage = Coverage::default();
        parts.iter().all(|(offset, len)| coverage.add(*offset, *len)).then_some(coverage)
    }

    #[test]
    fn any_order_covers_but_no_repetition_does() {
        assert!(of(&[(8, 2), (4, 2), (6, 2), (2, 3), (0, 2)]).unwrap().covers(10));
        assert!(!of(&[(0, 4), (0, 4), (8, 2), (5, 3)]).unwrap().covers(5));
        assert!(of(&[(2, 1), (4, 1), (6, 1), (8, 1), (10, 0)]).is_some());
        assert!(of(&[(2, 1), (4, 1), (6, 1), (8, 1), (10, 1)]).is_none());
    }
}
