//! One fault that has been ordered, with its counts.

use std::{
    fmt::Display,
    hash::{BuildHasher, RandomState},
    net::SocketAddr,
    sync::atomic::{AtomicU64, Ordering},
    time::Instant,
};

use crate::{
    fault::{
        names::Kind,
        spec::{After, Fault},
    },
    log, stats,
};

#[derive(Debug)]
pub(crate) struct Order {
    pub(crate) fault: Fault,
    pub(super) added: Instant,
    /// The payload of all connections since then, if the fault waits for that.
    carried: AtomicU64,
    occasions: AtomicU64,
    fired: AtomicU64,
}

impl Order {
    pub(super) fn new(mut fault: Fault, added: Instant) -> Self {
        if fault.probability.is_some() {
            // Short enough to type.
            fault.seed.get_or_insert_with(|| RandomState::new().hash_one(()) % 1_000_000);
        }
        Self { fault, added, carried: 0.into(), occasions: 0.into(), fired: 0.into() }
    }

    /// Whether its `after` counts for each connection, and not for the process.
    pub(crate) fn is_per_connection(&self) -> bool {
        !matches!(self.fault.kind, Kind::Reject | Kind::Fail | Kind::DeviceFatal | Kind::PortDown)
    }

    pub(crate) fn concerns(&self, peer: Option<SocketAddr>) -> bool {
        self.fault.peer.is_none_or(|wanted| {
            peer.is_some_and(|peer| {
                peer.ip().to_canonical() == wanted.ip() && [0, peer.port()].contains(&wanted.port())
            })
        })
    }

    /// Whether its `after` is over, given when the counting began and the bytes since.
    pub(crate) fn is_due_from(&self, since: Instant, carried: u64, now: Instant) -> bool {
        self.fault.after.is_none_or(|after| match after {
            After::Bytes(bytes) => carried >= bytes,
            After::Time(time) => now >= since + time,
        })
    }

    /// The same for one that counts for the process.
    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.is_due_from(self.added, self.carried.load(Ordering::Relaxed), now)
    }

    /// The payload that the process has yet to carry, if it waits for any.
    pub(crate) fn bytes_left(&self) -> Option<u64> {
        let Some(After::Bytes(wanted)) = self.fault.after else { return None };
        let left = wanted.saturating_sub(self.carried.load(Ordering::Relaxed));
        (left > 0 && !self.is_per_connection()).then_some(left)
    }

    /// Adds to the process's payload, and returns whether that makes it due.
    pub(crate) fn add_carried(&self, bytes: u64) -> bool {
        let Some(After::Bytes(wanted)) = self.fault.after else { return false };
        let before = self.carried.fetch_add(bytes, Ordering::Relaxed);
        before < wanted && before + bytes >= wanted
    }

    /// Whether it passes over some of its occasions.
    pub(crate) fn is_selective(&self) -> bool {
        self.fault.nth.is_some() || self.fault.probability.is_some()
    }

    /// Counts an occasion, and returns whether the fault picks it.
    pub(crate) fn picks_next(&self) -> bool {
        let occasion = self.occasions.fetch_add(1, Ordering::Relaxed) + 1;
        let Fault { nth, probability, seed, .. } = self.fault;
        nth.is_none_or(|nth| nth == occasion)
            && probability.is_none_or(|share| draw(seed.unwrap_or(0), occasion) < share)
    }

    pub(crate) fn fire(&self, peer: Option<SocketAddr>, effect: impl Display) {
        self.fired.fetch_add(1, Ordering::Relaxed);
        log::fault(peer, format!("fault {} fires: {effect}", self.fault));
    }

    pub(super) fn stats(&self) -> stats::Fault {
        stats::Fault { spec: self.fault.to_string(), fired: self.fired.load(Ordering::Relaxed) }
    }
}

/// The `index`th number of SplitMix64, from 0 up to 1. Users keep their seeds, so this must never
/// change, which the generators of crates may.
fn draw(seed: u64, index: u64) -> f64 {
    let mut bits = seed.wrapping_add(index.wrapping_mul(0x9E37_79B9_7F4A_7C15));
    for (shift, factor) in [(30, 0xBF58_476D_1CE4_E5B9), (27, 0x94D0_49BB_1331_11EB)] {
        bits = (bits ^ bits >> shift).wrapping_mul(factor);
    }
    ((bits ^ bits >> 31) >> 11) as f64 / (1u64 << 53) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picked(text: &str, occasions: u64) -> Vec<u64> {
        let order = Order::new(text.parse().unwrap(), Instant::now());
        (1..=occasions).filter(|_| order.picks_next()).collect()
    }

    #[test]
    fn a_seed_picks_the_same_occasions_in_every_version() {
        // The first output for the seed 0 is 0xE220A8397B1DCDAF.
        assert_eq!(draw(0, 1), (0xE220_A839_7B1D_CDAF_u64 >> 11) as f64 / (1u64 << 53) as f64);
        assert_eq!(picked("reset:p=0.1,seed=7", 100), picked("reset:p=0.1,seed=7", 100));
        assert_ne!(picked("reset:p=0.1,seed=7", 100), picked("reset:p=0.1,seed=8", 100));
    }

    #[test]
    fn triggers_pick_their_share() {
        assert_eq!(picked("reset", 3), [1, 2, 3]);
        assert_eq!(picked("reset:nth=2", 9), [2]);
        assert_eq!([picked("reset:p=0", 99).len(), picked("reset:p=1", 99).len()], [0, 99]);
        assert!((900..1100).contains(&picked("reset:p=0.01,seed=1", 100_000).len()));
    }
}
