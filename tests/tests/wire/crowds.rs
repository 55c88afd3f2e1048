//! Many peers at once, or one after the other.

use std::{fs::File, io, iter, net::SocketAddr, sync::Barrier, thread, time::Instant};

use iwarp::{Access, Cause, Listener, Rtr, Work};
use iwarp_tests::{
    Endpoint, PATIENCE, any_port,
    child::{self, Child},
    device,
    peer::{Peer, Segment, Startup, fpdu},
};
use rustix::process::Resource;

use crate::{resources::*, support::*};

/// How many sockets of rejected and terminated peers may linger.
const MAX_UNWELCOME: usize = 1024;

/// A listener for which no peer times out.
fn listener() -> Listener {
    let config = config(|it| it.timeouts.dead_peer = 5 * PATIENCE);
    device().listen(any_port(), &config).unwrap()
}

#[test]
fn thousands_of_bad_peers_do_not_stop_a_good_one() {
    let count = affordable(1000, 8);
    capped("crowds::thousands_of_bad_peers_do_not_stop_a_good_one", || {
        let (host, listener) = (Endpoint::default(), listener());
        let region = host.domain.region(1 << 20, Access::REMOTE_READ).unwrap();
        let (remote, address) = (region.remote(), listener.address());
        let connected = |peer| {
            let server = sibling(&host);
            (admit(&server, &listener, peer), server)
        };
        let (mut deaf, mut slow, mut nameless) = (Vec::new(), Vec::new(), Vec::new());
        let before = memory();
        for _ in 0..count {
            let (mut peer, server) = connected(Peer::dial_with_small_window(address));
            peer.send(&Segment::read_request(1, remote.key.0, remote.address, 1 << 20));
            deaf.push((peer, server));
            slow.push(connected(Peer::dial(address)));
            nameless.push([Peer::dial(address), Peer::dial(address)]);
        }
        let (frame, request) =
            (fpdu(&Segment::send(1, &[0; 60_000]).encode()), Startup::basic().encode());
        for at in 0..4 {
            slow.iter_mut().for_each(|(peer, _)| peer.send_bytes(&frame[at..=at]));
            for [_silent, dribbling] in &mut nameless {
                // The oldest have been turned away.
                dribbling.try_send_bytes(&request[at..=at]);
            }
            assert_serves(&listener);
        }
        assert_comes_to_rest();
        assert!(memory() < before + count * (512 << 10), "{before} to {}", memory());
        assert!(deaf.iter().chain(&slow).all(|(_, server)| server.pair.end().is_none()));
    });
}

fn rejected(listener: &Listener) -> Peer {
    let mut peer = Peer::dial(listener.address());
    peer.send_startup(&Startup::basic());
    listener.requests().next_timeout(PATIENCE).unwrap().reject(&[]).unwrap();
    peer.startup();
    peer
}

fn terminated(listener: &Listener) -> Peer {
    let server = Endpoint::default();
    let mut peer = admit(&server, listener, Peer::dial(listener.address()));
    peer.send(&Segment::send(0, &[]));
    assert_terminates(&server, &mut peer, Cause::INVALID_MSN);
    peer
}

#[test]
fn unwelcome_peers_that_never_close_do_not_pile_up() {
    let count = affordable(600, 4);
    capped("crowds::unwelcome_peers_that_never_close_do_not_pile_up", || {
        let listener = listener();
        let before = descriptors();
        let peers: Vec<_> =
            (0..count).flat_map(|_| [rejected(&listener), terminated(&listener)]).collect();
        eventually(|| descriptors() - before - peers.len() == peers.len().min(MAX_UNWELCOME));
    });
}

