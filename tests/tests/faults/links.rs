//! Connections that are reset, silent, slow, damaged or refused.

use std::time::{Duration, Instant};

use iwarp::{Access, Cause, End, Event, Status, Work};
use iwarp_tests::{Endpoint, PATIENCE, connected, connected_with, default_config, pattern};
use rustix::io::Errno;

use crate::support::*;

const RESET: Option<i32> = Some(Errno::CONNRESET.raw_os_error());

#[test]
fn a_reset_reaches_both_ends_and_flushes_each_request_once() {
    let alone = alone();
    let ((client, server), (bystander, its_server)) = (connected(), connected());
    expect(&client, 3, 8);
    alone.inject_at(&client, "reset:");
    assert_eq!([errno(&client), errno(&server)], [RESET; 2]);
    let flushed = [(); 3].map(|()| client.received()).map(|it| (it.id, it.status));
    assert_eq!(flushed, [0, 1, 2].map(|id| (id, Status::Flushed)));
    assert!(client.receives.poll().is_none());
    assert_eq!(alone.fired(), [1]);
    exchange(&bystander, &its_server);
}

#[test]
fn a_reset_comes_after_just_the_bytes_that_it_names() {
    let alone = alone();
    let (client, server) = connected();
    let target = server.domain.region(1024, Access::REMOTE_WRITE).unwrap();
    alone.inject_at(&client, "reset:after=10KiB,");
    let write = |_| Work::write(client.domain.buffer(1024).unwrap(), target.remote());
    client.pair.post_all((0..16).map(write)).unwrap();
    let statuses: Vec<_> = (0..16).map(|_| client.sent().status).collect();
    assert_eq!(statuses, [&[Status::Success; 10][..], &[Status::Flushed; 6]].concat());
}

#[test]
fn a_receiver_is_reset_in_the_middle_of_a_message() {
    let alone = alone();
    let (client, server) = connected();
    alone.inject_at(&server, "reset:after=100KiB,");
    expect(&server, 1, 1 << 20);
    client.pair.post(Work::send(client.domain.buffer(1 << 20).unwrap())).unwrap();
    assert_eq!(server.received().status, Status::Flushed);
    assert!((100 << 10..170 << 10).contains(&alone.figures(&server).received.bytes));
}

#[test]
fn an_idle_connection_is_reset_after_its_time() {
    let alone = alone();
    let ((client, _server), started) = (connected(), Instant::now());
    alone.inject_at(&client, "reset:after=50ms,");
    assert_eq!(errno(&client), RESET);
    assert!(started.elapsed() >= Duration::from_millis(50));
}

#[test]
fn nth_picks_one_connection() {
    let alone = alone();
    let pairs = [(); 3].map(|()| connected());
    // Each pair is two connections of this process, the client first.
    alone.inject("reset:nth=3");
    assert_eq!([errno(&pairs[1].0), errno(&pairs[1].1)], [RESET; 2]);
    for (client, server) in [&pairs[0], &pairs[2]] {
        exchange(client, server);
    }
}

#[test]
fn a_stall_holds_both_directions_until_it_is_cleared() {
    let alone = alone();
    let ((client, server), (bystander, its_server)) = (connected(), connected());
    alone.inject_at(&client, "stall:");
    for end in [&client, &server] {
        expect(end, 1, 8);
        end.pair.post(Work::send(b"late")).unwrap();
    }
    server.sent().check().unwrap();
    exchange(&bystander, &its_server);
    assert!(
        [&client.sends, &client.receives, &server.receives].iter().all(|it| it.poll().is_none())
    );
    assert!(alone.figures(&client).waiting[0].starts_with("a fault stalls the connection"));

    alone.device.clear_faults().unwrap();
    for end in [&client, &server] {
        assert_eq!(&end.received().into_buffer().unwrap()[..], b"late");
    }
}

#[test]
fn a_stall_ends_by_itself_and_a_disconnect_waits_behind_it() {
    let alone = alone();
    let ((client, server), started) = (connected(), Instant::now());
    alone.inject_at(&client, "stall:for=100ms,");
    client.pair.disconnect();
    assert!(matches!([ending(&server), ending(&client)], [End::Closed, End::Closed]));
    assert!(started.elapsed() >= Duration::from_millis(100));
}

#[test]
fn a_stall_for_good_is_a_dead_peer() {
    let (alone, mut config) = (alone(), default_config());
    config.timeouts.dead_peer = Duration::from_secs(1);
    let (client, server) = connected_with(&config);
    alone.inject_at(&client, "stall:");
    client.pair.post(Work::send(b"lost")).unwrap();
    assert_eq!(errno(&client), Some(Errno::TIMEDOUT.raw_os_error()));
    assert_eq!((client.sent().status, errno(&server)), (Status::Flushed, RESET));
}

#[test]
fn what_a_stall_holds_at_the_end_is_not_delivered() {
    let (alone, mut config) = (alone(), default_config());
    config.timeouts.linger = Duration::from_millis(50);
    let (client, server) = connected_with(&config);
    alone.inject_at(&client, "stall:");
    expect(&server, 1, 8);
    client.pair.post(Work::send(b"lost")).unwrap();
    client.pair.disconnect();
    assert_eq!([client.sent().status, server.received().status], [Status::Flushed; 2]);
}

