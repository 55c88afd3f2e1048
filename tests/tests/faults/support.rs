use std::{
    net::SocketAddr,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::Instant,
};

use iwarp::{Capacity, Config, Device, End, Event, Work, stats};
use iwarp_tests::{Endpoint, PATIENCE, any_port};

/// The device, with no other test on it. Its faults end with this.
pub struct Alone {
    pub device: Device,
    _turn: MutexGuard<'static, ()>,
}

pub fn alone() -> Alone {
    static TURN: Mutex<()> = Mutex::new(());
    Alone { _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner), device: Device::software() }
}

impl Alone {
    #[track_caller]
    pub fn inject(&self, text: &str) {
        self.device.inject(text.parse().unwrap()).unwrap();
    }

    /// Adds a fault at one end only. `text` has to end in `:` or `,`.
    #[track_caller]
    pub fn inject_at(&self, end: &Endpoint, text: &str) {
        self.inject(&format!("{text}peer={}", peer_of(end)));
    }

    pub fn fired(&self) -> Vec<u64> {
        self.device.stats().unwrap().faults.iter().map(|fault| fault.fired).collect()
    }

    pub fn figures(&self, end: &Endpoint) -> stats::Connection {
        let mut all = self.device.stats().unwrap().connections.into_iter();
        all.find(|it| it.qp == end.pair.number()).unwrap()
    }

    /// The figures, once they are as `wanted`.
    #[track_caller]
    pub fn figures_when(
        &self,
        end: &Endpoint,
        wanted: impl Fn(&stats::Connection) -> bool,
    ) -> stats::Connection {
        let started = Instant::now();
        loop {
            match self.figures(end) {
                figures if wanted(&figures) => return figures,
                figures => assert!(started.elapsed() < PATIENCE, "{figures:#?}"),
            }
            thread::yield_now();
        }
    }
}

impl Drop for Alone {
    fn drop(&mut self) {
        self.device.clear_faults().unwrap();
    }
}

pub fn peer_of(end: &Endpoint) -> SocketAddr {
    end.pair.wait_established().unwrap().peer
}

pub fn expect(end: &Endpoint, count: u64, len: usize) {
    (0..count).for_each(|id| end.pair.post_receive(id, end.domain.buffer(len).unwrap()).unwrap());
}

/// Sends one message, and sees it arrive.
#[track_caller]
pub fn exchange(from: &Endpoint, to: &Endpoint) {
    expect(to, 1, 8);
    from.pair.post(Work::send(b"ping")).unwrap();
    assert_eq!(&to.received().into_buffer().unwrap()[..], b"ping");
    from.sent().check().unwrap();
}

/// Why its connection has ended. That has to be its last event.
#[track_caller]
pub fn ending(end: &Endpoint) -> End {
    let (Event::Disconnected(why) | Event::ConnectFailed(why)) = end.event() else {
        panic!("the connection has not ended");
    };
    assert!(end.pair.events().try_next().is_none());
    why
}

/// The error number with which its transport has failed.
#[track_caller]
pub fn errno(end: &Endpoint) -> Option<i32> {
    match ending(end) {
        End::Transport(error) => error.raw_os_error(),
        other => panic!("{other:?}"),
    }
}

/// A client that has begun to connect, and the listener that it dials.
pub fn dialing(config: &Config) -> (Endpoint, iwarp::Listener) {
    let client = Endpoint::new(Capacity::default());
    let listener = client.domain.device().listen(any_port(), config).unwrap();
    client.pair.connect(listener.address(), config, &[]).unwrap();
    (client, listener)
}

/// Runs a test's futures. The deadline comes first, so that its firing hides no lost wake-up.
#[track_caller]
pub fn block_on<T>(test: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let outcome = runtime.worker_threads(2).enable_time().build().unwrap().block_on(async {
        tokio::select! {
            biased;
            () = tokio::time::sleep(PATIENCE) => None,
            outcome = test => Some(outcome),
        }
    });
    outcome.expect("it has stalled")
}
