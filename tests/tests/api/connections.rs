//! `Connection`, blocking and async.

mod admission;
mod cancellation;
mod credits;
mod ending;
mod grants;
mod memory;

use std::{
    future::Future,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Wake, Waker},
    thread,
    time::Duration,
};

use iwarp::{
    Access, ConnectionOptions, End, Error, Event, RemoteRegion, blocking,
    tokio::{Connection, Listener},
};
use iwarp_tests::{Endpoint, PATIENCE, any_port, default_config, device, pattern};
use tokio::task::JoinSet;

use crate::support::{READ_WRITE, eventually};

/// A Send that finds no receive ends the connection at once, on any device.
fn options(window: u16) -> ConnectionOptions {
    let mut options = ConnectionOptions::default();
    options.config = default_config();
    (options.domain, options.window) = (Some(device().protection_domain().unwrap()), window);
    (options.max_message, options.config.timeouts.no_receive) = (1000, Duration::ZERO);
    options
}

fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, test).await }).unwrap();
}

async fn connected(window: u16) -> (Arc<Connection>, Arc<Connection>) {
    connected_with(&options(window), &options(window)).await
}

async fn connected_with(
    client: &ConnectionOptions,
    server: &ConnectionOptions,
) -> (Arc<Connection>, Arc<Connection>) {
    let listener = Listener::bind_with(any_port(), server).await.unwrap();
    let both =
        tokio::try_join!(Connection::connect_with(listener.address(), client), listener.accept());
    let (client, server) = both.unwrap();
    (Arc::new(client), Arc::new(server))
}

/// A server, and a queue pair that has told it these `terms`.
async fn with_raw_client(server: &ConnectionOptions, terms: &[u8]) -> (Endpoint, Connection) {
    let (listener, raw) =
        (Listener::bind_with(any_port(), server).await.unwrap(), Endpoint::default());
    raw.pair.connect(listener.address(), &default_config(), terms).unwrap();
    let server = listener.accept().await.unwrap();
    raw.pair.wait_established().unwrap();
    (raw, server)
}

/// Polls `future` once, and drops it.
fn abandon<T>(future: impl Future<Output = T>) -> bool {
    // Tokio's budget could otherwise keep it from starting.
    pin!(tokio::task::unconstrained(future))
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_ready()
}

#[test]
fn a_fast_sender_waits_for_a_slow_receiver() {
    const COUNT: usize = 60;
    for window in [1, 2, 7] {
        let listener = blocking::Listener::bind_with(any_port(), &options(window)).unwrap();
        let (address, sent) = (listener.address(), AtomicUsize::new(0));
        thread::scope(|scope| {
            scope.spawn(|| {
                let client = blocking::Connection::connect_with(address, &options(16)).unwrap();
                for index in 0..COUNT {
                    client.send(&pattern(index as u64, index * 10)).unwrap();
                    sent.fetch_add(1, Ordering::SeqCst);
                }
                client.close().unwrap();
            });
            let server = listener.accept().unwrap();
            eventually(|| sent.load(Ordering::SeqCst) == usize::from(window));
            for index in 0..COUNT {
                thread::sleep(Duration::from_millis(1));
                assert!(sent.load(Ordering::SeqCst) <= index + usize::from(window));
                assert_eq!(server.recv().unwrap(), Some(pattern(index as u64, index * 10)));
            }
            assert_eq!(server.recv().unwrap(), None);
        });
    }
}

#[test]
fn both_sides_may_send_at_full_speed() {
    run(async {
        let (client, server) = connected(4).await;
        let mut tasks = JoinSet::new();
        for side in [client.clone(), server.clone()] {
            for index in 0..200 {
                let side = side.clone();
                tasks.spawn(async move { side.send(&[index]).await.unwrap() });
            }
            tasks.spawn(async move {
                let mut got = Vec::new();
                while got.len() < 200 {
                    got.extend(side.recv().await.unwrap().unwrap());
                }
                got.sort();
                assert!(got.into_iter().eq(0..200));
            });
        }
        tasks.join_all().await;
    });
}