/// Takes every descriptor that is left.
fn exhaust_descriptors() -> Vec<File> {
    set_limit(Resource::Nofile, Some(64));
    iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

#[test]
fn without_descriptors_a_listener_rests_and_recovers() {
    const NAME: &str = "crowds::without_descriptors_a_listener_rests_and_recovers";
    if child::argument().is_none() {
        let mut child = Child::spawn(NAME, "");
        let mut peer = Peer::dial(child.line().parse().unwrap());
        peer.send_startup(&Startup::basic());
        child.prompt();
        assert_eq!(peer.startup(), Startup::basic().into_reply());
        drop(peer);
        return child.join();
    }
    let (server, listener) = (Endpoint::default(), listener());
    let hoard = exhaust_descriptors();
    eprintln!("{}", listener.address());
    io::stdin().read_line(&mut String::new()).unwrap();
    assert_comes_to_rest();
    assert!(listener.requests().try_next().is_none());
    drop(hoard);
    accept(&server, &listener);
    assert_serves(&listener);
}

#[test]
fn without_descriptors_bad_peers_make_way() {
    const NAME: &str = "crowds::without_descriptors_bad_peers_make_way";
    const BAD: usize = 100;
    if child::argument().is_none() {
        let mut child = Child::spawn(NAME, "");
        let address: SocketAddr = child.line().parse().unwrap();
        let request = || {
            let mut peer = Peer::dial(address);
            peer.send_startup(&Startup::basic());
            (peer.startup(), peer)
        };
        let bad: Vec<_> = (0..BAD).map(|_| (Peer::dial(address), request())).collect();
        assert_eq!(request().0, Startup::basic().into_reply());
        drop(bad);
        return child.join();
    }
    let (server, listener) = (Endpoint::default(), listener());
    set_limit(Resource::Nofile, Some(32));
    eprintln!("{}", listener.address());
    (0..BAD).for_each(|_| drop(listener.requests().next_timeout(PATIENCE).unwrap()));
    accept(&server, &listener);
    established(&server);
}

/// Connects `count` pairs, passes a message on each, and ends them in every way.
fn cycle(host: &Endpoint, listener: &Listener, count: usize) {
    let config = patient();
    let clients: Vec<_> = (0..count).map(|_| sibling(host)).collect();
    for (index, client) in clients.iter().enumerate() {
        client.pair.connect(listener.address(), &config, &[index as u8]).unwrap();
        client.pair.post(Work::send(())).unwrap();
    }
    let servers: Vec<_> = (0..count).map(|_| sibling(host)).collect();
    for _ in 0..count {
        let mut request = listener.requests().next_timeout(PATIENCE).unwrap();
        let server = &servers[usize::from(request.private_data()[0])];
        server.pair.post_receive(0, ()).unwrap();
        server.pair.accept(&mut request, &[]).unwrap();
    }
    let barrier = Barrier::new(2);
    // Of five pairs: both ends disconnect at once, either does, or either is dropped.
    let end = |endpoints: Vec<Endpoint>, side: usize| {
        endpoints.iter().for_each(|it| drop(established(it)));
        barrier.wait();
        let mut kept = Vec::new();
        for (index, endpoint) in endpoints.into_iter().enumerate() {
            match index % 5 {
                0 => {
                    barrier.wait();
                    endpoint.pair.disconnect();
                }
                way if way == 1 + side => endpoint.pair.disconnect(),
                way if way == 3 + side => continue,
                _ => {}
            }
            kept.push(endpoint);
        }
        for endpoint in kept {
            let end = disconnected(&endpoint);
            assert!(end.is_orderly() && endpoint.pair.events().try_next().is_none(), "{end:?}");
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| end(clients, 0));
        end(servers, 1);
    });
}

#[test]
fn ten_thousand_cycles_leave_everything_level() {
    const AT_ONCE: usize = 50;
    capped("crowds::ten_thousand_cycles_leave_everything_level", || {
        let (host, listener) = (Endpoint::default(), listener());
        let level = (descriptors(), threads());
        let memory_after = |cycles| {
            for _ in 0..cycles / AT_ONCE {
                cycle(&host, &listener, AT_ONCE);
                // On a loaded machine, the parent must not mistake slowness for a hang.
                eprint!(".");
            }
            eventually(|| (descriptors(), threads()) == level);
            memory()
        };
        let (warm, last) = (memory_after(1000), memory_after(9000));
        // That is less than 60 bytes a cycle.
        assert!(last < warm + (512 << 10), "{warm} to {last}");
    });
}

/// Prints what a server spends on connections that each pass one message.
#[test]
#[ignore = "a measurement"]
fn scale() {
    let Some(count) = child::argument() else {
        set_limit(Resource::Nofile, None);
        for count in [1000, 2000, 5000, affordable(10_000, 1)] {
            let mut child = Child::spawn("crowds::scale", count);
            let address = child.line().parse().unwrap();
            let connect = |_| {
                let mut peer = Peer::dial(address);
                peer.send_startup(&Startup::enhanced(Some(Rtr::Write)));
                peer.startup();
                peer.send(&Segment::rtr(Rtr::Write));
                peer.send(&Segment::send(1, &[]));
                peer
            };
            let peers: Vec<_> = (0..count).map(connect).collect();
            println!("{count} connections: {}", child.line());
            peers.into_iter().for_each(Peer::reset);
            child.join();
        }
        return;
    };
    set_limit(Resource::Nofile, None);
    let (host, listener) = (Endpoint::default(), listener());
    eprintln!("{}", listener.address());
    let (start, cpu, before) = (Instant::now(), cpu_time(), memory());
    let serve = |_| {
        let server = sibling(&host);
        server.pair.post_receive(0, ()).unwrap();
        accept(&server, &listener);
        established(&server);
        server
    };
    let servers: Vec<_> = (0..count.parse::<usize>().unwrap()).map(serve).collect();
    servers.iter().for_each(|it| it.received().check().map(drop).unwrap());
    let (time, cpu, kib) = (start.elapsed(), cpu_time() - cpu, (memory() - before) >> 10);
    eprintln!("{time:.2?}, {cpu:.2?} of CPU, {kib} KiB");
}
