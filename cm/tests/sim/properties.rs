//! Seeded runs over operations, sizes, options, stream cuts and faults.

use std::{
    env,
    panic::{self, AssertUnwindSafe},
    time::Duration,
};

use fastrand::Rng;
use iwarp_cm::{Config, End, Established, ReadDepths, Revision, Rtr, RtrSet};
use iwarp_rdmap::{Cause, Operation, Outcome, Remote, Stag};

use crate::{
    endpoint::{Hangup, config},
    host::BASE,
    pair::{Damage, Fault, Pair, size},
    workload::{Planned, REGION, Workload},
};

/// No startup frame here is longer.
const STARTUP_LEN: usize = 24;

/// Runs `property` for each seed. It returns whether the run reached what the test is about,
/// which a fair share must.
fn for_each_seed(property: impl Fn(&mut Rng) -> bool) {
    let number = |name| env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let all = 0..number("IWARP_SEEDS").unwrap_or(300);
    let seeds: Vec<u64> = number("IWARP_SEED").map_or(all.collect(), |seed| vec![seed]);
    let run = |seed: &&u64| {
        panic::catch_unwind(AssertUnwindSafe(|| property(&mut Rng::with_seed(**seed))))
            .unwrap_or_else(|_| panic!("replay this failure with IWARP_SEED={seed}"))
    };
    let reached = seeds.iter().filter(run).count();
    assert!(reached >= seeds.len() / 20, "only {reached} runs reached their subject");
}

/// Any two configurations that can work together.
fn configs(rng: &mut Rng) -> [Config; 2] {
    let [mut a, mut b] = [(); 2].map(|()| {
        config(|it| {
            it.crc = rng.u8(..3) == 0;
            it.markers = rng.u8(..4) == 0;
            it.revision = if rng.u8(..4) == 0 { Revision::One } else { Revision::Two };
            it.rtr = RtrSet::ALL.iter().filter(|_| rng.bool()).collect();
            it.established = if rng.bool() { Established::Reply } else { Established::FirstFrame };
            it.read_depths = ReadDepths { ird: rng.u16(1..5), ord: rng.u16(1..5) };
            it.hold_limit = size(rng, 256 << 10);
        })
    });
    if a.revision.min(b.revision) == Revision::One {
        // Nothing is negotiated, so the applications have to agree.
        a.read_depths.ord = a.read_depths.ord.min(b.read_depths.ird);
        b.read_depths.ord = b.read_depths.ord.min(a.read_depths.ird);
        if a.rtr == Rtr::Send.into() {
            b.rtr = a.rtr;
        }
    } else if b.rtr != RtrSet::NONE && a.rtr.intersection(b.rtr) == RtrSet::NONE {
        b.rtr = b.rtr.iter().chain(a.rtr.iter().take(1)).collect();
    }
    [a, b]
}

struct Run {
    pair: Pair,
    workloads: [Workload; 2],
    posted_receives: [usize; 2],
}

impl Run {
    fn new(configs: &[Config; 2], rng: &mut Rng) -> Self {
        let mut pair = Pair::new(configs, rng.fork());
        let scales = [(600, 1), (3000, 64), (20_000, 4096), (140_000, 1 << 17)];
        let (max_len, max_cut) = scales[rng.usize(..scales.len())];
        pair.max_cut = max_cut;
        pair.window = max_cut * rng.usize(1..4);
        let workloads = [(); 2].map(|()| Workload::new(rng, max_len));
        for (side, peers) in pair.sides.iter_mut().zip(workloads.iter().rev()) {
            side.emss = [0, 536, 1460, 9001, 65_483][rng.usize(..5)];
            side.host.batch = size(rng, 1 << 17);
            side.host.register(REGION, peers.initial.clone());
            for stag in peers.deliveries.iter().filter_map(|(it, _)| it.invalidated) {
                side.host.register(stag, Vec::new());
            }
        }
        Self { pair, workloads, posted_receives: [0; 2] }
    }

