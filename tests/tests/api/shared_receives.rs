//! Shared receive queues.

use iwarp::{Capacity, Cause, Config, Event, ProtectionDomain, SharedReceiveQueue, Status, Work};
use iwarp_tests::{Endpoint, PATIENCE, default_config, device};

use crate::support::*;

struct Shared {
    domain: ProtectionDomain,
    queue: SharedReceiveQueue,
}

impl Shared {
    /// None if the device declares that it has no such queues, and refuses one.
    fn new() -> Option<Self> {
        let domain = device().protection_domain().unwrap();
        let create = || domain.shared_receive_queue(8, 1);
        if lacks(device().capabilities().shared_receives, create) {
            return None;
        }
        Some(Self { queue: create().unwrap(), domain })
    }

    fn post(&self, ids: impl IntoIterator<Item = u64>) {
        for id in ids {
            self.queue.post(id, self.domain.buffer(8).unwrap()).unwrap();
        }
    }

    /// A client, and a server that takes its receives from here.
    fn connected(&self) -> (Endpoint, Endpoint) {
        let (client, mut server) = (Endpoint::default(), Endpoint::default());
        server.pair =
            self.queue.queue_pair(&server.sends, &server.receives, Capacity::default()).unwrap();
        client.connect(&server, &default_config(), &Config::default());
        (client, server)
    }
}

/// Passes a Send, and returns the id of the receive that it filled.
#[track_caller]
fn deliver((client, server): &(Endpoint, Endpoint)) -> u64 {
    run(client, Work::send(b"shared"));
    let received = server.received();
    assert_eq!(
        (received.queue_pair, contents(&received)),
        (server.pair.number(), b"shared".into())
    );
    received.id
}

#[test]
fn connections_take_receives_in_order_and_the_limit_is_reported_once() {
    let Some(shared) = Shared::new() else { return };
    let (first, second) = (shared.connected(), shared.connected());
    shared.post(0..4);
    shared.queue.set_limit(2).unwrap();
    assert_eq!([deliver(&second), deliver(&first)], [0, 1]);
    assert!(shared.queue.events().try_next().is_none());
    assert_eq!(deliver(&first), 2);
    assert!(matches!(shared.queue.events().next_timeout(PATIENCE), Some(Event::ReceiveLimit)));
    assert_eq!(deliver(&second), 3);
    assert!(shared.queue.events().try_next().is_none());
}

#[test]
fn messages_wait_for_shared_receives() {
    let Some(shared) = Shared::new() else { return };
    let pairs = [shared.connected(), shared.connected()];
    for (client, server) in &pairs {
        run(client, Work::send(b"early"));
        assert!(server.receives.poll().is_none());
    }
    shared.post(0..2);
    for (_, server) in &pairs {
        assert_eq!(message(server), b"early");
    }
}

#[test]
fn a_failing_peer_costs_only_the_receive_that_it_was_filling() {
    let Some(shared) = Shared::new() else { return };
    let ((client, server), other) = (shared.connected(), shared.connected());
    shared.post(0..3);
    assert_eq!(refusal(&client, Work::send(b"more than fits")), Cause::MESSAGE_TOO_LONG);
    assert!(matches!(server.event(), Event::Disconnected(_)));
    let lost = server.received();
    assert_eq!((lost.id, lost.status), (0, Status::TooLong));
    assert!(server.receives.poll().is_none());
    assert_eq!([deliver(&other), deliver(&other)], [1, 2]);
}
