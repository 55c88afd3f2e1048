//! `Connection`, blocking and under tokio.

use std::{collections::HashSet, sync::Arc, thread};

use iwarp::{
    Access, Buffer, Buffers, Cause, Config, ConnectionOptions, Device, End, Error, RemoteRegion,
    Status, Work, blocking,
};

use crate::support::{ANY_PORT, MOMENT, Outcome, READ_WRITE, Side, assert_is, pattern};

#[test]
fn blocking_connections() -> Outcome {
    let (domain, mut options) =
        (Device::software().protection_domain()?, ConnectionOptions::default());
    (options.domain, options.max_message, options.window) = (Some(domain.clone()), 100, 2);
    let listener = blocking::Listener::bind_with(("127.0.0.1", 0), &options)?;
    let address = listener.address();
    let table = listener.domain().region(1 << 16, READ_WRITE | Access::REMOTE_ATOMIC)?;
    let offer = table.remote().to_bytes();
    let serving = thread::spawn(move || -> iwarp::Result<()> {
        let client = listener.accept()?;
        client.send(&offer)?;
        while let Some(message) = client.recv()? {
            client.send(&message)?;
        }
        client.close()
    });

    let stranger = Side::new()?;
    stranger.pair.connect(address, &Config::default(), b"not a Connection")?;
    assert_is!(stranger.pair.wait_ended(), End::Rejected { .. });

    let server = blocking::Connection::connect(address.to_string())?;
    let far = RemoteRegion::from_bytes(&server.recv()?.ok_or("left")?)?;
    assert_eq!(server.peer(), address);
    assert_is!(server.send(&[0; 101]), Err(Error::Limit { asked: 101, limit: 100, .. }));
    thread::scope(|scope| {
        scope.spawn(|| (0..=100).for_each(|len| server.send(&pattern(len)).unwrap()));
        (0..=100).for_each(|len| assert_eq!(server.recv().unwrap(), Some(pattern(len))));
    });

    assert_eq!([server.fetch_add(far, 40)?, server.compare_swap(far, 40, 42)?], [0, 40]);
    assert_eq!(table.load_u64(0)?, 42);
    server.write(&pattern(1 << 16), far)?;
    let mut buffer: Buffer = server.read(far)?;
    assert!(buffer[..] == pattern(1 << 16));
    buffer.set(b"again")?;
    let back: Buffers = server.write_from(buffer, far.slice(9..)?)?;
    let buffer = server.read_into(back.into_buffers().next().ok_or("lost")?, far.slice(10..)?)?;
    assert_eq!(&buffer[..], b"gain\x0e");
    server.write_from(server.domain().buffer(1)?.freeze(), far)?;
    assert!(server.write_from(domain.buffer(1)?, far).is_err());
    server.close()?;
    assert_is!((server.recv(), server.send(b"")), (Ok(None), Err(Error::Ended(End::Closed))));
    serving.join().map_err(|_| "the server panicked")??;

    // The documented wire format, so that a later release still talks to this one.
    let (listener, raw) = (blocking::Listener::bind(ANY_PORT)?, Side::new()?);
    raw.pair.post_receive(0, raw.domain.buffer(65)?)?;
    raw.pair.connect(listener.address(), &Config::default(), b"iwc1\0\0\0\x40\x01")?;
    let client = listener.accept()?;
    assert!(raw.pair.wait_established()?.private_data.starts_with(b"iwc1\0\x01\0\0\x10"));
    client.send(b"down")?;
    assert_eq!(&raw.next()?.into_buffer()?[..], b"down\x80");
    raw.perform(Work::send(b"up\x81"))?;
    assert_eq!(client.recv()?.as_deref(), Some(&b"up"[..]));

    options.window = 0;
    assert!(blocking::Connection::connect_with(listener.address(), &options).is_err());
    Ok(())
}

#[test]
fn tokio_connections() -> Outcome {
    use tokio::runtime::Builder;
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let runtime = builder.worker_threads(2).enable_all().build()?;
        // Spawning proves that every future is `Send`.
        runtime.block_on(runtime.spawn(tokio_checks()))??;
    }
    Ok(())
}

async fn tokio_checks() -> Outcome {
    use iwarp::tokio::{Connection, Listener};
    use tokio::{time::timeout, try_join};

    let listener = Listener::bind(ANY_PORT).await?;
    let address = listener.address();
    assert!(timeout(MOMENT, listener.accept()).await.is_err());
    let (client, server) = try_join!(Connection::connect(address), listener.accept())?;
    let table = listener.domain().region(1 << 16, READ_WRITE | Access::REMOTE_ATOMIC)?;
    let (client, far) = (Arc::new(client), table.remote());
    assert_eq!(client.peer(), address);

    assert!(timeout(MOMENT, server.recv()).await.is_err());
    client.write(b"placed", far).await?;
    client.send(b"look").await?;
    let message: Option<Vec<u8>> = server.recv().await?;
    assert!(message.as_deref() == Some(b"look") && table.to_vec().starts_with(b"placed"));

    let word = far.slice(8..16)?;
    let adders = [(); 300].map(|()| {
        let client = client.clone();
        tokio::spawn(async move { client.fetch_add(word, 1).await })
    });
    let mut seen = HashSet::new();
    for adder in adders {
        assert!(seen.insert(adder.await??));
    }
    assert_eq!((client.compare_swap(word, 300, 1).await?, table.load_u64(8)?), (300, 1));

    let data = pattern(1 << 16);
    let back = client.write_from(client.domain().buffer_from(&data)?, far).await?;
    let sink = back.into_buffers().next().ok_or("lost")?;
    let (first, second) = try_join!(client.read_into(sink, far), client.read(far))?;
    assert!(first[..] == data && second[..] == data);

    // The window holds a sender back, and a send that never had a credit is not sent.
    let domain = client.domain().clone();
    let (client, server) = try_join!(Connection::connect(address), listener.accept())?;
    for n in 0..16 {
        client.send(&[n]).await?;
    }
    assert!(timeout(MOMENT, client.send(b"cancelled")).await.is_err());
    client.close().await?;
    for n in 0..16 {
        assert_eq!(server.recv().await?, Some(vec![n]));
    }
    assert_is!((server.recv().await, server.close().await), (Ok(None), Ok(())));

    let mut options = ConnectionOptions::default();
    options.domain = Some(domain);
    let (again, server) =
        try_join!(Connection::connect_with(address, &options), listener.accept())?;
    assert!(again.read_into(first, far).await?[..] == data);
    drop(table);
    assert_is!(again.read(far).await, Err(Error::Failed(Status::Refused(Cause::INVALID_STAG))));
    assert_is!(server.recv().await, Err(Error::Ended(End::TerminateSent { .. })));

    // A blocking client talks to it, and what was sent outlives the sender.
    let listener = Listener::bind_with(ANY_PORT, &options).await?;
    let address = listener.address();
    let sending =
        tokio::task::spawn_blocking(move || blocking::Connection::connect(address)?.send(b"bye"));
    let server = listener.accept().await?;
    sending.await??;
    assert_eq!((server.recv().await?, server.recv().await?), (Some(b"bye".to_vec()), None));
    Ok(())
}
