//! The order in which requests start and complete (RFC 5040 §5.5).

use iwarp::{Kind, ReadDepths, Work};
use iwarp_tests::{connected, connected_with, pattern};

use crate::support::*;

#[test]
fn reads_beyond_the_depth_wait_their_turn() {
    let depths = ReadDepths { ird: 2, ord: 2 };
    let (client, server) = connected_with(&config(|it| it.read_depths = depths));
    assert_eq!(client.pair.wait_established().unwrap().read_depths, depths);
    let bytes = pattern(1, 100 * 1000);
    let source = region(&server, &bytes);
    let reads = (0..100).map(|id| {
        Work::read(buffer(&client, 1000), source.remote().slice(id * 1000..).unwrap()).id(id)
    });
    client.pair.post_all(reads).unwrap();
    for (id, part) in (0..).zip(bytes.chunks(1000)) {
        let read = client.sent();
        assert_eq!((read.id, &contents(&read)[..]), (id, part));
    }
}

/// Without the fence the Send would leave along with the Read's request, and carry zeros.
#[test]
fn a_fenced_send_carries_what_the_read_before_it_fetched() {
    let (client, server) = connected();
    let bytes = pattern(2, MIB);
    let (source, relay) = (region(&server, &bytes), region(&client, &vec![0; MIB]));
    expect(&server, [0]);
    let read = Work::read(relay.slice(..).unwrap(), source.remote());
    let send = Work::send(relay.slice(MIB - 64..).unwrap());
    client.pair.post_all([read, send.fenced()]).unwrap();
    assert_eq!(message(&server), bytes[MIB - 64..]);
}

#[test]
fn requests_complete_in_the_order_of_posting() {
    let (client, server) = connected();
    let far = server.domain.region(MIB, READ_WRITE).unwrap();
    let kinds = || (0..30).zip([Kind::Read, Kind::Send, Kind::Write].into_iter().cycle());
    expect(&server, 0..10);
    let works = kinds().map(|(id, kind)| match kind {
        Kind::Read => Work::read(buffer(&client, MIB), far.remote()).id(id),
        Kind::Send => Work::send(filled(&client, &[id as u8])).id(id),
        _ => Work::write(b"x", far.remote()).id(id),
    });
    client.pair.post_all(works).unwrap();
    for posted in kinds() {
        let done = client.sent();
        done.check().unwrap();
        assert_eq!((done.id, done.kind), posted);
    }
    for id in 0..10 {
        let got = server.received();
        assert_eq!((got.id, contents(&got)), (id, vec![3 * id as u8 + 1]));
    }
}

#[test]
fn a_read_sees_the_write_before_it() {
    let (client, server) = connected();
    let (far, bytes) = (server.domain.region(MIB, READ_WRITE).unwrap(), pattern(3, MIB));
    client.pair.post(Work::write(filled(&client, &bytes), far.remote()).unsignaled()).unwrap();
    assert!(contents(&run(&client, Work::read(buffer(&client, MIB), far.remote()))) == bytes);
}
