//! Closing, dropping and aborting.

use iwarp::Wait;

use super::*;

/// The client has sent two messages by permit, of which the second waits for a credit.
async fn with_a_waiting_message(linger: Duration) -> (Arc<Connection>, Arc<Connection>) {
    let mut own = options(2);
    own.config.timeouts.linger = linger;
    let (client, server) = connected_with(&own, &options(1)).await;
    let permits = [client.reserve().await.unwrap(), client.reserve().await.unwrap()];
    permits.into_iter().zip([b"1", b"2"]).for_each(|(permit, it)| permit.send(it).unwrap());
    (client, server)
}

async fn expect_both(server: &Connection) {
    for expected in [Some(b"1"), Some(b"2"), None] {
        assert_eq!(server.recv().await.unwrap(), expected.map(Vec::from));
    }
}

#[test]
fn a_waiting_message_outlives_a_close_and_a_drop() {
    run(async {
        let (client, server) = with_a_waiting_message(PATIENCE).await;
        tokio::join!(client.close(), expect_both(&server)).0.unwrap();
        let (client, server) = with_a_waiting_message(Duration::MAX).await;
        drop(client);
        expect_both(&server).await;
    });
}

#[test]
fn a_peer_that_makes_no_room_holds_up_neither_for_long() {
    run(async {
        let (client, _server) = with_a_waiting_message(Duration::from_millis(20)).await;
        let closed = client.close().await;
        assert!(matches!(closed, Err(Error::Ended(End::TimedOut(Wait::Disconnect)))), "{closed:?}");
        let (client, server) = with_a_waiting_message(Duration::from_millis(20)).await;
        drop(client);
        server.closed().await;
    });
}

#[test]
fn a_dropped_connection_shuts_the_peer_out_although_a_message_waits() {
    if !device().is_software() {
        return;
    }
    run(async {
        let (client, server) = with_a_waiting_message(PATIENCE).await;
        let region = client.domain().region(1, READ_WRITE).unwrap();
        drop(client);
        assert!(matches!(server.read(region.remote()).await, Err(Error::Failed(_))));
    });
}

#[test]
fn a_peers_own_traffic_does_not_put_a_close_off() {
    run(async {
        let (client, server) = with_a_waiting_message(Duration::from_millis(50)).await;
        let region = client.domain().region(1, READ_WRITE).unwrap();
        let reading = async { while server.read(region.remote()).await.is_ok() {} };
        assert!(tokio::join!(client.close(), reading).0.is_err());
    });
}

#[test]
fn a_close_tells_of_a_message_that_was_lost() {
    run(async {
        let (client, server) = with_a_waiting_message(PATIENCE).await;
        server.close().await.unwrap();
        assert!(matches!(client.close().await, Err(Error::Ended(End::Closed))));
    });
}

#[test]
fn a_close_finishes_more_transfers_than_the_queue_holds() {
    run(async {
        let (client, server) = connected(1).await;
        let far = server.domain().region(8, READ_WRITE).unwrap();
        let mut reads: Vec<_> = (0..300).map(|_| Box::pin(client.read(far.remote()))).collect();
        reads.retain_mut(|read| !abandon(read));
        client.close().await.unwrap();
        for read in reads {
            read.await.unwrap();
        }
        assert!(matches!(client.read(far.remote()).await, Err(Error::Ended(End::Closed))));
    });
}

#[test]
fn a_server_may_answer_and_leave_before_the_connection_is_up() {
    run(async {
        let (listener, own) =
            (Listener::bind_with(any_port(), &options(1)).await.unwrap(), options(1));
        for closes in [true, false] {
            let serving = async {
                let client = listener.accept().await?;
                client.reserve().await?.send(b"busy")?;
                if closes { client.close().await } else { Ok(()) }
            };
            let connecting = Connection::connect_with(listener.address(), &own);
            let (server, ()) = tokio::try_join!(connecting, serving).unwrap();
            assert_eq!(server.recv().await.unwrap().unwrap(), b"busy");
        }
    });
}

#[test]
fn closed_leaves_the_messages_and_try_recv_tells_the_end() {
    run(async {
        let (client, server) = connected(2).await;
        assert!(server.try_recv().unwrap().is_none() && !abandon(server.closed()));
        client.send(b"last").await.unwrap();
        client.close().await.unwrap();
        assert!(matches!(server.closed().await, End::Closed));
        assert_eq!(server.try_recv().unwrap().unwrap(), b"last");
        assert!(matches!(server.try_recv(), Err(Error::Ended(End::Closed))));
    });
}

#[test]
fn an_abort_ends_every_wait() {
    run(async {
        let (client, server) = connected(1).await;
        client.send(b"the only credit").await.unwrap();
        let (sent, received, ()) =
            tokio::join!(client.send(b"waits"), client.recv(), async { client.abort() });
        assert!(matches!((sent, received), (Err(Error::Ended(End::Aborted)), Ok(None))));
        server.closed().await;
    });
}
