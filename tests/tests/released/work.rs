//! Each kind of work request, and how it is refused or fails.

use iwarp::{
    Access, Atomic, Capacity, Cause, Completion, End, Error, Kind, PostError, Source, Status, Work,
};

use crate::support::{Outcome, READ_WRITE, Side, assert_is, connected, pattern};

#[test]
fn messages() -> Outcome {
    let (client, server) = connected()?;
    let (pool, region) = (client.domain.pool(1, 4)?, client.domain.region(6, Access::empty())?);
    let mut pooled = pool.take().ok_or("empty")?;
    pooled.set(b"pool")?;
    region.write(0, b"region")?;
    let frozen = client.domain.buffer_from(b"frozen")?.freeze();
    let bytes = b"slice".to_vec();
    let works = [
        Work::send(b"array"),
        Work::send(&bytes[..]),
        Work::send(Source::from(pooled)),
        Work::send(frozen.clone()),
        Work::send([frozen.slice(..3)?, region.slice(3..)?]),
        Work::send(()),
    ];
    let expected = ["array", "slice", "pool", "frozen", "froion", ""];
    (0..6).try_for_each(|id| server.pair.post_receive(id, server.domain.buffer(16).unwrap()))?;
    client.pair.post_all(works.map(Work::unsignaled))?;
    for (id, text) in (0..).zip(expected) {
        let done = server.next()?;
        assert_eq!((done.id, done.kind, done.len), (id, Kind::Receive, text.len() as u32));
        assert!(done.queue_pair == server.pair.number() && !done.solicited);
        assert!(done.invalidated.is_none() && done.immediate.is_none());
        assert_eq!(&done.into_buffer()?[..], text.as_bytes());
    }

    // This one is sent before its receive is posted, and is scattered.
    let sent = client.perform(Work::send(frozen).id(77).solicited().fenced())?;
    assert_eq!(
        (sent.id, sent.kind, sent.status, pool.available()),
        (77, Kind::Send, Status::Success, 1)
    );
    server.pair.post_receive(0, [server.domain.buffer(4)?, server.domain.buffer(4)?])?;
    let done = server.next()?;
    assert!(done.solicited && done.buffers.iter().map(|it| &it[..]).eq([&b"froz"[..], b"en"]));
    Ok(())
}

#[test]
fn one_sided() -> Outcome {
    let ((client, server), data) = (connected()?, pattern(1 << 20));
    let far = server.domain.region_at(0, data.len(), READ_WRITE)?;
    let written = client.perform(Work::write(client.domain.buffer_from(&data)?, far.remote()))?;
    assert_eq!((written.kind, written.len), (Kind::Write, 1 << 20));
    let mut buffer = written.into_buffer()?;
    buffer.fill(0);
    let read = client.perform(Work::read(buffer, far.remote()))?;
    assert!(read.kind == Kind::Read && read.into_buffer()?[..] == data && far.to_vec() == data);

    let near = client.domain.region(8, Access::empty())?;
    client.perform(Work::read(near.slice(4..)?, far.remote().slice(1..)?))?;
    assert_eq!(near.to_vec(), [0, 0, 0, 0, 1, 2, 3, 4]);

    server.pair.post_receive(0, ())?;
    server.pair.post_receive(0, server.domain.buffer(8)?)?;
    client.perform(Work::write_with_immediate(b"new", far.remote(), *b"12345678"))?;
    client.perform(Work::immediate(*b"abcdefgh"))?;
    let (first, second) = (server.next()?, server.next()?);
    assert_eq!((first.immediate, first.len, far.load_u8(0)?), (Some(*b"12345678"), 3, b'n'));
    assert!(second.immediate == Some(*b"abcdefgh") && second.into_buffer()?.is_empty());
    Ok(())
}

#[test]
fn atomics() -> Outcome {
    let (client, server) = connected()?;
    let word = server.domain.region(8, Access::REMOTE_ATOMIC)?;
    let (at, result) = (word.remote(), || client.domain.buffer(8));
    let fields = Atomic::FetchAdd { add: 0xff, mask: 0x80 };
    let part = Atomic::CompareSwap { compare: 8, compare_mask: 0xff, swap: !0, swap_mask: 0xf00 };
    for (work, kind, old, new) in [
        (Work::fetch_add(result()?, at, 5), Kind::FetchAdd, 0u64, 5),
        (Work::compare_swap(result()?, at, 4, 7), Kind::CompareSwap, 5, 5),
        (Work::compare_swap(result()?, at, 5, 9), Kind::CompareSwap, 5, 9),
        (Work::atomic(result()?, at, fields), Kind::FetchAdd, 9, 8),
        (Work::atomic(result()?, at, part), Kind::CompareSwap, 8, 0xf08),
    ] {
        let done = client.perform(work)?;
        assert_eq!((done.kind, word.load_u64(0)?), (kind, new));
        assert_eq!(done.into_buffer()?[..], old.to_ne_bytes());
    }
    Ok(())
}

