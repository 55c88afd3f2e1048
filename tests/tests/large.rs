//! A message of 1 GiB, and transfers that are longer than any request.

use iwarp::{
    Access, Work,
    tokio::{Connection, Listener},
};
use iwarp_tests::{any_port, connected, pattern};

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

#[tokio::test]
async fn a_read_that_is_longer_than_a_request_is_cut_up() {
    let listener = Listener::bind(any_port()).await.unwrap();
    let (client, server) =
        tokio::try_join!(Connection::connect(listener.address()), listener.accept()).unwrap();
    let longest = client.domain().device().capabilities().max_message as usize;
    // Its other pages are never written, and take no memory.
    let (far, seam) =
        (server.domain().region(longest + 50, Access::REMOTE_READ).unwrap(), pattern(2, 100));
    far.write(longest - 50, &seam).unwrap();
    assert_eq!(client.read(far.remote()).await.unwrap()[longest - 50..], seam);
}

#[test]
fn it_does_over_tcp_too() {
    iwarp_tests::repeat_over_tcp("it_does_over_tcp_too");
}