    /// Posts every request and receive at a random moment. `meddle` is called between steps.
    fn post_all(&mut self, rng: &mut Rng, mut meddle: impl FnMut(&mut Pair, &mut Rng)) {
        let mut chores: Vec<(usize, bool)> = Vec::new();
        for (side, workload) in self.workloads.iter().enumerate() {
            chores.extend(workload.requests.iter().map(|_| (side, true)));
            chores.extend(workload.deliveries.iter().map(|_| (1 - side, false)));
        }
        rng.shuffle(&mut chores);
        let pace = size(rng, 200);
        for (side, is_request) in chores {
            let endpoint = &mut self.pair.sides[side];
            if is_request {
                let it = &self.workloads[side].requests[endpoint.host.buffers.len()];
                let request = endpoint.host.request(it.operation, it.before.clone(), it.fence);
                endpoint.connection.post(request, &mut endpoint.host);
            } else {
                let (_, bytes) = &self.workloads[1 - side].deliveries[self.posted_receives[side]];
                endpoint.post_receive(bytes.len() + rng.usize(..2));
                self.posted_receives[side] += 1;
            }
            (0..size(rng, pace)).all(|_| self.pair.step());
            self.pair.advance(Duration::from_millis(size(rng, 30) as u64));
            meddle(&mut self.pair, rng);
        }
    }

    /// Ends what has not ended, and checks that every request came back. The host has checked
    /// their order.
    fn finish(&mut self) {
        for side in 0..2 {
            self.pair.run_out();
            let endpoint = &mut self.pair.sides[side];
            endpoint.connection.disconnect(endpoint.now);
        }
        self.pair.run_out();
        for (side, workload) in self.pair.sides.iter().zip(&self.workloads) {
            assert!(side.host.end.is_some());
            assert_eq!(side.host.outcomes.len(), workload.requests.len());
        }
    }

    /// Checks whatever was reported as a success against the model.
    fn check_successes(&self) {
        for (side, workload) in self.workloads.iter().enumerate() {
            let (own, peer) = (&self.pair.sides[side].host, &self.pair.sides[1 - side].host);
            for (tag, planned) in workload.requests.iter().enumerate() {
                if let (Outcome::Done, Some(buffer)) = (own.outcomes[tag], &own.buffers[tag]) {
                    assert!(*buffer == planned.after, "request {tag}: {:?}", planned.operation);
                }
            }
            assert!(workload.deliveries.starts_with(&peer.deliveries), "side {side}'s messages");
        }
    }

    fn check_complete(&self, side: usize) {
        let (own, peer) = (&self.pair.sides[side].host, &self.pair.sides[1 - side].host);
        assert!(own.outcomes.iter().all(|it| *it == Outcome::Done), "{:?}", own.end);
        assert_eq!(peer.deliveries.len(), self.workloads[side].deliveries.len());
        assert!(peer.regions[&REGION.0].bytes == self.workloads[side].memory);
        assert_eq!(peer.regions.len(), 1, "every key named by a Send is revoked");
    }

    fn check_orderly(&self) {
        for side in &self.pair.sides {
            assert!(matches!(side.end(), End::Closed), "{:?}", side.end());
            assert!(side.farewell.as_ref().unwrap().is_over(side.now));
        }
    }

    fn ends_with(&self, test: impl Fn(&End) -> bool) -> bool {
        self.pair.sides.iter().any(|side| test(side.end()))
    }

    fn damage(&mut self, rng: &mut Rng, earliest: usize, damage: Damage) {
        let from = rng.usize(..2);
        let len = self.workloads[from].requests.iter().map(|it| it.before.len() + 20).sum();
        self.pair.fault = Some(Fault { from, at: earliest + size(rng, len), damage });
    }
}

#[test]
fn memory_and_completions_match_the_model() {
    for_each_seed(|rng| {
        let mut run = Run::new(&configs(rng), rng);
        run.post_all(rng, |_, _| {});
        run.finish();
        run.check_successes();
        (0..2).for_each(|side| run.check_complete(side));
        run.check_orderly();
        let placed_directly = run.pair.sides.iter().any(|side| side.placed_directly > 0);
        assert!(!(placed_directly && run.pair.sides[0].host.agreement.as_ref().unwrap().crc));
        placed_directly
    });
}

#[test]
fn a_disconnect_finishes_what_was_posted_and_is_orderly_however_busy_the_peer_is() {
    for_each_seed(|rng| {
        let mut run = Run::new(&configs(rng), rng);
        run.post_all(rng, |_, _| {});
        let side = rng.usize(..2);
        // A responder's requests are flushed if it disconnects behind its gate.
        while run.pair.sides[side].host.outcomes.is_empty() {
            assert!(run.pair.step());
        }
        let was_busy = run.pair.sides[1 - side].connection.pending() > 0;
        let endpoint = &mut run.pair.sides[side];
        endpoint.connection.disconnect(endpoint.now);
        run.finish();
        run.check_successes();
        run.check_complete(side);
        run.check_orderly();
        was_busy
    });
}

