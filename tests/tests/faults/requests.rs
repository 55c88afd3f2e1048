//! Requests that complete in error.

use iwarp::{Access, Cause, End, Status, Work};
use iwarp_tests::{connected, connected_with, default_config};

use crate::support::*;

#[test]
fn those_before_succeed_and_those_behind_are_flushed() {
    let alone = alone();
    let (client, server) = connected();
    let region = server.domain.region(8, Access::REMOTE_READ | Access::REMOTE_WRITE).unwrap();
    alone.inject_at(&client, "complete:status=rem_access_err,nth=3,");
    expect(&server, 1, 8);
    let works = [
        Work::send(b"first"),
        Work::read(client.domain.buffer(8).unwrap(), region.remote()),
        Work::write(&[1; 8], region.remote()).unsignaled(),
        Work::write(&[2; 8], region.remote()),
    ];
    client.pair.post_all(works).unwrap();
    let refused = Status::Refused(Cause::ACCESS_RIGHTS);
    let statuses = [(); 4].map(|()| client.sent().status);
    assert_eq!(statuses, [Status::Success, Status::Success, refused, Status::Flushed]);
    assert!(matches!(ending(&server), End::TerminateReceived { .. }));
    assert_eq!((server.received().status, region.load_u64(0).unwrap()), (Status::Success, 0));
    assert!(client.sends.poll().is_none());
}

#[test]
fn op_passes_over_other_requests() {
    let alone = alone();
    let (client, server) = connected();
    let region = server.domain.region(8, Access::REMOTE_READ).unwrap();
    alone.inject("complete:status=loc_prot_err,op=read");
    exchange(&client, &server);
    client.pair.post(Work::read(client.domain.buffer(8).unwrap(), region.remote())).unwrap();
    assert_eq!(client.sent().status, Status::LocalFailure);
}

#[test]
fn no_message_is_delivered_behind_a_failed_receive() {
    let alone = alone();
    let (client, server) = connected();
    alone.inject("complete:status=loc_len_err,op=receive,nth=2");
    expect(&server, 3, 8);
    client.pair.post_all((0..3).map(|_| Work::send(&[0; 0]))).unwrap();
    let statuses = [(); 3].map(|()| server.received().status);
    assert_eq!(statuses, [Status::Success, Status::TooLong, Status::Flushed]);
    assert!(matches!(ending(&client), End::TerminateReceived { .. }));
}

#[test]
fn a_receive_counts_the_bytes_of_the_same_read_and_is_not_taken_for_missing() {
    let (alone, mut config) = (alone(), default_config());
    config.strict = true;
    let (client, server) = connected_with(&config);
    alone.inject("complete:status=loc_len_err,op=receive,after=8B");
    expect(&server, 3, 8);
    client.pair.post_all((0..3).map(|_| Work::send(&[0; 4]))).unwrap();
    let statuses = [(); 3].map(|()| server.received().status);
    assert_eq!(statuses, [Status::Success, Status::Success, Status::TooLong]);
    let End::TerminateReceived { cause, .. } = ending(&client) else { panic!("no Terminate") };
    assert_eq!(cause, Cause::LOCAL_CATASTROPHE);
}