#[test]
fn more_requests_than_the_queue_holds_are_in_flight_at_once() {
    run(async {
        let (client, server) = connected(16).await;
        let region = server.domain().region(300 * 8, READ_WRITE).unwrap();
        server.send(&region.remote().to_bytes()).await.unwrap();
        let remote = RemoteRegion::from_bytes(&client.recv().await.unwrap().unwrap()).unwrap();
        let task = |index: u64| {
            let (client, own) = (client.clone(), remote.slice(index * 8..index * 8 + 8).unwrap());
            async move {
                client.write(&pattern(index, 8), own).await.unwrap();
                assert_eq!(client.read(own).await.unwrap()[..], pattern(index, 8));
            }
        };
        JoinSet::from_iter((0..300).map(task)).join_all().await;
    });
}

#[test]
fn atomics_return_the_old_value_if_the_device_has_them() {
    run(async {
        let (client, server) = connected(16).await;
        if !device().capabilities().atomics {
            let word = server.domain().region(8, READ_WRITE).unwrap();
            let refused = client.fetch_add(word.remote(), 1).await;
            return assert!(matches!(refused, Err(Error::Unsupported(_))));
        }
        let word = server.domain().region(8, Access::REMOTE_ATOMIC).unwrap();
        assert_eq!(client.fetch_add(word.remote(), 5).await.unwrap(), 0);
        assert_eq!(client.compare_swap(word.remote(), 4, 9).await.unwrap(), 5);
        assert_eq!(client.compare_swap(word.remote(), 5, 7).await.unwrap(), 5);
        assert_eq!(word.load_u64(0).unwrap(), 7);
    });
}

#[test]
fn dropped_futures_lose_nothing_and_free_nothing_early() {
    run(async {
        let (client, server) = connected(2).await;
        assert!(!abandon(server.recv()));
        abandon(client.send(b"1"));
        abandon(client.send(b"2"));
        assert!(!abandon(client.send(b"without credit")));
        for expected in [b"1", b"2"] {
            assert_eq!(server.recv().await.unwrap().unwrap(), expected);
        }

        let source = server.domain().region(1 << 20, READ_WRITE).unwrap();
        let pool = client.domain().pool(1, source.len()).unwrap();
        abandon(client.read_into(pool.take().unwrap(), source.remote()));
        client.send(b"3").await.unwrap();
        assert_eq!(pool.available(), 1);
        assert_eq!(server.recv().await.unwrap().unwrap(), b"3");
    });
}

#[test]
fn a_waiting_future_is_woken_only_by_its_message() {
    struct Count(AtomicUsize);
    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::SeqCst);
        }
    }
    run(async {
        let (client, server) = connected(2).await;
        let (wakes, mut receiving) = (Arc::new(Count(0.into())), pin!(server.recv()));
        let waker = wakes.clone().into();
        assert!(receiving.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        let region = server.domain().region(8, READ_WRITE).unwrap();
        client.read(region.remote()).await.unwrap();
        assert_eq!(wakes.0.load(Ordering::SeqCst), 0);
        client.send(b"now").await.unwrap();
        eventually(|| wakes.0.load(Ordering::SeqCst) == 1);
        assert_eq!(receiving.await.unwrap().unwrap(), b"now");
    });
}

#[test]
fn mistakes_and_the_end_are_clear_errors() {
    run(async {
        let (client, server) = connected(1).await;
        let too_long = client.send(&[0; 1001]).await.unwrap_err().to_string();
        assert!(too_long.contains("max_message") && too_long.contains("1000"), "{too_long}");
        client.send(&[0; 1000]).await.unwrap();
        let (starved, closed) = tokio::join!(client.send(b"no credit"), server.close());
        assert!(matches!((starved, closed), (Err(Error::Ended(_)), Ok(()))));
    });
}

#[test]
fn a_peer_of_another_kind_is_rejected() {
    run(async {
        let (listener, own) = (Listener::bind_with(any_port(), &options(1)).await, options(1));
        let (listener, stranger) = (listener.unwrap(), Endpoint::default());
        stranger.pair.connect(listener.address(), &default_config(), b"hello").unwrap();
        let address = listener.address();
        let client = async {
            let event = tokio::task::spawn_blocking(move || stranger.event()).await.unwrap();
            assert!(matches!(event, Event::ConnectFailed(End::Rejected { .. })), "{event:?}");
            Connection::connect_with(address, &own).await
        };
        tokio::try_join!(client, listener.accept()).unwrap();
    });
}