#[test]
fn with_crc_a_flipped_bit_is_never_reported_as_a_success() {
    for_each_seed(|rng| {
        let mut configs = configs(rng);
        configs[rng.usize(..2)].crc = true;
        let mut run = Run::new(&configs, rng);
        let damage = Damage::Flip(rng.u8(..8));
        run.damage(rng, STARTUP_LEN, damage);
        run.post_all(rng, |_, _| {});
        run.finish();
        run.check_successes();
        assert!(run.pair.fault.is_some() || run.ends_with(|end| !end.is_orderly()));
        run.ends_with(|end| matches!(end, End::TerminateReceived(it) if it.cause == Cause::CRC))
    });
}

#[test]
fn without_crc_a_flipped_bit_loses_no_request_and_reaches_no_foreign_byte() {
    for_each_seed(|rng| {
        let mut run = Run::new(&configs(rng).map(|it| config(|c| (*c, c.crc) = (it, false))), rng);
        let damage = Damage::Flip(rng.u8(..8));
        run.damage(rng, 16, damage);
        run.post_all(rng, |_, _| {});
        run.finish();
        run.ends_with(|end| end.terminate().is_some())
    });
}

#[test]
fn a_truncated_or_reset_stream_loses_no_request() {
    for_each_seed(|rng| {
        let mut run = Run::new(&configs(rng), rng);
        let damage = Damage::Cut(if rng.bool() { Hangup::Fin } else { Hangup::Reset });
        run.damage(rng, STARTUP_LEN, damage);
        run.post_all(rng, |_, _| {});
        run.finish();
        run.check_successes();
        run.ends_with(|end| matches!(end, End::Interrupted(_)))
    });
}

#[test]
fn a_bad_key_terminates_both_sides_and_changes_nothing() {
    for_each_seed(|rng| {
        let mut run = Run::new(&configs(rng), rng);
        let side = rng.usize(..2);
        let beyond = BASE + run.workloads[side].memory.len() as u64 - 7;
        let (at, causes) = if rng.bool() {
            let at = Remote { stag: Stag(0xBAD), offset: BASE };
            (at, [Cause::TAGGED_INVALID_STAG, Cause::INVALID_STAG])
        } else {
            (Remote { stag: REGION, offset: beyond }, [Cause::TAGGED_BOUNDS, Cause::BOUNDS])
        };
        let kind = rng.usize(..2);
        let operation = [Operation::Write(at), Operation::Read(at)][kind];
        let bad = Planned { operation, fence: true, before: vec![7; 8], after: vec![7; 8] };
        run.workloads[side].requests.push(bad);
        run.post_all(rng, |_, _| {});
        run.finish();
        run.check_successes();

        let (own, peer) = (&run.pair.sides[side], &run.pair.sides[1 - side]);
        assert!(matches!(peer.end(), End::TerminateSent(it) if it.cause == causes[kind]));
        assert!(matches!(own.end(), End::TerminateReceived(it) if it.cause == causes[kind]));
        assert!(peer.host.regions[&REGION.0].bytes == run.workloads[side].memory);
        let is_read = kind == 1;
        assert!(!is_read || own.host.outcomes.last() == Some(&Outcome::Refused(causes[kind])));
        is_read
    });
}

#[test]
fn deregistration_or_an_abort_at_any_moment_loses_no_request() {
    for_each_seed(|rng| {
        let mut run = Run::new(&configs(rng), rng);
        run.post_all(rng, |pair, rng| {
            let side = &mut pair.sides[rng.usize(..2)];
            match rng.u8(..60) {
                0 => side.connection.fail(End::Aborted),
                1 => drop(side.host.regions.remove(&REGION.0)),
                2 => drop(side.host.buffers.last_mut().map(Option::take)),
                _ => {}
            }
        });
        run.finish();
        run.check_successes();
        run.pair.sides.iter().any(|side| side.host.outcomes.contains(&Outcome::LocalFailure))
    });
}
