//! Completion queues and shared receive queues.

use std::time::Duration;

use iwarp::{Capacity, Config, Error, Event, PostError, SharedReceiveQueue, Wake, Work};

use crate::support::{MOMENT, Outcome, PATIENCE, Side, assert_is, connected, is_readable, join};

#[test]
fn completion_queues() -> Outcome {
    let (client, server) = connected()?;
    assert!(server.queue.poll().is_none() && client.queue.wait_timeout(MOMENT)?.is_none());
    (0..3).try_for_each(|id| server.pair.post_receive(id, ()))?;
    server.queue.arm(Wake::Solicited)?;
    client.perform(Work::send(()))?;
    assert!(!is_readable(server.queue.descriptor()?, MOMENT));
    client.perform(Work::send(()).solicited())?;
    assert!(is_readable(server.queue.descriptor()?, PATIENCE));
    server.queue.arm(Wake::Any)?;
    assert!(!is_readable(server.queue.descriptor()?, Duration::ZERO));
    client.perform(Work::send(()))?;
    assert!(is_readable(server.queue.descriptor()?, PATIENCE));

    assert!(server.queue.resize(2).is_err());
    server.queue.resize(3)?;
    let mut all = Vec::new();
    assert_eq!([2, 9].map(|max| server.queue.clone().poll_many(&mut all, max)), [2, 1]);
    assert!(all.iter().map(|done| done.id).eq(0..3));

    (0..4).try_for_each(|id| server.pair.post_receive(id, ()))?;
    client.pair.post_all((0..4).map(|_| Work::send(())))?;
    assert_is!(server.queue.events().next_timeout(PATIENCE), Some(Event::Overflow));
    assert!(!server.pair.wait_ended().is_orderly());
    Ok(())
}

#[test]
fn shared_receives() -> Outcome {
    let Side { domain, queue, .. } = Side::new()?;
    let shared: SharedReceiveQueue = domain.shared_receive_queue(2, 1)?;
    (0..2).try_for_each(|id| shared.post(id, domain.buffer(8).unwrap()))?;
    assert_is!(shared.post(2, ()), Err(PostError { error: Error::QueueFull, .. }));
    shared.set_limit(1)?;
    for id in 0..2 {
        let (client, pair) =
            (Side::new()?, shared.queue_pair(&queue, &queue, Capacity::new(1, 0))?);
        join(&client.pair, &pair, &Config::default())?;
        assert!(shared.events().try_next().is_none());
        client.perform(Work::send(&[id as u8]))?;
        let done = queue.wait()?;
        assert_eq!((done.id, done.queue_pair), (id, pair.number()));
        assert_eq!(done.into_buffer()?[..], [id as u8]);
    }
    assert_is!(shared.events().next_timeout(PATIENCE), Some(Event::ReceiveLimit));
    Ok(())
}
