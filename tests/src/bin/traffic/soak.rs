//! Several connections at a time over loopback, each replaced by one with other options.

use std::{
    fs,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use iwarp::{Config, Device, End, Established, Listener, ReadDepths, Revision, RtrSet};
use iwarp_tests::any_port;

use crate::{
    Result, ensure,
    ledger::Totals,
    or_exit,
    plan::{Ending, Plan},
    session::{PATIENCE, Session},
};

pub const DEFAULT_TIME: Duration = Duration::from_secs(600);
const LANES: usize = 4;
const REPORT_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
struct Score {
    connections: u64,
    totals: Totals,
}

pub fn run(duration: Duration, seed: u64) -> Result {
    println!("seed {seed}");
    let (started, score) = (Instant::now(), Mutex::new(Score::default()));
    let lane = |mut rng: Rng| -> Result {
        let listener = Device::software().listen(any_port(), &Config::default())?;
        while started.elapsed() < duration {
            let totals = connection(&listener, &mut rng)?;
            let mut score = score.lock().unwrap();
            score.connections += 1;
            score.totals += totals;
        }
        Ok(())
    };
    let mut rng = Rng::with_seed(seed);
    thread::scope(|scope| {
        for _ in 0..LANES {
            let rng = rng.fork();
            scope.spawn(|| or_exit(lane(rng)));
        }
        while started.elapsed() + REPORT_EVERY < duration {
            thread::sleep(REPORT_EVERY);
            or_exit(report(started, &score));
        }
    });
    report(started, &score)
}

fn report(started: Instant, score: &Mutex<Score>) -> Result {
    let status = fs::read_to_string("/proc/self/status")?;
    let memory = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
    let descriptors = fs::read_dir("/proc/self/fd")?.count();
    let Score { connections, totals } = *score.lock().unwrap();
    println!(
        "{} s: {connections} connections, {totals}; {} resident, {descriptors} descriptors",
        started.elapsed().as_secs(),
        memory.trim()
    );
    Ok(())
}

fn connection(listener: &Listener, rng: &mut Rng) -> Result<Totals> {
    let ending = if rng.u32(..4) == 0 { Ending::Early } else { Ending::Agreed };
    let plan = Plan { seed: rng.u64(..), requests: 1 << rng.u32(..13), ending };
    // Where nothing is negotiated, both sides must have the same idea of the hidden message.
    let rtr = RtrSet::ALL.iter().filter(|_| rng.bool()).collect();
    let ord = rng.u16(1..=16);
    let configs = [(); 2].map(|()| random_config(rng, rtr, ord));
    let finish = |mut session: Session| {
        let checked = session.run(|_| {}).and_then(|outcome| {
            ensure!(matches!(outcome.end, End::Closed), "{outcome:?}");
            ensure!(outcome.is_complete || ending == Ending::Early, "{outcome:?}");
            Ok(outcome.totals)
        });
        or_exit(checked.map_err(|error| format!("{error}\nin {plan:?}\nwith {configs:?}").into()))
    };

    let initiator = Session::connect(listener.address(), &configs[0], plan)?;
    let mut request = listener.requests().next_timeout(PATIENCE).ok_or("no Request came")?;
    *request.config_mut() = configs[1].clone();
    let responder = Session::accept(request)?;
    thread::scope(|scope| {
        let responder = scope.spawn(|| finish(responder));
        let mut totals = finish(initiator);
        totals += responder.join().map_err(|_| "the responder panicked")?;
        Ok(totals)
    })
}

fn random_config(rng: &mut Rng, rtr: RtrSet, read_depth: u16) -> Config {
    let mut config = Config::default();
    config.crc = rng.bool();
    config.shared_memory = rng.u32(..4) > 0;
    config.markers = rng.u32(..4) == 0;
    config.revision = if rng.u32(..4) == 0 { Revision::One } else { Revision::Two };
    config.rtr = rtr;
    config.established = if rng.bool() { Established::Reply } else { Established::FirstFrame };
    config.read_depths = ReadDepths { ird: read_depth, ord: read_depth };
    config.hold_limit = 1 << rng.u32(10..20);
    // A busy machine is not a fault.
    let timeouts = &mut config.timeouts;
    (timeouts.handshake, timeouts.no_receive, timeouts.linger) = (PATIENCE, PATIENCE, PATIENCE);
    config
}
