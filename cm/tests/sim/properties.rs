//! Seeded runs over operations, sizes, options, stream cuts and faults.

use std::{
    env,
    panic::{self, AssertUnwindSafe},
    time::{Duration, Instant},
};

use fastrand::Rng;
use iwarp_cm::{Config, End, Established, ReadDepths, Revision, Rtr, RtrSet, Wait};
use iwarp_rdmap::{Cause, Operation, Outcome, Remote, Stag};

use crate::{
    endpoint::{Endpoint, Hangup, config},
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
    let all = 0..number("IWARP_SEEDS").unwrap_or(80);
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
            it.large_frames = rng.u8(..8) == 0;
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
            peers.register(&mut side.host);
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

    fn check_successes(&self) {
        for (side, workload) in self.workloads.iter().enumerate() {
            workload.check_successes(&self.pair.sides[side].host, &self.pair.sides[1 - side].host);
        }
    }

    fn check_complete(&self, side: usize) {
        let sides = &self.pair.sides;
        self.workloads[side].check_complete(&sides[side].host, &sides[1 - side].host);
    }

    fn check_orderly(&self) {
        for side in &self.pair.sides {
            assert!(matches!(side.end(), End::Closed), "{:?}", side.end());
            assert!(side.lingering.as_ref().unwrap().is_over(side.now));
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

/// Now and then, does what an application may do without warning.
fn meddle(pair: &mut Pair, rng: &mut Rng) {
    let side = &mut pair.sides[rng.usize(..2)];
    match rng.u8(..60) {
        0 => side.connection.fail(End::Aborted),
        1 => drop(side.host.regions.remove(&REGION.0)),
        2 => drop(side.host.buffers.last_mut().map(Option::take)),
        _ => {}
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
fn a_short_stall_changes_nothing_and_a_long_one_loses_no_request() {
    for_each_seed(|rng| {
        let mut run = Run::new(&configs(rng), rng);
        let is_short = rng.bool();
        let millis = if is_short { rng.u64(..2000) } else { rng.u64(5000..100_000) };
        run.damage(rng, STARTUP_LEN, Damage::Stall(Duration::from_millis(millis)));
        run.post_all(rng, |_, _| {});
        run.finish();
        run.check_successes();
        if is_short {
            (0..2).for_each(|side| run.check_complete(side));
            run.check_orderly();
        }
        run.ends_with(|end| matches!(end, End::TimedOut(Wait::Frame)))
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
        let (operation, cause) = match rng.u8(..3) {
            0 => (Operation::Write(at), causes[0]),
            1 => (Operation::ConfirmedWrite(at), causes[0]),
            _ => (Operation::Read(at), causes[1]),
        };
        let (before, after) = (vec![7; 8], vec![7; 8]);
        let bad = Planned { operation, fence: true, before, after, change: None };
        run.workloads[side].requests.push(bad);
        run.post_all(rng, |_, _| {});
        run.finish();
        run.check_successes();

        let (own, peer) = (&run.pair.sides[side], &run.pair.sides[1 - side]);
        assert!(matches!(peer.end(), End::TerminateSent(it) if it.cause == cause));
        assert!(matches!(own.end(), End::TerminateReceived(it) if it.cause == cause));
        assert!(peer.host.regions[&REGION.0].bytes == run.workloads[side].memory);
        let is_answered = operation.has_response();
        assert!(!is_answered || own.host.outcomes.last() == Some(&Outcome::Refused(cause)));
        is_answered
    });
}

#[test]
fn deregistration_or_an_abort_at_any_moment_loses_no_request() {
    for_each_seed(|rng| {
        let mut run = Run::new(&configs(rng), rng);
        run.post_all(rng, meddle);
        run.finish();
        run.check_successes();
        run.pair.sides.iter().any(|side| side.host.outcomes.contains(&Outcome::LocalFailure))
    });
}

#[test]
fn faults_of_the_network_and_of_the_application_together_lose_no_request() {
    for_each_seed(|rng| {
        let configs = configs(rng);
        let mut run = Run::new(&configs, rng);
        let damage = match rng.u8(..4) {
            0 if configs.iter().any(|it| it.crc) => Damage::Flip(rng.u8(..8)),
            1 => Damage::Cut(Hangup::Fin),
            2 => Damage::Cut(Hangup::Reset),
            _ => Damage::Stall(Duration::from_millis(size(rng, 60_000) as u64)),
        };
        run.damage(rng, STARTUP_LEN, damage);
        run.post_all(rng, |pair, rng| {
            meddle(pair, rng);
            if let Some(side) = pair.sides.get_mut(rng.usize(..60)) {
                side.connection.disconnect(side.now);
            }
        });
        run.finish();
        run.check_successes();
        run.pair.fault.is_none() && run.ends_with(|end| matches!(end, End::Aborted))
    });
}

#[test]
fn a_connection_with_itself_matches_the_model() {
    for_each_seed(|rng| {
        let config = config(|it| {
            (it.crc, it.markers) = (rng.bool(), rng.bool());
            it.read_depths = ReadDepths { ird: rng.u16(1..5), ord: rng.u16(1..5) };
        });
        let mut own = Endpoint::looped(&config, Instant::now());
        let workload = Workload::new(rng, 5000);
        workload.register(&mut own.host);
        workload.deliveries.iter().for_each(|(_, bytes)| own.post_receive(bytes.len()));
        for it in &workload.requests {
            let request = own.host.request(it.operation, it.before.clone(), it.fence);
            own.connection.post(request, &mut own.host);
        }
        let is_busy = |_| {
            let [read, write] = [(); 2].map(|()| 1 + size(rng, 8000));
            let has_written = own.write(write);
            own.socket.inbox.append(&mut own.socket.outbox);
            own.socket.hangup = own.socket.half_closed.then_some(Hangup::Fin);
            if own.connection.pending() == 0 {
                own.connection.disconnect(own.now);
            }
            has_written | own.read(read) | own.act()
        };
        assert!(!(0..1_000_000).all(is_busy), "the endpoint never goes quiet");
        workload.check_successes(&own.host, &own.host);
        workload.check_complete(&own.host, &own.host);
        assert!(matches!(own.end(), End::Closed), "{:?}", own.end());
        config.read_depths.ord > config.read_depths.ird
    });
}
