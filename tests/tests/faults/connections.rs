//! Seeded schedules of every call of `Connection`, with cancellations, drops and faults. Nothing
//! stalls, leaks or is lost.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::Poll,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use iwarp::{
    Access, ConnectionOptions, Pool, Region, RemoteRegion, Result,
    tokio::{Connection, Listener},
};
use iwarp_tests::{PATIENCE, any_port, pattern};
use tokio::task::{JoinSet, yield_now};

use crate::{schedules::random_fault, support::*};

/// The tasks that call at each end.
const TASKS: u8 = 4;
const CALLS: u8 = 24;
const LONGEST: usize = 150_000;

/// Polls `future` as often as `patience` says, or to its end.
async fn attempt<T>(patience: Option<u8>, future: impl Future<Output = T>) -> Option<T> {
    let Some(polls) = patience else { return Some(future.await) };
    let mut future = pin!(future);
    for _ in 0..polls {
        if let Poll::Ready(outcome) = poll_fn(|it| Poll::Ready(future.as_mut().poll(it))).await {
            return Some(outcome);
        }
        yield_now().await;
    }
    None
}

fn patience(rng: &mut Rng) -> Option<u8> {
    (rng.u8(..3) == 0).then(|| rng.u8(..4))
}

/// A message says whose it is, and what else it holds follows from that.
fn message(task: u8, call: u8) -> Vec<u8> {
    let seed = u64::from(task) << 8 | u64::from(call);
    let len = Rng::with_seed(seed).choice([0, 60, 70_000, LONGEST - 2]).unwrap();
    [vec![task, call], pattern(seed, len)].concat()
}

/// What one end's tasks use. The peer's memory holds `source`, and then a word.
#[derive(Clone)]
struct Tools {
    connection: Arc<Connection>,
    pool: Pool,
    source: Arc<[u8]>,
    far: RemoteRegion,
}

/// What a task knows to have taken effect, and what may have.
#[derive(Default)]
struct Record {
    sent: Vec<(u8, u8)>,
    additions: u64,
    doubtful_additions: u64,
    has_failed: bool,
}

impl Tools {
    async fn make_calls(self, task: u8, mut rng: Rng) -> Record {
        let mut record = Record::default();
        for call in 0..CALLS {
            record.has_failed |= self.make_call((task, call), &mut rng, &mut record).await.is_err();
        }
        record
    }

    async fn make_call(
        &self,
        (task, call): (u8, u8),
        rng: &mut Rng,
        record: &mut Record,
    ) -> Result<()> {
        let Self { connection, pool, source, far } = self;
        let (patience, len) = (patience(rng), rng.usize(..=LONGEST));
        let shared = || connection.domain().share(source.clone())?.slice(..len);
        match rng.u8(..8) {
            0 | 1 => {
                let sent =
                    attempt(patience, connection.send(&message(task, call))).await.transpose()?;
                record.sent.extend(sent.map(|()| (task, call)));
            }
            2 => {
                let permit = attempt(patience, connection.reserve()).await.transpose()?;
                if let Some(permit) = permit.filter(|_| rng.u8(..4) > 0) {
                    permit.send(&message(task, call))?;
                    record.sent.push((task, call));
                }
            }
            3 => {
                let mut sink =
                    pool.take().map_or_else(|| connection.domain().adopt(vec![0; len]), Ok)?;
                sink.set_len(len)?;
                sink.fill(0);
                if let Some(read) = attempt(patience, connection.read_into(sink, *far)).await {
                    assert!(read?[..] == source[..len]);
                }
            }
            4 => {
                let list = [shared()?.slice(..len / 2)?, shared()?.slice(len / 2..)?];
                attempt(patience, connection.write_from(list, *far)).await.transpose()?;
            }
            5 => {
                record.doubtful_additions += 1;
                let adding = connection.fetch_add(far.slice(LONGEST as u64..)?, 1);
                record.additions += attempt(patience, adding).await.transpose()?.map_or(0, |_| 1);
            }
            6 => drop(connection.grant(&shared()?, Access::REMOTE_READ)?),
            _ => {
                // More than the device takes at once, all cancelled.
                let word = far.slice(..8)?;
                let mut reads: Vec<_> = (0..150).map(|_| Box::pin(connection.read(word))).collect();
                for read in &mut reads {
                    let _ = poll_fn(|it| Poll::Ready(read.as_mut().poll(it))).await;
                }
            }
        }
        Ok(())
    }
}

/// Takes messages up to the end, and returns whose they were and whether that end was in order.
async fn receive_all(connection: Arc<Connection>, mut rng: Rng) -> (Vec<(u8, u8)>, bool) {
    let mut received = Vec::new();
    loop {
        match attempt(patience(&mut rng), connection.recv()).await {
            None => {}
            Some(Ok(Some(bytes))) => {
                assert!(bytes == message(bytes[0], bytes[1]));
                received.push((bytes[0], bytes[1]));
            }
            Some(end) => return (received, end.is_ok()),
        }
    }
}

