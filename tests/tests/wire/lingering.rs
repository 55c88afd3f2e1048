//! A completed Send reaches the peer, although closing over unread input would reset it away.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    thread,
};

use iwarp::{Rtr, Work};
use iwarp_tests::{
    Endpoint, any_port,
    child::{self, Child},
    pattern,
    peer::{Peer, Segment, Startup},
};
use socket2::SockRef;

use crate::support::*;

/// More than the peer's window, and less than the sender's buffer.
fn last_words() -> Vec<u8> {
    pattern(0, 12 << 10)
}

fn listener_with_small_window() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind(any_port()).unwrap();
    SockRef::from(&listener).set_recv_buffer_size(2048).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn client_of(address: SocketAddr) -> Endpoint {
    let client = Endpoint::default();
    client.pair.connect(address, &patient(), &[]).unwrap();
    client
}

/// Accepts a client, and fills its socket with Sends that it does not read.
fn flooding(listener: &TcpListener) -> Peer {
    let mut peer = Peer::accept(listener);
    peer.startup();
    peer.send_startup(&Startup::enhanced(Some(Rtr::Write)).into_reply());
    peer.send_until_blocked((1..2000).map(|msn| Segment::send(msn, &[0; 60_000])));
    peer
}

fn say_last_words(client: &Endpoint) {
    client.pair.post(Work::send(client.domain.buffer_from(&last_words()).unwrap())).unwrap();
    client.sent().check().unwrap();
}

#[track_caller]
fn hear_last_words(mut peer: Peer) {
    assert!(peer.message() == Segment::send(1, &last_words()));
    // This fails at a reset.
    peer.rest();
}

#[test]
fn a_completed_send_survives_drop() {
    let (listener, address) = listener_with_small_window();
    let client = client_of(address);
    let peer = flooding(&listener);
    say_last_words(&client);
    drop(client);
    hear_last_words(peer);
}

#[test]
fn a_completed_send_survives_exit() {
    if let Some(address) = child::argument() {
        let client = client_of(address.parse().unwrap());
        io::stdin().read_line(&mut String::new()).unwrap();
        say_last_words(&client);
        eprintln!("sent");
        std::process::exit(0);
    }
    let (listener, address) = listener_with_small_window();
    let mut child = Child::spawn("lingering::a_completed_send_survives_exit", address);
    let peer = flooding(&listener);
    child.prompt();
    assert_eq!(child.line(), "sent");
    // No event says that it has not exited. A slow machine can only make this check milder.
    thread::sleep(BRIEF);
    assert!(child.is_running());
    hear_last_words(peer);
    child.join();
}

#[test]
fn a_peer_that_never_closes_delays_exit_only_for_the_set_time() {
    const NAME: &str = "lingering::a_peer_that_never_closes_delays_exit_only_for_the_set_time";
    if child::argument().is_none() {
        let mut child = Child::spawn(NAME, "");
        assert_eq!(child.line(), "leaving");
        return child.join();
    }
    let server = Endpoint::default();
    let _peer = Peer::connected_to(&server, &config(|it| it.timeouts.linger = BRIEF));
    eprintln!("leaving");
    std::process::exit(0);
}