/// How long it takes to send `len` checked bytes.
fn time_of_transfer(from: &Endpoint, to: &Endpoint, len: usize) -> Duration {
    let (bytes, started) = (pattern(len as u64, len), Instant::now());
    expect(to, 1, len);
    from.pair.post(Work::send(from.domain.buffer_from(&bytes).unwrap())).unwrap();
    assert!(to.received().into_buffer().unwrap()[..] == bytes);
    from.sent().check().unwrap();
    started.elapsed()
}

#[test]
fn a_slow_link_takes_its_time_each_way_and_loses_nothing() {
    // The last chunk, of 2 ms, does not have to wait for itself.
    for (fault, len, least) in
        [("delay:by=30ms,", 1, 30), ("delay:by=5ms,", 9 << 20, 5), ("rate:to=10MiB,", 1 << 20, 85)]
    {
        for crc in [true, false] {
            let (alone, mut config) = (alone(), default_config());
            config.crc = crc;
            let (client, server) = connected_with(&config);
            alone.inject_at(&client, fault);
            for (from, to) in [(&client, &server), (&server, &client)] {
                assert!(time_of_transfer(from, to, len) >= Duration::from_millis(least), "{fault}");
            }
        }
    }
}

#[test]
fn a_delay_holds_up_no_other_connection_and_no_last_message() {
    let alone = alone();
    let ((client, server), (bystander, its_server)) = (connected(), connected());
    alone.inject_at(&client, "delay:by=1h,");
    expect(&server, 1, 8);
    client.pair.post(Work::send(b"last")).unwrap();
    client.sent().check().unwrap();
    exchange(&bystander, &its_server);
    assert!(server.receives.poll().is_none());
    drop(client);
    assert_eq!(&server.received().into_buffer().unwrap()[..], b"last");
}

#[test]
fn the_peer_finds_the_damaged_frame_and_places_nothing_of_it() {
    for markers in [false, true] {
        let (alone, mut config) = (alone(), default_config());
        config.markers = markers;
        let (client, server) = connected_with(&config);
        alone.inject_at(&client, "corrupt:nth=3,");
        expect(&server, 5, 2000);
        let send = |_| Work::send(client.domain.buffer_from(&[7; 2000]).unwrap());
        client.pair.post_all((0..5).map(send)).unwrap();
        let statuses = [(); 5].map(|()| server.received().status == Status::Success);
        assert_eq!(statuses, [true, true, false, false, false]);
        assert!(matches!(ending(&server), End::TerminateSent { cause: Cause::CRC, .. }));
        assert!(matches!(ending(&client), End::TerminateReceived { cause: Cause::CRC, .. }));
    }
}

#[test]
fn a_read_response_can_be_damaged_too() {
    let alone = alone();
    let (client, server) = connected();
    let source = server.domain.region(1 << 20, Access::REMOTE_READ).unwrap();
    alone.inject_at(&server, "corrupt:after=512KiB,");
    client.pair.post(Work::read(client.domain.buffer(1 << 20).unwrap(), source.remote())).unwrap();
    assert!(matches!(ending(&client), End::TerminateSent { cause: Cause::CRC, .. }));
    assert!((448 << 10..512 << 10).contains(&alone.figures(&client).received.bytes));
}

#[test]
fn without_a_crc_nothing_is_damaged() {
    let (alone, mut config) = (alone(), default_config());
    config.crc = false;
    let (client, server) = connected_with(&config);
    alone.inject("corrupt");
    exchange(&client, &server);
    assert_eq!(alone.fired(), [0]);
    assert!(alone.device.stats().unwrap().failures.last().unwrap().text.contains("--crc on"));
}

#[test]
fn an_attempt_is_refused_at_either_end() {
    let alone = alone();
    alone.inject("reject:nth=1");
    let (client, listener) = dialing(&default_config());
    assert_eq!(errno(&client), Some(Errno::CONNREFUSED.raw_os_error()));
    assert!(listener.requests().try_next().is_none());

    alone.inject("reject:nth=2");
    let (client, listener) = dialing(&default_config());
    assert!(matches!(ending(&client), End::Rejected { .. }));
    assert!(listener.requests().try_next().is_none());

    let (client, listener) = dialing(&default_config());
    let server = Endpoint::default();
    server.pair.accept(&mut listener.requests().next_timeout(PATIENCE).unwrap(), &[]).unwrap();
    assert!(matches!(client.event(), Event::Established(_)));
}

#[test]
fn a_strict_receiver_ends_the_connection_for_want_of_a_receive() {
    let (_alone, mut config) = (alone(), default_config());
    (config.strict, config.timeouts.no_receive) = (true, Duration::MAX);
    let (client, server) = connected_with(&config);
    exchange(&client, &server);
    client.pair.post(Work::send(b"early")).unwrap();
    assert!(matches!(ending(&server), End::TerminateSent { cause: Cause::NO_BUFFER, .. }));
}