/// Runs one schedule, and returns the memory that it has lent.
async fn run(alone: &Alone, rng: &mut Rng, source: &Arc<[u8]>) -> [Pool; 2] {
    let mut options = || {
        let mut options = ConnectionOptions::from_env().unwrap();
        (options.window, options.max_message) =
            (rng.choice([1, 2, 3, 16]).unwrap(), LONGEST as u32);
        (options.config.timeouts.no_receive, options.config.timeouts.linger) =
            (Duration::ZERO, PATIENCE);
        options
    };
    let (listener, own) = (Listener::bind_with(any_port(), &options()).await.unwrap(), options());
    let connecting = Connection::connect_with(listener.address(), &own);
    let ends =
        <[_; 2]>::from(tokio::try_join!(connecting, listener.accept()).unwrap()).map(Arc::new);
    let rights = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
    let regions: [Region; 2] =
        ends.each_ref().map(|it| it.domain().region(LONGEST + 8, rights).unwrap());
    regions.iter().for_each(|region| region.write(0, source).unwrap());
    let pools = ends.each_ref().map(|it| it.domain().pool(2, LONGEST).unwrap());
    let has_faults = rng.u8(..3) == 0;
    if has_faults {
        alone.inject(&random_fault(rng));
    }

    let receivers = ends.each_ref().map(|it| tokio::spawn(receive_all(it.clone(), rng.fork())));
    let callers = [0, 1].map(|side| {
        let (connection, pool) = (ends[side].clone(), pools[side].clone());
        let tools =
            Tools { connection, pool, source: source.clone(), far: regions[1 - side].remote() };
        JoinSet::from_iter((0..TASKS).map(|task| tools.clone().make_calls(task, rng.fork())))
    });
    let aborts = rng.u8(..8) == 0;
    if aborts {
        attempt(Some(rng.u8(..)), ends[1].closed()).await;
        ends[0].abort();
    }
    let ([first, second], [first_receiver, second_receiver]) = (callers, receivers);
    let records = [first.join_all().await, second.join_all().await];
    let is_undisturbed = !has_faults && !aborts;

    // The first end leaves. Of what the second has sent, it need not have waited for all.
    let [leaver, stayer] = ends;
    if rng.bool() {
        first_receiver.abort();
        drop(leaver);
    } else {
        assert!(leaver.close().await.is_ok() || !is_undisturbed);
        assert_in_order(&first_receiver.await.unwrap().0);
    }
    let (received, is_orderly) = second_receiver.await.unwrap();
    assert_in_order(&received);
    drop(stayer);
    for (records, region) in records.iter().zip(regions.iter().rev()) {
        let sum = |count: fn(&Record) -> u64| records.iter().map(count).sum();
        let possible = sum(|it| it.additions)..=sum(|it| it.doubtful_additions);
        assert!(possible.contains(&region.load_u64(LONGEST).unwrap()));
        assert!(region.to_vec()[..LONGEST] == source[..]);
    }
    if is_undisturbed {
        assert!(records.iter().flatten().all(|record| !record.has_failed));
        let is_whole = records[0].iter().flat_map(|it| &it.sent).all(|it| received.contains(it));
        assert!(is_whole, "a message is lost; the end was in order: {is_orderly}");
    }
    pools
}

#[track_caller]
fn assert_in_order(received: &[(u8, u8)]) {
    for task in 0..TASKS {
        assert!(
            received.iter().filter(|it| it.0 == task).is_sorted_by(|a, b| a < b),
            "{received:?}"
        );
    }
}

#[test]
fn nothing_stalls_leaks_or_is_lost() {
    let source = Arc::<[u8]>::from(pattern(0, LONGEST));
    let seeds = std::env::var("IWARP_TEST_SEEDS").map_or(40, |count| count.parse().unwrap());
    for seed in 0..seeds {
        eprintln!("seed {seed}");
        let alone = alone();
        let pools = block_on(run(&alone, &mut Rng::with_seed(seed), &source));
        let has_leaked = |pools: &[Pool]| {
            let stats = alone.device.stats().unwrap();
            pools.iter().any(|pool| pool.available() < 2)
                || Arc::strong_count(&source) > 1
                || !stats.connections.is_empty()
                || stats.windows > 0
        };
        // Another thread may still be dropping what it has taken.
        let began = Instant::now();
        while has_leaked(&pools) {
            assert!(began.elapsed() < PATIENCE, "{:#?}", alone.device.stats());
            thread::yield_now();
        }
    }
}
