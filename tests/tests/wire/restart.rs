//! What a restarted program must not repeat, and what it must get back.

use std::collections::HashSet;

use iwarp::Access;
use iwarp_tests::{
    Endpoint, PATIENCE, any_port,
    child::{self, Child},
    device,
    peer::{Peer, Startup},
};

use crate::support::*;

/// The STags of regions that are registered and dropped one after the other.
fn stags(count: usize) -> Vec<u32> {
    let domain = device().protection_domain().unwrap();
    (0..count).map(|_| domain.region(8, Access::REMOTE_WRITE).unwrap().remote().key.0).collect()
}

#[test]
fn stags_differ_between_processes() {
    if child::argument().is_some() {
        return eprintln!("{:?}", stags(4));
    }
    let [first, second] =
        [(); 2].map(|()| Child::spawn("restart::stags_differ_between_processes", "").line());
    assert_ne!(first, second);
}

#[test]
fn stags_neither_repeat_soon_nor_advance_in_steps() {
    let stags = stags(5000);
    assert_eq!(stags.iter().collect::<HashSet<_>>().len(), stags.len());
    let steps: HashSet<_> = stags.windows(2).map(|it| it[1].wrapping_sub(it[0])).collect();
    assert!(steps.len() > 4900, "{} different steps", steps.len());
}

#[test]
fn a_listener_restarts_on_its_port_while_its_connections_linger() {
    // Between fork and exec, the child of another test would keep the old listener open.
    if child::argument().is_none() {
        let name = "restart::a_listener_restarts_on_its_port_while_its_connections_linger";
        let mut child = Child::spawn(name, "");
        assert_eq!(child.line(), "restarted");
        return child.join();
    }
    let (mut address, mut peers) = (any_port(), Vec::new());
    for _ in 0..20 {
        let (server, listener) =
            (Endpoint::default(), device().listen(address, &patient()).unwrap());
        address = listener.address();
        let mut peer = Peer::dial(address);
        peer.send_startup(&Startup::basic());
        server.pair.accept(&mut listener.requests().next_timeout(PATIENCE).unwrap(), &[]).unwrap();
        assert_eq!(peer.startup(), Startup::basic().into_reply());
        peers.push(peer);
    }
    eprintln!("restarted");
}
