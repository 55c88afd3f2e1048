//! Short ways to say what many of these tests do.

use std::{net::TcpListener, time::Duration};

use iwarp::{Capacity, Cause, Config, ConnectionInfo, End, Event, Listener, Rtr, Work};
use iwarp_tests::{
    Endpoint, PATIENCE, any_port,
    peer::{Peer, Segment, Startup},
};

/// A timeout that a test waits out.
pub const BRIEF: Duration = Duration::from_millis(100);

/// The defaults with `change`, and with timeouts that a loaded machine does not reach.
pub fn config(change: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::default();
    let timeouts = &mut config.timeouts;
    [timeouts.handshake, timeouts.frame, timeouts.no_receive, timeouts.linger] = [2 * PATIENCE; 4];
    change(&mut config);
    config
}

pub fn patient() -> Config {
    config(|_| {})
}

/// A client that has dialed the returned listener.
pub fn dialing(config: &Config) -> (Endpoint, TcpListener) {
    let (client, listener) = (Endpoint::default(), TcpListener::bind(any_port()).unwrap());
    client.pair.connect(listener.local_addr().unwrap(), config, &[]).unwrap();
    (client, listener)
}

pub fn post_receive(endpoint: &Endpoint, len: usize) {
    endpoint.pair.post_receive(0, endpoint.domain.buffer(len).unwrap()).unwrap();
}

#[track_caller]
pub fn message(endpoint: &Endpoint) -> Vec<u8> {
    endpoint.received().into_buffer().unwrap().to_vec()
}

#[track_caller]
pub fn established(endpoint: &Endpoint) -> ConnectionInfo {
    match endpoint.event() {
        Event::Established(info) => info,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub fn disconnected(endpoint: &Endpoint) -> End {
    match endpoint.event() {
        Event::Disconnected(end) => end,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub fn connect_failed(endpoint: &Endpoint) -> End {
    match endpoint.event() {
        Event::ConnectFailed(end) => end,
        other => panic!("{other:?}"),
    }
}

/// The peer gets a Terminate and a FIN, and the application an event with the same cause.
#[track_caller]
pub fn assert_terminates(endpoint: &Endpoint, peer: &mut Peer, cause: Cause) {
    assert_eq!(peer.message().cause(), cause);
    assert_eq!(peer.rest(), []);
    let end = disconnected(endpoint);
    assert!(matches!(end, End::TerminateSent { cause: it, .. } if it == cause), "{end:?}");
}

/// An idle endpoint in the protection domain of `other`.
pub fn sibling(other: &Endpoint) -> Endpoint {
    let (domain, capacity) = (other.domain.clone(), Capacity::new(4, 4));
    let [sends, receives] = [(); 2].map(|()| domain.device().completion_queue(4).unwrap());
    let pair = domain.queue_pair(&sends, &receives, capacity).unwrap();
    Endpoint { domain, sends, receives, pair }
}

/// Has `server` accept the next request of `listener`.
#[track_caller]
pub fn accept(server: &Endpoint, listener: &Listener) {
    let mut request = listener.requests().next_timeout(PATIENCE).expect("no request has come");
    server.pair.accept(&mut request, &[]).unwrap();
}

/// Takes a peer that has dialed `listener` through the handshake with `server`.
#[track_caller]
pub fn admit(server: &Endpoint, listener: &Listener, mut peer: Peer) -> Peer {
    peer.send_startup(&Startup::enhanced(Some(Rtr::Write)).without_crc());
    accept(server, listener);
    peer.startup();
    peer.send(&Segment::rtr(Rtr::Write));
    established(server);
    peer
}

/// A new peer connects to `listener`, and a message goes each way.
#[track_caller]
pub fn assert_serves(listener: &Listener) {
    let server = Endpoint::default();
    let mut peer = admit(&server, listener, Peer::dial(listener.address()));
    post_receive(&server, 16);
    peer.send(&Segment::send(1, b"ping"));
    server.pair.post(Work::send(&message(&server)[..])).unwrap();
    assert_eq!(peer.message(), Segment::send(1, b"ping"));
}
