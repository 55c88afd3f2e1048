//! Random requests, and what they must do if carried out one after another.

use std::ops::Range;

use fastrand::Rng;
use iwarp_rdmap::{Atomic, Delivery, Operation, Outcome, Remote, Stag};

use crate::{
    host::{BASE, ModelHost, apply},
    pair::size,
};

pub const REGION: Stag = Stag(0x1111);

pub struct Planned {
    pub operation: Operation,
    pub fence: bool,
    /// The local buffer when it is posted, and when it comes back.
    pub before: Vec<u8>,
    pub after: Vec<u8>,
    /// Where it changes the peer's region, and what it leaves there.
    pub change: Option<(usize, Vec<u8>)>,
}

/// One side's requests.
pub struct Workload {
    pub requests: Vec<Planned>,
    /// The peer's region before and after them.
    pub initial: Vec<u8>,
    pub memory: Vec<u8>,
    /// What the peer's receives must hold.
    pub deliveries: Vec<(Delivery, Vec<u8>)>,
    /// What Reads and atomics since the last fence may still look at.
    unfenced: Vec<Range<usize>>,
}

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

impl Workload {
    /// It begins with a Write, which opens the gate whatever was negotiated.
    pub fn new(rng: &mut Rng, max_len: usize) -> Self {
        let initial = noise(rng, max_len + 8);
        let mut workload = Self {
            requests: Vec::new(),
            memory: initial.clone(),
            initial,
            deliveries: Vec::new(),
            unfenced: Vec::new(),
        };
        for index in 0..rng.usize(1..24) {
            let kind = if index == 0 { 0 } else { rng.u8(..9) };
            workload.add(kind, rng, max_len);
        }
        workload
    }

    fn add(&mut self, kind: u8, rng: &mut Rng, max_len: usize) {
        let is_atomic = kind == 7;
        let len = match kind {
            7 => 8,
            8 => 0,
            _ if rng.u8(..4) == 0 => rng.usize(..=max_len),
            _ => size(rng, max_len),
        };
        let start = size(rng, self.memory.len() - len) & if is_atomic { !7 } else { !0 };
        let range = start..start + len;
        let at = Remote { stag: REGION, offset: BASE + start as u64 };
        let before = noise(rng, len);
        let mut after = before.clone();
        let mut delivery = Delivery::default();
        let solicited = rng.bool();
        (delivery.len, delivery.solicited) = (len as u32, solicited);

        // RFC 5040 §5.5, rule 12: only a fence keeps a Write out of an earlier Read.
        let overlaps = |read: &Range<usize>| read.start < range.end && range.start < read.end;
        let fence = rng.u8(..8) == 0 || kind <= 2 && self.unfenced.iter().any(overlaps);
        if fence {
            self.unfenced.clear();
        }
        let operation = match kind {
            0 | 1 => {
                self.memory[range].copy_from_slice(&before);
                if kind == 0 { Operation::Write(at) } else { Operation::ConfirmedWrite(at) }
            }
            2 => {
                self.memory[range].copy_from_slice(&before);
                let data = rng.u64(..).to_be_bytes();
                delivery.immediate = Some(data);
                self.deliveries.push((delivery, Vec::new()));
                Operation::Immediate { write: Some(at), data, solicited }
            }
            3 | 4 => {
                let invalidate = rng.bool().then_some(Stag(0x2000 + self.requests.len() as u32));
                delivery.invalidated = invalidate;
                self.deliveries.push((delivery, before.clone()));
                Operation::Send { solicited, invalidate }
            }
            5 | 6 => {
                after.copy_from_slice(&self.memory[range.clone()]);
                self.unfenced.push(range);
                Operation::Read(at)
            }
            7 => {
                let [a, b, c, d] = [(); 4].map(|()| rng.u64(..));
                let atomic = if rng.bool() {
                    Atomic::FetchAdd { add: a, mask: b & c }
                } else {
                    Atomic::CompareSwap { compare: a, compare_mask: b & 3, swap: c, swap_mask: d }
                };
                after = apply(&atomic, &mut self.memory[range.clone()]).to_ne_bytes().to_vec();
                self.unfenced.push(range);
                Operation::Atomic(at, atomic)
            }
            _ => Operation::Local,
        };
        let change =
            (kind <= 2 || is_atomic).then(|| (start, self.memory[start..][..len].to_vec()));
        self.requests.push(Planned { operation, fence, before, after, change });
    }

    /// Registers what the requests name.
    pub fn register(&self, peer: &mut ModelHost) {
        peer.register(REGION, self.initial.clone());
        for stag in self.deliveries.iter().filter_map(|(it, _)| it.invalidated) {
            peer.register(stag, Vec::new());
        }
    }

    /// Checks whatever was reported as a success, however the connection ended.
    pub fn check_successes(&self, own: &ModelHost, peer: &ModelHost) {
        for (tag, planned) in self.requests.iter().enumerate() {
            if let (Outcome::Done, Some(buffer)) = (own.outcomes[tag], &own.buffers[tag]) {
                assert!(*buffer == planned.after, "request {tag}: {:?}", planned.operation);
            }
        }
        assert!(self.deliveries.starts_with(&peer.deliveries), "the messages differ");
        if let Some(region) = peer.regions.get(&REGION.0) {
            self.check_memory(&own.outcomes, &region.bytes);
        }
    }

    /// An answer vouches for every request up to its own. Later ones may have been carried out
    /// in part, and nothing else may have changed a byte.
    fn check_memory(&self, outcomes: &[Outcome], actual: &[u8]) {
        let answered = (self.requests.iter().zip(outcomes))
            .rposition(|(it, outcome)| it.operation.has_response() && *outcome == Outcome::Done);
        let (certain, possible) = self.requests.split_at(answered.map_or(0, |tag| tag + 1));
        let mut expected = self.initial.clone();
        for (start, bytes) in certain.iter().flat_map(|it| &it.change) {
            expected[*start..][..bytes.len()].copy_from_slice(bytes);
        }
        for (start, bytes) in possible.iter().flat_map(|it| &it.change) {
            let range = *start..start + bytes.len();
            if expected[range.clone()] != actual[range.clone()] {
                for (at, byte) in range.zip(bytes).filter(|(at, byte)| actual[*at] == **byte) {
                    expected[at] = *byte;
                }
            }
        }
        assert!(expected == actual, "the region holds what no run of the requests leaves");
    }

    /// Checks that everything was carried out.
    pub fn check_complete(&self, own: &ModelHost, peer: &ModelHost) {
        assert!(own.outcomes.iter().all(|it| *it == Outcome::Done), "{:?}", own.end);
        assert_eq!(peer.deliveries.len(), self.deliveries.len());
        assert!(peer.regions[&REGION.0].bytes == self.memory);
        assert_eq!(peer.regions.len(), 1, "every key named by a Send is revoked");
    }
}
