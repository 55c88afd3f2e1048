//! What `Device::stats` says.

use iwarp::{Access, Capacity, RtrSet, Wake, Work, stats::Traffic};
use iwarp_tests::{Endpoint, PATIENCE, connected, connected_with, default_config};

use crate::support::*;

fn numbers(traffic: &Traffic) -> (u64, u64) {
    (traffic.bytes, traffic.messages)
}

#[test]
fn both_ends_count_the_same_traffic_and_none_that_is_hidden() {
    for rtr in RtrSet::ALL.iter() {
        let (alone, mut config) = (alone(), default_config());
        config.rtr = rtr.into();
        let (client, server) = connected_with(&config);
        let rights = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let region = server.domain.region(200_000, rights).unwrap();
        let buffer = |len| client.domain.buffer(len).unwrap();
        expect(&server, 2, 100);
        let works = [
            Work::send(buffer(100)),
            Work::write(buffer(200_000), region.remote()),
            Work::write_with_immediate(buffer(30), region.remote(), [0; 8]),
            Work::fetch_add(buffer(8), region.remote(), 1),
            Work::read(buffer(4000), region.remote()),
        ];
        client.pair.post_all(works).unwrap();
        (0..5).for_each(|_| client.sent().check().unwrap());

        let [near, far] = [&client, &server].map(|end| alone.figures(end));
        assert_eq!([numbers(&near.sent), numbers(&far.received)], [(200_130, 6); 2]);
        assert_eq!([numbers(&far.sent), numbers(&near.received)], [(4000, 2); 2]);
        assert_eq!((near.local, near.peer), (far.peer, far.local));
        assert_eq!((near.peer, &*near.state), (Some(peer_of(&client)), "established"));
        let carrier = if default_config().shared_memory { "shared-memory" } else { "tcp" };
        assert_eq!(near.carrier.as_deref(), Some(carrier));
        assert!(!near.tcp.unwrap().rtt.is_zero());
        let terms = far.negotiated.unwrap();
        assert_eq!((&*terms.role, terms.mpa_rev, terms.crc, terms.ird), ("responder", 2, true, 64));
        assert_eq!(terms.rtr, Some(rtr.to_string().to_lowercase()));
        assert_eq!(far.receive_queue.unwrap().fill, 2);
        assert_eq!(far.waiting, ["2 completions wait to be polled"]);
    }
}

#[test]
fn a_hang_is_explained() {
    let (alone, mut config) = (alone(), default_config());
    config.timeouts.no_receive = PATIENCE;
    let (client, server) = connected_with(&config);
    let region = server.domain.region(8, Access::REMOTE_READ).unwrap();
    let send = |len| Work::send(client.domain.buffer(len).unwrap()).unsignaled();
    client.pair.post_all([0, 100_000, 1].map(send)).unwrap();
    client.pair.post(Work::read(client.domain.buffer(8).unwrap(), region.remote())).unwrap();
    expect(&client, 1, 8);

    let far = alone.figures_when(&server, |it| it.held_sends == 3);
    assert!(far.waiting[0].starts_with("3 Sends wait for a receive, for "), "{far:?}");
    let near = alone.figures_when(&client, |it| it.sent.messages == 4);
    assert!(near.waiting[0].starts_with("1 request waits for the peer's response"), "{near:?}");
    assert!(near.waiting[1].starts_with("1 receive waits for a message"), "{near:?}");
    assert_eq!(near.send_queue.fill, 1);
}

#[test]
fn so_are_a_peer_that_takes_no_data_and_one_that_does_not_answer() {
    let (alone, mut config) = (alone(), default_config());
    config.timeouts.no_receive = PATIENCE;
    let (client, _server) = connected_with(&config);
    client.pair.post(Work::send(client.domain.buffer(32 << 20).unwrap())).unwrap();
    alone.figures_when(&client, |it| it.waiting.iter().any(|it| it.contains("the peer to take")));

    let (client, listener) = dialing(&config);
    client.pair.post(Work::send(b"early")).unwrap();
    let _request = listener.requests().next_timeout(PATIENCE).unwrap();
    let figures = alone.figures(&client);
    assert_eq!(
        (&*figures.state, &*figures.waiting[0]),
        ("connecting", "1 request waits for a connection")
    );
    assert!(figures.waiting[1].contains("the peer's MPA Reply"), "{figures:?}");
    let listeners = alone.device.stats().unwrap().listeners;
    assert_eq!(
        Vec::from_iter(listeners.iter().map(|it| (it.address, it.undecided))),
        [(listener.address(), 1)]
    );
}

#[test]
fn queues_and_regions_are_listed_for_as_long_as_they_live() {
    let alone = alone();
    let end = Endpoint::new(Capacity::new(5, 7));
    let shared = end.domain.shared_receive_queue(9, 1).unwrap();
    shared.post(0, end.domain.buffer(10).unwrap()).unwrap();
    let regions = [100, 200].map(|len| end.domain.region(len, Access::REMOTE_READ).unwrap());
    let window = end.domain.window().unwrap();
    end.receives.arm(Wake::Any).unwrap();

    let (stats, figures) = (alone.device.stats().unwrap(), alone.figures(&end));
    assert_eq!((figures.send_queue.depth, figures.receive_queue.unwrap().depth), (5, 7));
    let queue = |id| stats.completion_queues.iter().find(|it| it.id == id).unwrap();
    let queues = [figures.send_cq, figures.receive_cq].map(queue).map(|it| (it.depth, it.armed));
    assert_eq!(queues, [(5, false), (7, true)]);
    assert!(stats.shared_receive_queues.iter().map(|it| (it.depth, it.fill)).eq([(9, 1)]));
    let readable =
        stats.regions.iter().find(|it| it.access.contains(&"remote-read".into())).unwrap();
    assert_eq!((readable.count, readable.bytes, stats.windows), (2, 300, 1));

    drop((end, shared, regions, window));
    let stats = alone.device.stats().unwrap();
    assert!(stats.connections.iter().all(|it| it.qp != figures.qp));
    assert!(stats.completion_queues.iter().all(|it| it.id != figures.send_cq));
    assert!(stats.shared_receive_queues.is_empty() && stats.windows == 0);
}

#[test]
fn a_failure_is_listed_without_its_key() {
    let alone = alone();
    let (client, server) = connected();
    let remote = server.domain.region(8, Access::REMOTE_WRITE).unwrap().remote();
    client.pair.post(Work::write(b"secret", remote)).unwrap();
    ending(&client);
    ending(&server);
    let stats = alone.device.stats().unwrap();
    let failure = stats.failures.iter().rfind(|it| it.peer == Some(peer_of(&client))).unwrap();
    assert!(failure.text.contains("invalid STag"), "{failure:?}");
    assert!(alone.figures(&client).end.unwrap().contains("invalid STag"));
    let (text, key) = (format!("{stats:?}").to_lowercase(), remote.key.0);
    assert!(
        ![format!("{key}"), format!("{key:x}"), "secret".into()].iter().any(|it| text.contains(it))
    );
}