#[test]
fn windows() -> Outcome {
    let (client, server) = connected()?;
    let (region, window) = (server.domain.region(13, Access::BIND)?, server.domain.window()?);
    region.write(0, b"public secret")?;
    let (bind, first) = Work::bind(&window, &region.slice(..6)?, Access::REMOTE_READ);
    assert_eq!(server.perform(bind)?.kind, Kind::Bind);
    assert_eq!(&client.fetch(first)?[..], b"public");

    server.pair.post_receive(0, ())?;
    client.perform(Work::send_and_invalidate((), first.key))?;
    assert_eq!(server.next()?.invalidated, Some(first.key));
    let (bind, second) = Work::bind(&window, &region.slice(7..)?, Access::REMOTE_READ);
    server.perform(bind)?;
    assert!(first.key != second.key && client.fetch(second)?[..] == *b"secret");

    let whole = server.domain.region(1, Access::REMOTE_READ | Access::INVALIDATE)?;
    for key in [second.key, whole.remote().key] {
        assert_eq!(server.perform(Work::invalidate(key))?.kind, Kind::Invalidate);
    }
    client.pair.post(Work::read(client.domain.buffer(6)?, second))?;
    assert_eq!(client.next()?.status, Status::Refused(Cause::INVALID_STAG));
    assert_is!(client.pair.wait_ended(), End::TerminateReceived { cause: Cause::INVALID_STAG, .. });
    assert_is!(server.pair.wait_ended(), End::TerminateSent { cause: Cause::INVALID_STAG, .. });
    Ok(())
}

#[test]
fn refused_posts() -> Outcome {
    let (side, other) = (Side::new()?, Side::new()?);
    let mut capacity = Capacity::new(1, 1);
    (capacity.sges, capacity.inline) = (1, 4);
    let pair = side.domain.queue_pair(&side.queue, &side.queue, capacity)?;
    let (buffer, far) = (|| side.domain.buffer(8), other.domain.region(4, READ_WRITE)?);

    let PostError { error, buffers, .. } =
        pair.post(Work::send(other.domain.buffer(3)?)).unwrap_err();
    assert!(matches!(error, Error::Invalid(_)) && buffers.into_buffers().count() == 1);
    let refusal = |work| Error::from(pair.post(work).unwrap_err());
    assert_is!(refusal(Work::send(b"12345")), Error::Limit { asked: 5, limit: 4, .. });
    assert_is!(
        refusal(Work::send([buffer()?, buffer()?])),
        Error::Limit { asked: 2, limit: 1, .. }
    );
    assert_is!(
        refusal(Work::write(buffer()?, far.remote())),
        Error::Limit { asked: 8, limit: 4, .. }
    );
    assert_is!(refusal(Work::write((), far.remote()).solicited()), Error::Invalid(_));
    assert!(pair.post_receive(0, buffer()?.freeze()).is_err());

    let full = pair.post_all([Work::send(()).id(1), Work::send(buffer()?)]).unwrap_err();
    assert!(matches!(full.error, Error::QueueFull) && full.buffers.iter().count() == 1);
    assert_is!(pair.drain(), End::Aborted);
    assert_is!(side.next()?, Completion { id: 1, status: Status::Flushed, .. });

    let pool = side.domain.pool(1, 8)?;
    side.pair.post_receive(0, pool.take().ok_or("empty")?)?;
    drop(side.pair);
    assert!(pool.available() == 1 && side.queue.poll().is_none());
    Ok(())
}

#[test]
fn failed_requests() -> Outcome {
    let (client, server) = connected()?;
    server.pair.post_receive(0, server.domain.buffer(1)?)?;
    client.pair.post(Work::send(b"too long"))?;
    assert_is!(server.next()?.check(), Err(Error::Failed(Status::TooLong)));
    assert_is!(
        client.pair.wait_ended(),
        End::TerminateReceived { cause: Cause::MESSAGE_TOO_LONG, .. }
    );

    let (client, server) = connected()?;
    let closed = server.domain.region(8, Access::REMOTE_WRITE)?;
    client.pair.post(Work::read(client.domain.buffer(8)?, closed.remote()))?;
    assert_eq!(client.next()?.status, Status::Refused(Cause::ACCESS_RIGHTS));
    assert!(!client.pair.wait_ended().is_orderly());
    Ok(())
}
