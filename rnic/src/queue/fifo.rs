//! A queue from which one producer's items can be withdrawn without a walk over the others'.

use std::collections::VecDeque;

/// An item's number in the order of arrival. The default stands for no item.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sequence(pub(crate) u64);

#[derive(Debug)]
pub(crate) struct Fifo<T> {
    /// The first is never withdrawn, and at most half of all are.
    slots: VecDeque<Slot<T>>,
    withdrawn: usize,
    last: Sequence,
}

#[derive(Debug)]
struct Slot<T> {
    sequence: Sequence,
    /// The same producer's item before this one.
    previous: Sequence,
    item: Option<T>,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), withdrawn: 0, last: Sequence::default() }
    }
}

impl<T> Fifo<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.slots.len() - self.withdrawn
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// The greatest number up to which every item has left.
    #[inline]
    pub(crate) fn gone(&self) -> Sequence {
        self.slots.front().map_or(self.last, |first| Sequence(first.sequence.0 - 1))
    }

    /// Adds an item of the producer whose last was `previous`.
    #[inline]
    pub(crate) fn push(&mut self, item: T, previous: Sequence) -> Sequence {
        self.last.0 += 1;
        self.slots.push_back(Slot { sequence: self.last, previous, item: Some(item) });
        self.last
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        let first = self.slots.pop_front()?.item;
        if self.withdrawn > 0 {
            self.tidy();
        }
        first
    }

    /// Takes out the items of the producer whose last was `last`, the oldest first.
    pub(crate) fn withdraw(&mut self, mut last: Sequence) -> Vec<T> {
        let mut items = Vec::new();
        while let Ok(at) = self.slots.binary_search_by_key(&last, |slot| slot.sequence) {
            items.extend(self.slots[at].item.take());
            last = self.slots[at].previous;
        }
        self.withdrawn += items.len();
        self.tidy();
        items.reverse();
        items
    }

    fn tidy(&mut self) {
        while self.slots.pop_front_if(|slot| slot.item.is_none()).is_some() {
            self.withdrawn -= 1;
        }
        if self.withdrawn > self.slots.len() / 2 {
            self.slots.retain(|slot| slot.item.is_some());
            self.withdrawn = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_queue_and_stays_as_small() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut fifo, mut model) = (Fifo::default(), VecDeque::new());
        let mut lasts = [Sequence::default(); 8];
        for serial in 0..20_000 {
            let producer = random.usize(..lasts.len());
            match random.u8(..10) {
                0 => {
                    let (taken, left): (VecDeque<_>, _) =
                        model.into_iter().partition(|(owner, _)| *owner == producer);
                    model = left;
                    assert_eq!(taken, fifo.withdraw(std::mem::take(&mut lasts[producer])));
                }
                1 if serial < 10_000 => assert_eq!(fifo.pop(), model.pop_front()),
                _ => {
                    lasts[producer] = fifo.push((producer, serial), lasts[producer]);
                    model.push_back((producer, serial));
                }
            }
            assert_eq!((fifo.len(), fifo.is_empty()), (model.len(), model.is_empty()));
            assert!(fifo.slots.len() <= 2 * model.len());
        }
    }
}
