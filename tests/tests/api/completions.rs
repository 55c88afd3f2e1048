//! Sharing completion queues, and waiting on them.

use std::{os::fd::BorrowedFd, thread, time::Duration};

use iwarp::{Capacity, Config, Kind, Wake, Work};
use iwarp_tests::{Endpoint, PATIENCE, connected, default_config, device};
use rustix::event::{PollFd, PollFlags, poll};

use crate::support::*;

fn is_readable(descriptor: BorrowedFd<'_>, within: Duration) -> bool {
    let mut watched = [PollFd::from_borrowed_fd(descriptor, PollFlags::IN)];
    poll(&mut watched, Some(&within.try_into().unwrap())).unwrap() == 1
}

#[test]
fn one_queue_serves_both_directions_of_many_queue_pairs() {
    let domain = device().protection_domain().unwrap();
    let queue = domain.device().completion_queue(16).unwrap();
    let servers = [(); 3].map(|()| Endpoint {
        pair: domain.queue_pair(&queue, &queue, Capacity::new(2, 2)).unwrap(),
        domain: domain.clone(),
        sends: queue.clone(),
        receives: queue.clone(),
    });
    let _clients = servers.each_ref().map(|server| {
        let (client, id) = (Endpoint::default(), server.pair.number().into());
        expect(&client, [0]);
        expect(server, [id]);
        client.connect(server, &default_config(), &Config::default());
        run(&client, Work::send(b"up"));
        server.pair.post(Work::send(b"down").id(id)).unwrap();
        client
    });
    let mut done = Vec::new();
    eventually(|| {
        assert!(queue.poll_many(&mut done, 2) <= 2);
        done.len() == 6
    });
    for number in servers.iter().map(|server| server.pair.number()) {
        for kind in [Kind::Send, Kind::Receive] {
            let found = done.iter().find(|it| (it.queue_pair, it.kind) == (number, kind));
            assert_eq!(found.unwrap().id, u64::from(number));
        }
    }
}

#[test]
fn a_descriptor_fires_once_for_each_arming() {
    let (client, server) = connected();
    let descriptor = server.receives.descriptor().unwrap();
    for _ in 0..3 {
        expect(&server, [0]);
        server.receives.arm(Wake::Any).unwrap();
        assert!(!is_readable(descriptor, Duration::ZERO));
        run(&client, Work::send(b"wake"));
        assert!(is_readable(descriptor, PATIENCE));
        assert_eq!(contents(&server.receives.poll().unwrap()), b"wake");
        assert!(server.sends.poll().is_none());
    }
}

#[test]
fn only_a_solicited_send_wakes_who_asked_for_that() {
    let (client, server) = connected();
    let descriptor = server.receives.descriptor().unwrap();
    expect(&server, 0..2);
    server.receives.arm(Wake::Solicited).unwrap();
    run(&client, Work::send(b"plain"));
    eventually(|| server.receives.poll().is_some());
    match iwarp_tests::device().capabilities().solicited_events {
        true => assert!(!is_readable(descriptor, Duration::ZERO)),
        false => assert!(is_readable(descriptor, PATIENCE)),
    }
    run(&client, Work::send(b"urgent").solicited());
    assert!(is_readable(descriptor, PATIENCE));
    assert_eq!(message(&server), b"urgent");
}

#[test]
fn requests_and_events_are_readable_while_they_wait() {
    let (client, server, listener) = (Endpoint::default(), Endpoint::default(), listen());
    let requests = listener.requests().descriptor().unwrap();
    assert!(!is_readable(requests, Duration::ZERO));
    client.pair.connect(listener.address(), &default_config(), &[]).unwrap();
    assert!(is_readable(requests, PATIENCE));
    server.pair.accept(&mut listener.requests().try_next().unwrap(), &[]).unwrap();
    assert!(!is_readable(requests, Duration::ZERO));

    // This descriptor is made after its event.
    client.pair.wait_established().unwrap();
    let events = client.pair.events().descriptor().unwrap();
    assert!(is_readable(events, Duration::ZERO));
    client.pair.events().try_next().unwrap();
    assert!(!is_readable(events, Duration::ZERO));
}

#[test]
fn several_waiters_share_the_completions() {
    let (client, server) = connected();
    expect(&server, 0..100);
    let mut ids = thread::scope(|scope| {
        let take = || (0..25).map(|_| server.received().id).collect::<Vec<_>>();
        let waiters = [(); 4].map(|()| scope.spawn(take));
        (0..100).for_each(|_| drop(run(&client, Work::send(b"one"))));
        waiters.map(|waiter| waiter.join().unwrap()).concat()
    });
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..100));
}

#[test]
fn a_wait_times_out() {
    let queue = device().completion_queue(1).unwrap();
    for timeout in [Duration::ZERO, Duration::from_millis(2)] {
        assert!(queue.wait_timeout(timeout).unwrap().is_none());
    }
}
