//! `Connection` on a link that is slow or has stalled.

use std::time::Duration;

use iwarp::{
    Access, ConnectionOptions, End, Error, Wait,
    tokio::{Connection, Listener},
};
use iwarp_tests::{any_port, pattern};

use crate::support::*;

const LINGER: Duration = Duration::from_millis(400);
/// It takes several lingers.
const LEN: usize = 1 << 20;
const SLOW: &str = "rate:to=800KiB";

async fn connected() -> (Connection, Connection) {
    let mut options = ConnectionOptions::from_env().unwrap();
    options.config.timeouts.linger = LINGER;
    let listener = Listener::bind_with(any_port(), &options).await.unwrap();
    let connecting = Connection::connect_with(listener.address(), &options);
    let (client, server) = tokio::try_join!(connecting, listener.accept()).unwrap();
    server.send(b"up").await.unwrap();
    client.recv().await.unwrap();
    (client, server)
}

#[test]
fn the_linger_bounds_a_lack_of_progress_and_not_the_transfer() {
    let alone = alone();
    let writing = async {
        let (client, server) = connected().await;
        let (far, bytes) =
            (server.domain().region(LEN, Access::REMOTE_WRITE).unwrap(), pattern(0, LEN));
        tokio::try_join!(client.write(&bytes, far.remote()), client.close()).unwrap();
        assert!(server.recv().await.unwrap().is_none() && far.to_vec() == bytes);
    };
    let being_read = async {
        let (client, server) = connected().await;
        let far = server.domain().region(LEN, Access::REMOTE_READ).unwrap();
        let closing = async {
            server.recv().await?;
            server.close().await
        };
        tokio::try_join!(client.read(far.remote()), client.send(b"it has begun"), closing).unwrap();
    };
    let dropping = async {
        let (client, server) = connected().await;
        for _ in 0..16 {
            client.reserve().await.unwrap().send(&[0; LEN / 16]).unwrap();
        }
        drop(client);
        for _ in 0..16 {
            assert_eq!(server.recv().await.unwrap().map(|it| it.len()), Some(LEN / 16));
        }
    };
    alone.inject(SLOW);
    block_on(async { tokio::join!(writing, being_read, dropping) });
}

#[test]
fn a_transfer_to_a_stalled_peer_ends_with_an_abort_or_a_close() {
    let alone = alone();
    block_on(async {
        for aborts in [true, false] {
            let (client, server) = connected().await;
            let (far, pool) = (
                server.domain().region(8, Access::REMOTE_READ).unwrap(),
                client.domain().pool(1, 8).unwrap(),
            );
            alone.inject(&format!("stall:peer={}", client.peer()));
            let ending = async { if aborts { client.abort() } else { _ = client.close().await } };
            let (read, ()) =
                tokio::join!(client.read_into(pool.take().unwrap(), far.remote()), ending);
            match read {
                Err(Error::Ended(End::Aborted)) if aborts => {}
                Err(Error::Ended(End::TimedOut(Wait::Disconnect))) if !aborts => {}
                other => panic!("{other:?}"),
            }
            assert_eq!(pool.available(), 1);
        }
    });
}
