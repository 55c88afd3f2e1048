//! Calls that fail.

use std::{io, thread};

use iwarp::{
    Error, Work,
    blocking::{Connection, Listener},
    fault::{Call, Fault},
};
use iwarp_tests::{any_port, connected};
use rustix::io::Errno;

use crate::support::*;

#[test]
fn the_nth_call_fails_with_the_errno_given() {
    let alone = alone();
    let domain = alone.device.protection_domain().unwrap();
    alone.device.inject(Fault::fail(Call::RegMr).nth(2)).unwrap();
    alone.inject("fail:call=ibv_reg_mr,nth=3,errno=EPERM");
    let errnos = [(); 4].map(|()| match domain.buffer(8) {
        Err(Error::Io(error)) => Errno::from_io_error(&error),
        other => other.map(|_| None).unwrap(),
    });
    assert_eq!(errnos, [None, Some(Errno::NOMEM), Some(Errno::PERM), None]);
}

#[test]
fn a_refused_post_hands_its_memory_back_and_changes_nothing() {
    let alone = alone();
    let (client, server) = connected();
    alone.inject("fail:call=ibv_post_send,nth=1");
    let refused = client.pair.post(Work::send(client.domain.buffer(8).unwrap())).unwrap_err();
    assert!(matches!(&refused.error, Error::Io(it) if it.kind() == io::ErrorKind::OutOfMemory));
    assert_eq!(refused.buffers.into_buffers().count(), 1);
    exchange(&client, &server);
}

#[test]
fn the_bytes_of_all_connections_make_a_call_due() {
    let alone = alone();
    let (client, server) = connected();
    // Each message of four bytes counts at both its ends.
    alone.inject("fail:call=ibv_alloc_pd,after=16B");
    exchange(&client, &server);
    assert!(alone.device.protection_domain().is_ok());
    exchange(&client, &server);
    alone.figures(&client);
    assert!(alone.device.protection_domain().is_err());
}

#[test]
fn a_seed_gives_the_same_failures() {
    let failures = |seed| {
        let alone = alone();
        alone.device.inject(Fault::fail(Call::AllocPd).probability(0.3).seed(seed)).unwrap();
        [(); 64].map(|()| alone.device.protection_domain().is_err())
    };
    assert_eq!(failures(1), failures(1));
    assert_ne!(failures(1), failures(2));
}

#[test]
fn the_builder_obeys_the_rules_of_the_text() {
    let alone = alone();
    for wrong in [Fault::reset().errno(1), Fault::rate(0), Fault::stall().probability(f64::NAN)] {
        assert!(matches!(alone.device.inject(wrong), Err(Error::Setting(_))));
    }
    assert!(alone.fired().is_empty());
}

#[test]
fn a_connection_posts_for_itself_and_is_not_refused() {
    let alone = alone();
    alone.inject("fail:call=ibv_post_send");
    alone.inject("fail:call=ibv_post_recv");
    let listener = Listener::bind(any_port()).unwrap();
    let address = listener.address();
    let client = thread::spawn(move || Connection::connect(address).unwrap().send(b"hello"));
    assert_eq!(listener.accept().unwrap().recv().unwrap().unwrap(), b"hello");
    client.join().unwrap().unwrap();
}
