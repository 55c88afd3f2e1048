//! A device that fails, and a port that goes down.

use std::time::{Duration, Instant};

use iwarp::{End, Event, Status, Wait, Work};
use iwarp_tests::{Endpoint, PATIENCE, connected, default_config};

use crate::support::*;

#[test]
fn a_fatal_error_ends_every_queue_pair_and_allows_nothing_new() {
    let alone = alone();
    let ((client, server), idle) = (connected(), Endpoint::default());
    [&client, &server, &idle].iter().for_each(|end| expect(end, 1, 8));
    alone.inject("device-fatal:after=1B");
    client.pair.post(Work::send(b"fatal")).unwrap();
    for end in [&client, &server, &idle] {
        assert!(matches!(ending(end), End::Transport(_)));
    }
    assert_eq!([client.received().status, idle.received().status], [Status::Flushed; 2]);
    assert!(alone.device.protection_domain().is_err());

    alone.device.clear_faults().unwrap();
    let (client, server) = connected();
    exchange(&client, &server);
}

#[test]
fn a_fatal_error_comes_within_a_frame_of_its_bytes() {
    let alone = alone();
    let (client, _server) = connected();
    let message = || Work::send(client.domain.buffer_from(&[0; 20_000]).unwrap());
    alone.inject("device-fatal:after=30KB");
    client.pair.post_all((0..8).map(|_| message())).unwrap();
    let succeeded = (0..8).filter(|_| client.sent().status == Status::Success).count();
    assert!((1..=2).contains(&succeeded), "{succeeded}");
}

#[test]
fn old_and_new_connections_wait_for_the_port() {
    let alone = alone();
    let ((client, server), started) = (connected(), Instant::now());
    alone.inject("port-down:for=200ms");
    let (newcomer, listener) = dialing(&default_config());
    exchange(&client, &server);
    assert!(started.elapsed() >= Duration::from_millis(200));
    let accepter = Endpoint::default();
    accepter.pair.accept(&mut listener.requests().next_timeout(PATIENCE).unwrap(), &[]).unwrap();
    assert!(matches!(newcomer.event(), Event::Established(_)));
}

#[test]
fn no_connection_is_made_while_the_port_is_down() {
    let (alone, mut config) = (alone(), default_config());
    config.timeouts.handshake = Duration::from_millis(100);
    alone.inject("port-down");
    let (client, listener) = dialing(&config);
    assert!(matches!(ending(&client), End::TimedOut(Wait::Reply)));
    assert!(listener.requests().try_next().is_none());
}
