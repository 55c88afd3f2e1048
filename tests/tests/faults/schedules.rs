//! Random faults under random traffic: nothing hangs, and each request completes once, in order.

use fastrand::Rng;
use iwarp::{Access, Capacity, Completion, Status, Work};
use iwarp_tests::{Endpoint, default_config, pattern};

use crate::support::*;

const REQUESTS: u64 = 24;
const LONGEST: usize = 100_000;

pub fn random_fault(rng: &mut Rng) -> String {
    let kinds = [
        "reset:",
        "stall:for=5ms,",
        "delay:by=1ms,",
        "delay:by=3ms,for=2ms,",
        "rate:to=200MiB,",
        "corrupt:",
        "complete:status=general_err,",
        "complete:status=general_err,op=receive,",
        "device-fatal:",
        "port-down:for=5ms,",
    ];
    let trigger = match rng.u8(..3) {
        0 => format!("after={}B", rng.u32(..1 << 20)),
        1 => format!("after={}us", rng.u32(..5000)),
        _ => format!("p=0.3,seed={}", rng.u64(..)),
    };
    format!("{}{trigger}", rng.choice(kinds).unwrap())
}

#[track_caller]
fn assert_in_order(completions: &[Completion], what: &str) {
    assert!(completions.iter().map(|it| it.id).eq(0..REQUESTS), "{what}");
    let mut failed = completions.iter().skip_while(|it| it.status == Status::Success).skip(1);
    assert!(failed.all(|it| it.status == Status::Flushed), "{what}");
}

#[test]
fn each_request_completes_once() {
    for seed in 0..120 {
        let (alone, mut rng, mut config) = (alone(), Rng::with_seed(seed), default_config());
        config.crc = rng.u8(..4) > 0;
        let ends = [(); 2].map(|()| Endpoint::new(Capacity::new(REQUESTS as u32, REQUESTS as u32)));
        ends[0].connect(&ends[1], &config, &config);
        let rights = Access::REMOTE_READ | Access::REMOTE_WRITE;
        let regions = ends.each_ref().map(|end| end.domain.region(LONGEST, rights).unwrap());
        let mut works = Vec::new();
        for (end, far) in ends.iter().zip(regions.iter().rev()) {
            expect(end, REQUESTS, LONGEST);
            works.extend((0..REQUESTS).map(|id| {
                let len = rng.usize(1..=LONGEST);
                let buffer = end.domain.buffer_from(&pattern(len as u64, len)).unwrap();
                let work = match rng.u8(..3) {
                    0 => Work::send(buffer),
                    1 => Work::write(buffer, far.remote()),
                    _ => Work::read(buffer, far.remote()),
                };
                (end, work.id(id))
            }));
        }
        let faults: Vec<_> = (0..rng.u8(1..4)).map(|_| random_fault(&mut rng)).collect();
        faults.iter().for_each(|fault| alone.inject(fault));
        works.into_iter().for_each(|(end, work)| end.pair.post(work).unwrap());

        let what = format!("seed {seed}: {faults:?}");
        for end in &ends {
            assert_in_order(&(0..REQUESTS).map(|_| end.sent()).collect::<Vec<_>>(), &what);
        }
        ends[0].pair.disconnect();
        for end in &ends {
            ending(end);
            let received: Vec<_> = (0..REQUESTS).map(|_| end.received()).collect();
            assert_in_order(&received, &what);
            for message in received.into_iter().filter_map(|it| it.into_buffer().ok()) {
                assert!(message[..] == pattern(message.len() as u64, message.len()), "{what}");
            }
            assert!(end.sends.poll().is_none() && end.receives.poll().is_none(), "{what}");
        }
    }
}
