//! COALESCE and BOUNDED TURNS: the calls that reach the carrier.

use std::time::Duration;

use iwarp_cm::Config;
use iwarp_rdmap::Operation;

use crate::{
    Memory, Pair,
    carrier::{Carrier, memory::Pipe},
    cm::request::Handshake,
    host::*,
    memory::list::Sge,
    progress::policy::{BURST_DELAY, BURST_GAP, LIVENESS_PERIOD, TURN_BUDGET},
    queue::wr::{Action, Payload, WorkRequest},
};

fn post_registered(qp: &Qp, operation: Operation, source: Sge) {
    let action = Action::Transfer(operation, Payload::Registered(&[source]));
    assert!(
        qp.posting()
            .send(WorkRequest { action, signaled: false, fence: false, wr_id: None })
            .is_ok()
    );
}

#[test]
fn a_burst_of_posts_leaves_in_a_few_calls_without_another_call_of_the_programs() {
    for (pause, calls) in [(Duration::ZERO, 3), (2 * BURST_GAP, 100)] {
        let pair = Pair::new();
        for _ in 0..100 {
            post(&pair.peer, pair.target.write(), &[1], true);
            pair.far.pass(pause);
        }
        pair.far.pass(BURST_DELAY);
        assert_eq!(pair.peers_cq.poll(usize::MAX, drop), 100);
        assert_eq!(pair.far_end.take_calls().0.len(), calls);
    }
}

#[test]
fn a_turn_stops_at_its_budget_in_each_direction() {
    let (pair, len) = (Pair::new(), 4 * TURN_BUDGET);
    let source = Memory::new(&pair.far, len);
    post_registered(&pair.peer, pair.target.write(), source.sge(len));
    assert!((TURN_BUDGET..len * 3 / 4).contains(&pair.pipe.unread()));
    (0..4).for_each(|_| pair.far.serve());
    assert!(pair.pipe.unread() > len);
    pair.host.serve();
    assert!((len / 2..=len - TURN_BUDGET / 2).contains(&pair.pipe.unread()));
}

#[test]
fn idle_connections_are_not_looked_at_and_leave_no_timer() {
    let pair = Pair::new();
    let pipes: Vec<_> = (0..20).map(|_| Pipe::pair()).collect();
    let _idle: Vec<_> =
        pipes.iter().map(|[pipe, _]| pair.host.connected_qp([&pair.cq; 2], pipe)).collect();
    for _ in 0..10 {
        pair.peer_writes();
        poll_densely(&pair.cq);
        assert!(!pair.has_unread());
        pair.host.serve();
    }
    assert!(pipes.iter().all(|[pipe, _]| pipe.take_calls().1.is_empty()));
    assert!(pair.host.worker.next_deadline().is_some());
    pair.host.pass(LIVENESS_PERIOD);
    assert_eq!(pair.host.worker.next_deadline(), None);
}

/// Without a CRC, a long Write is sent from its source and received into its target.
#[test]
fn a_recording_changes_no_call() {
    const LEN: usize = 3 * TURN_BUDGET / 2;
    let calls = |files: Option<&tempfile::TempDir>| {
        let (near, far, [pipe, far_end]) = (Host::new(), Host::new(), Pipe::pair());
        let [own, servers] = ["client", "server"].map(|name| {
            let mut config = Config::default();
            (config.crc, config.pcap) = (false, files.map(|it| it.path().join(name).into()));
            config
        });
        let [client, server] = [&near, &far].map(|host| host.qp([&host.cq(|_| {}); 2], |_| {}));
        client.initiate(Carrier::Memory(pipe.clone()), &own, &[]).unwrap();
        let carrier = Carrier::Memory(far_end.clone());
        let request = Handshake::new(far.context.clone(), carrier, servers.clone().into()).wait();
        request.unwrap().accept(&server, &servers, &[]).unwrap();
        near.serve();
        let (source, target) = (Memory::new(&near, LEN), Memory::new(&far, LEN));
        post_registered(&client, target.write(), source.sge(LEN));
        (0..4).for_each(|_| [&near, &far].into_iter().for_each(Host::serve));
        assert_eq!(far_end.unread(), 0);
        (pipe.take_calls().0, far_end.take_calls().1)
    };
    let files = tempfile::tempdir().unwrap();
    let (sends, receives) = calls(None);
    assert!(sends.iter().any(|ranges| *ranges > 2) && receives.contains(&2));
    assert_eq!(calls(Some(&files)), (sends, receives));
    for name in ["client", "server"] {
        assert!(files.path().join(name).metadata().unwrap().len() > LEN as u64);
    }
}
