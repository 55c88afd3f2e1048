//! A message of 1 GiB.

use iwarp::Work;
use iwarp_tests::{connected, pattern};

const LEN: usize = 1 << 30;
/// A prime, so that no misplaced segment can match.
const PERIOD: usize = 1_000_003;

#[test]
fn a_gibibyte_arrives_intact() {
    let (client, server) = connected();

    // One quarter, gathered four times, spares the sender's memory.
    let period = pattern(1, PERIOD);
    let mut quarter = client.domain.buffer(LEN / 4).unwrap();
    for part in quarter.chunks_mut(PERIOD) {
        part.copy_from_slice(&period[..part.len()]);
    }
    let quarter = quarter.freeze();
    server.pair.post_receive(0, server.domain.buffer(LEN).unwrap()).unwrap();
    client.pair.post(Work::send(vec![quarter; 4])).unwrap();

    client.sent().check().unwrap();
    let message = server.received().into_buffer().unwrap();
    assert_eq!(message.len(), LEN);
    let mut parts = message.chunks(LEN / 4).flat_map(|quarter| quarter.chunks(PERIOD));
    assert_eq!(parts.position(|part| !period.starts_with(part)), None);
}

#[test]
fn it_does_over_tcp_too() {
    iwarp_tests::repeat_over_tcp("it_does_over_tcp_too");
}
