//! Dropped futures, permits, tokio's budget and timeouts.

use super::*;

#[test]
fn a_cancelled_transfer_lets_go_of_its_memory_with_no_further_call() {
    run(async {
        let (client, server) = connected(2).await;
        let far = server.domain().region(4 << 20, READ_WRITE).unwrap();
        let (pool, bytes) =
            (client.domain().pool(1, far.len()).unwrap(), Arc::<[u8]>::from(far.to_vec()));
        abandon(client.read_into(pool.take().unwrap(), far.remote()));
        abandon(client.write_from(client.domain().share(bytes.clone()).unwrap(), far.remote()));
        eventually(|| pool.available() == 1 && Arc::strong_count(&bytes) == 1);
    });
}

#[test]
fn a_permit_keeps_its_room_until_it_is_used_or_dropped() {
    run(async {
        let (client, server) = connected(2).await;
        let (first, second) = (client.reserve().await.unwrap(), client.reserve().await.unwrap());
        assert!(!abandon(client.reserve()) && !abandon(client.send(b"no room")));
        let (third, ()) = tokio::join!(client.reserve(), async { drop(first) });
        assert!(matches!(second.send(&[0; 1001]), Err(Error::Limit { .. })));
        third.unwrap().send(b"1").unwrap();
        client.reserve().await.unwrap().send(b"2").unwrap();
        client.close().await.unwrap();
        for expected in [Some(b"1"), Some(b"2"), None] {
            assert_eq!(server.recv().await.unwrap(), expected.map(Vec::from));
        }
        assert!(matches!(client.reserve().await, Err(Error::Ended(End::Closed))));
    });
}

#[test]
fn ready_futures_let_other_tasks_run() {
    async fn yields(mut ready: impl AsyncFnMut()) -> bool {
        let other = tokio::spawn(async {});
        for _ in 0..1000 {
            ready().await;
        }
        other.is_finished()
    }
    run(async {
        let (client, server) = connected(1).await;
        let far = server.domain().region(8, READ_WRITE).unwrap();
        assert!(yields(async || client.write(b"x", far.remote()).await.unwrap()).await);
        assert!(yields(async || drop(client.reserve().await.unwrap())).await);
        client.close().await.unwrap();
        assert!(yields(async || assert_eq!(client.recv().await.unwrap(), None)).await);
    });
}

#[test]
fn blocking_calls_time_out_and_lose_nothing() {
    let listener = blocking::Listener::bind_with(any_port(), &options(1)).unwrap();
    let (address, moment) = (listener.address(), Some(Duration::from_millis(5)));
    listener.set_timeout(moment);
    assert!(matches!(listener.accept(), Err(Error::TimedOut)));
    listener.set_timeout(Some(Duration::MAX));
    let client = thread::spawn(move || blocking::Connection::connect_with(address, &options(1)));
    let (server, client) = (listener.accept().unwrap(), client.join().unwrap().unwrap());
    client.send(b"1").unwrap();
    client.set_timeout(moment);
    assert!(matches!(client.send(b"no room"), Err(Error::TimedOut)));
    assert!(matches!(
        (client.recv(), client.closed()),
        (Err(Error::TimedOut), Err(Error::TimedOut))
    ));
    client.set_timeout(None);
    assert_eq!(server.recv().unwrap().unwrap(), b"1");
    // Inside a task they must not wait for its budget, which never comes back.
    run(async {
        for index in 0..=u8::MAX {
            client.send(&[index]).unwrap();
            assert_eq!(server.recv().unwrap().unwrap(), [index]);
        }
    });
}
