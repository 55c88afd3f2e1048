//! The fixed limits of the software device: each is allowed, and one more is a clear error.

use iwarp::{Buffers, Capacity, Device, Error, Revision, Work};
use iwarp_tests::{Endpoint, PATIENCE, any_port, default_config};

use crate::support::*;

/// An idle endpoint with the longest lists and the most inline data.
fn widest() -> Endpoint {
    let mut capacity = Capacity::new(4, 4);
    (capacity.sges, capacity.inline) = (32, 1024);
    Endpoint::on(&Device::software(), capacity)
}

#[track_caller]
fn assert_one_beyond(most: u64, subject: &str, error: impl Into<Error>) {
    match error.into() {
        Error::Limit { what, asked, limit, .. } if what.contains(subject) => {
            assert_eq!((asked, limit), (most + 1, most));
        }
        other => panic!("{other}"),
    }
}

#[test]
fn the_capabilities_state_them() {
    let can = Device::software().capabilities().clone();
    assert_eq!((can.max_message, can.max_sges, can.max_inline), (1 << 31, 32, 1024));
    assert_eq!((can.max_queue_depth, can.max_completions), (1 << 16, 1 << 22));
    assert_eq!((can.max_read_depth, can.max_private_data), (128, 508));
}

#[test]
fn a_message_has_up_to_two_gibibytes() {
    // Nothing is connected, so none of this memory is ever touched.
    let idle = widest();
    let part = idle.domain.region(128 * MIB, READ_WRITE).unwrap().slice(..).unwrap();
    let list = |extra| {
        let mut list = Buffers::from(vec![part.clone(); 16]);
        list.push(part.slice(..extra).unwrap());
        list
    };
    let mut far = region(&idle, &[]).remote();
    far.len = u64::MAX;
    let works = |extra| {
        [Work::send(list(extra)), Work::write(list(extra), far), Work::read(list(extra), far)]
    };

    idle.pair.post_all(works(0)).unwrap();
    idle.pair.post_receive(0, list(0)).unwrap();
    let sends = works(1).map(|work| idle.pair.post(work));
    for refused in sends.into_iter().chain([idle.pair.post_receive(0, list(1))]) {
        assert_eq!(
            refused.unwrap_err().to_string(),
            "the length of the message is 2147483649, but the limit is 2147483648"
        );
    }
}

#[test]
fn a_list_has_up_to_32_entries_and_inline_data_1024_bytes() {
    let (client, server) = (widest(), widest());
    client.connect(&server, &default_config(), &default_config());
    let list = |owner, count| Buffers::from_iter((0..count).map(|_| filled(owner, &[7; 32])));
    for work in [Work::send(list(&client, 32)), Work::send(&[7; 1024])] {
        server.pair.post_receive(0, list(&server, 32)).unwrap();
        run(&client, work);
        assert_eq!(message(&server), [7; 1024]);
    }
    assert_one_beyond(32, "entries", client.pair.post(Work::send(list(&client, 33))).unwrap_err());
    assert_one_beyond(32, "entries", client.pair.post_receive(0, list(&client, 33)).unwrap_err());
    assert_one_beyond(1024, "inline", client.pair.post(Work::send(&[7; 1025])).unwrap_err());

    let refusal = |sges, inline| {
        let mut capacity = Capacity::default();
        (capacity.sges, capacity.inline) = (sges, inline);
        client.domain.queue_pair(&client.sends, &client.receives, capacity).unwrap_err()
    };
    assert_one_beyond(32, "entries", refusal(33, 0));
    assert_one_beyond(1024, "inline", refusal(1, 1025));
}

#[test]
fn a_shared_receive_queue_has_the_limits_of_any_other() {
    let domain = Device::software().protection_domain().unwrap();
    domain.shared_receive_queue(1 << 16, 32).unwrap();
    assert_one_beyond(1 << 16, "depth", domain.shared_receive_queue(65_537, 1).unwrap_err());
    assert_one_beyond(32, "entries", domain.shared_receive_queue(1, 33).unwrap_err());
}

#[test]
fn up_to_128_reads_are_outstanding_each_way() {
    let depths = |ird, ord| config(|it| (it.read_depths.ird, it.read_depths.ord) = (ird, ord));
    let (client, server) = (widest(), widest());
    let listener = Device::software().listen(any_port(), &default_config()).unwrap();
    for too_deep in [depths(129, 1), depths(1, 129)] {
        let refused = client.pair.connect(listener.address(), &too_deep, &[]).unwrap_err();
        assert_one_beyond(128, "read depth", refused);
    }
    client.connect(&server, &depths(128, 128), &depths(128, 128));
    for side in [client, server] {
        assert_eq!(side.pair.wait_established().unwrap().read_depths, depths(128, 128).read_depths);
    }
}

#[test]
fn private_data_has_up_to_508_bytes_or_512_at_revision_1() {
    for (revision, most) in [(Revision::Two, 508), (Revision::One, 512)] {
        let config = config(|it| it.revision = revision);
        let (client, server) = (widest(), widest());
        let listener = Device::software().listen(any_port(), &config).unwrap();
        let connect = |len| client.pair.connect(listener.address(), &config, &vec![1; len]);
        assert_one_beyond(most as u64, "private data", connect(most + 1).unwrap_err());
        connect(most).unwrap();

        let mut request = listener.requests().next_timeout(PATIENCE).unwrap();
        assert_eq!(request.private_data(), vec![1; most]);
        let mut accept = |len| server.pair.accept(&mut request, &vec![2; len]);
        assert_one_beyond(most as u64, "private data", accept(most + 1).unwrap_err());
        accept(most).unwrap();
        assert_eq!(client.pair.wait_established().unwrap().private_data, vec![2; most]);
    }
}
