//! Who moves to shared memory, and what a peer can do there. The peer is scripted from the format in
//! `docs/shared-memory.md`.

use std::{
    fs::File,
    io::{IoSlice, IoSliceMut},
    mem::MaybeUninit,
    net::{SocketAddr, TcpListener, TcpStream},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{
            fs::FileExt,
            net::{self, UnixListener, UnixStream},
        },
    },
};

use fastrand::Rng;
use iwarp::{Access, Capacity, End, Rtr, Work};
use iwarp_tests::{
    Endpoint, PATIENCE, any_port, connected_with, pattern,
    peer::{Peer, Segment, Startup, fpdu},
};
use rustix::{
    cmsg_space,
    fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
};

use crate::{
    guarded::{BLANK, Guarded},
    support::*,
};

const RING: u64 = 512 << 10;
const HAS_BEGUN: u64 = 264;
const FIRST_RECORD: u64 = 384;

fn meeting_place(initiator: SocketAddr, responder: SocketAddr) -> net::SocketAddr {
    net::SocketAddr::from_abstract_name(format!("iwarp/shm1/{initiator}/{responder}")).unwrap()
}

/// An initiator that has moved to shared memory.
struct Sharer {
    peer: Peer,
    memory: File,
    at: u64,
}

impl Sharer {
    fn connected_to(server: &Endpoint) -> Self {
        let listener = server.domain.device().listen(any_port(), &patient()).unwrap();
        let mut peer = Peer::dial(listener.address());
        let place = meeting_place(peer.stream().local_addr().unwrap(), listener.address());
        let invitation = UnixListener::bind_addr(&place).unwrap();
        peer.send_startup(&Startup::enhanced(Some(Rtr::Write)));
        accept(server, &listener);
        let reply_len = peer.startup().encode().len() as u16;

        let (mut said, mut space) = ([0; 2], [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        invitation.set_nonblocking(true).unwrap();
        let (caller, flags) = (invitation.accept().unwrap().0, RecvFlags::CMSG_CLOEXEC);
        recvmsg(caller, &mut [IoSliceMut::new(&mut said)], &mut control, flags).unwrap();
        let Some(RecvAncillaryMessage::ScmRights(rights)) = control.drain().next() else {
            panic!()
        };
        let [proof, memory]: [OwnedFd; 2] = Vec::from_iter(rights).try_into().unwrap();
        assert_eq!(TcpStream::from(proof).local_addr().unwrap(), listener.address());
        assert_eq!(u16::from_be_bytes(said), reply_len);

        let mut sharer = Self { peer, memory: memory.into(), at: FIRST_RECORD };
        sharer.write(HAS_BEGUN, &1u64.to_ne_bytes());
        sharer.send(&bare(&Segment::rtr(Rtr::Write)));
        established(server);
        sharer
    }

    fn write(&self, at: u64, bytes: &[u8]) {
        self.memory.write_all_at(bytes, at).unwrap();
    }

    /// The kernel may store a header a byte at a time, so the server must be asleep, or already sure
    /// to fail.
    fn send(&mut self, record: &[u8]) {
        self.write(self.at + 8, record);
        self.write(self.at, &(record.len() as u64).to_ne_bytes());
        self.at += (8 + record.len() as u64).next_multiple_of(64);
        self.ring_doorbell();
    }

    fn ring_doorbell(&mut self) {
        self.peer.try_send_bytes(&[0]);
    }
}

/// An FPDU whose CRC field is zero.
fn bare(segment: &Segment) -> Vec<u8> {
    let mut frame = fpdu(&segment.encode());
    frame.last_chunk_mut::<4>().unwrap().fill(0);
    frame
}

/// An endpoint for which nothing spins.
fn sleeper() -> Endpoint {
    let endpoint = Endpoint::default();
    endpoint.receives.arm(iwarp::Wake::Any).unwrap();
    endpoint
}

#[test]
fn it_takes_both_ends_and_no_recording() {
    let file = std::env::temp_dir().join(format!("iwarp-shared-{}.pcap", std::process::id()));
    let off = config(|it| it.shared_memory = false);
    let recorded = config(|it| it.pcap = Some(file.as_path().into()));
    let on = patient();
    for (own, servers, carrier) in [
        (&on, &on, "shared-memory"),
        (&on, &off, "tcp"),
        (&off, &on, "tcp"),
        (&on, &recorded, "tcp"),
        (&recorded, &on, "tcp"),
    ] {
        let (client, server) = (Endpoint::default(), Endpoint::default());
        client.connect(&server, own, servers);
        post_receive(&server, 8);
        client.pair.post(Work::send(b"hello")).unwrap();
        assert_eq!(message(&server), b"hello");
        assert_eq!([client.carrier().unwrap(), server.carrier().unwrap()], [carrier; 2]);
    }
    std::fs::remove_file(file).unwrap();
}

#[test]
fn the_format_is_fixed() {
    let server = sleeper();
    let mut sharer = Sharer::connected_to(&server);
    post_receive(&server, 8);
    sharer.send(&bare(&Segment::send(1, b"ping")));
    assert_eq!(message(&server), b"ping");
    server.pair.post(Work::send(b"pong")).unwrap();
    server.sent().check().unwrap();
    let frame = bare(&Segment::send(1, b"pong"));
    let mut record = vec![0; 8 + frame.len()];
    sharer.memory.read_exact_at(&mut record, RING + FIRST_RECORD).unwrap();
    assert_eq!(record, [&(frame.len() as u64).to_ne_bytes()[..], &frame].concat());
    assert_eq!(sharer.peer.stream().peek(&mut [0; 8]).unwrap(), 1, "one doorbell");
}

/// Answers a client as a responder that makes an offer, and returns the carrier that it chooses.
fn carrier_after(offer: impl FnOnce(&TcpStream) -> Vec<OwnedFd>) -> String {
    let (client, listener) = dialing(&patient());
    let mut peer = Peer::accept(&listener);
    peer.startup();
    let (stream, reply) = (peer.stream(), Startup::enhanced(Some(Rtr::Write)).into_reply());
    let place = meeting_place(stream.peer_addr().unwrap(), stream.local_addr().unwrap());
    let (owned, mut space) = (offer(stream), [MaybeUninit::uninit(); cmsg_space!(ScmRights(3))]);
    let rights: Vec<BorrowedFd<'_>> = owned.iter().map(AsFd::as_fd).collect();
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&rights));
    let (caller, len) = (UnixStream::connect_addr(&place).unwrap(), reply.encode().len() as u16);
    sendmsg(caller, &[IoSlice::new(&len.to_be_bytes())], &mut control, SendFlags::empty()).unwrap();
    peer.send_startup(&reply);
    established(&client);
    let carrier = client.carrier().unwrap();
    if carrier == "tcp" {
        client.pair.post(Work::send(b"hello")).unwrap();
        assert_eq!(peer.message(), Segment::send(1, b"hello"));
    }
    carrier
}

#[test]
fn an_offer_that_is_wrong_in_any_way_leaves_it_on_tcp() {
    let memory = |len, seals| {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("test", flags).unwrap());
        file.set_len(len).unwrap();
        fcntl_add_seals(&file, seals).unwrap();
        OwnedFd::from(file)
    };
    let good = || memory(2 * RING, SealFlags::SHRINK);
    let proof = |stream: &TcpStream| OwnedFd::from(stream.try_clone().unwrap());
    let bystander = TcpListener::bind(any_port()).unwrap();
    let stranger = TcpStream::connect(bystander.local_addr().unwrap()).unwrap();

    assert_eq!(carrier_after(|it| vec![proof(it), good()]), "shared-memory");
    assert_eq!(carrier_after(|it| vec![proof(it), memory(2 * RING, SealFlags::GROW)]), "tcp");
    assert_eq!(carrier_after(|it| vec![proof(it), memory(RING, SealFlags::SHRINK)]), "tcp");
    assert_eq!(
        carrier_after(|it| vec![proof(it), memory(2 * RING, SealFlags::SHRINK | SealFlags::WRITE)]),
        "tcp"
    );
    assert_eq!(carrier_after(|it| vec![proof(it), proof(it)]), "tcp");
    assert_eq!(carrier_after(|_| vec![proof(&stranger), good()]), "tcp");
    assert_eq!(carrier_after(|_| vec![good(), good()]), "tcp");
    assert_eq!(carrier_after(|_| vec![good()]), "tcp");
    assert_eq!(carrier_after(|it| vec![proof(it), good(), good()]), "tcp");
}

#[test]
fn the_memory_cannot_be_resized() {
    let server = sleeper();
    let sharer = Sharer::connected_to(&server);
    assert!([0, RING, 4 * RING].into_iter().all(|len| sharer.memory.set_len(len).is_err()));
}

#[test]
fn a_header_that_leads_out_of_the_ring_ends_the_connection() {
    for header in [RING, RING - 500, u64::MAX, 1 << 63, 1 << 32] {
        let server = sleeper();
        let mut sharer = Sharer::connected_to(&server);
        sharer.write(sharer.at, &header.to_ne_bytes());
        sharer.ring_doorbell();
        let end = disconnected(&server);
        assert!(matches!(end, End::Transport(_)) && end.to_string().contains("damaged"), "{end}");
    }
}

#[test]
fn grants_hold_for_frames_that_are_placed_straight_from_the_ring() {
    const LEN: usize = 8192;
    for (offset, damage, is_placed) in [(0, 0, true), (8, 0, false), (0, 1, false)] {
        let server = sleeper();
        let (guarded, region) = Guarded::new(&server.domain, LEN, Access::REMOTE_WRITE);
        let (mut sharer, target) = (Sharer::connected_to(&server), region.remote());
        let mut frame = bare(&Segment::write(target.key.0, target.address + offset, &[7; LEN]));
        *frame.last_mut().unwrap() ^= damage;
        post_receive(&server, 8);
        sharer.send(&[frame, bare(&Segment::send(1, b"done"))].concat());
        assert_eq!(server.received().check().is_ok(), is_placed);
        guarded.assert_holds(if is_placed { 7 } else { BLANK });
    }
}

#[test]
fn a_peer_that_scribbles_ends_its_own_connection_and_nothing_else() {
    let (good_client, good_server) = connected_with(&patient());
    for seed in 0..60 {
        let (server, mut rng) = (Endpoint::default(), Rng::with_seed(seed));
        let access = Access::REMOTE_READ | Access::REMOTE_WRITE;
        let (guarded, region) = Guarded::new(&server.domain, 1 << 16, access);
        let (mut sharer, at) = (Sharer::connected_to(&server), region.remote());
        // Responses keep the other ring in use.
        let reads = (1..5).map(|msn| Segment::read_request(msn, at.key.0, at.address, 1 << 16));
        sharer.send(&reads.flat_map(|read| bare(&read)).collect::<Vec<_>>());
        for _ in 0..20 {
            let place = [0, RING][rng.usize(..2)] + 8 * rng.u64(..128);
            let word = rng.u64(..) >> rng.u32(..64);
            sharer.write(place, &word.to_ne_bytes());
            sharer.write(rng.u64(..2 * RING - 999), &pattern(word, 999));
            sharer.ring_doorbell();
        }
        drop(sharer);
        disconnected(&server);
        guarded.assert_holds(BLANK);
        post_receive(&good_server, 8);
        good_client.pair.post(Work::send(b"alive").unsignaled()).unwrap();
        assert_eq!(message(&good_server), b"alive");
    }
}

#[test]
fn a_peer_that_says_it_has_ended_cannot_go_on_beyond_the_hold_limit() {
    const HAS_ENDED: u64 = 272;
    const WRAPS: u64 = 1 << 63;
    let server = sleeper();
    let mut sharer = Sharer::connected_to(&server);
    // Behind the first record, a header leads back to it, again and again.
    let frame = bare(&Segment::send(1, &[0; 32]));
    sharer.write(FIRST_RECORD + 8, &frame);
    sharer.write(sharer.at, &(frame.len() as u64 | WRAPS).to_ne_bytes());
    sharer.write(HAS_ENDED, &1u64.to_ne_bytes());
    sharer.ring_doorbell();
    assert!(disconnected(&server).to_string().contains("damaged"));
}

#[test]
fn what_a_peer_has_written_outlives_it() {
    let server = sleeper();
    let sharer = Sharer::connected_to(&server);
    let frame = bare(&Segment::send(1, b"last"));
    post_receive(&server, 8);
    // It dies before it can ring.
    sharer.write(sharer.at + 8, &frame);
    sharer.write(sharer.at, &(frame.len() as u64).to_ne_bytes());
    drop(sharer);
    assert_eq!(message(&server), b"last");
    assert!(matches!(disconnected(&server), End::Closed));
}

/// More are busy than a poll looks at by itself, and their messages wrap and outgrow their rings.
#[test]
fn many_connections_share_a_polled_queue() {
    const COUNT: u64 = 150;
    let hub = Endpoint::new(Capacity::new(1, COUNT as u32));
    let listener = hub.domain.device().listen(any_port(), &patient()).unwrap();
    let connect = |_| {
        let pair =
            hub.domain.queue_pair(&hub.receives, &hub.receives, Capacity::new(1, 1)).unwrap();
        let client = Endpoint::new(Capacity::new(1, 1));
        client.pair.connect(listener.address(), &patient(), &[]).unwrap();
        pair.accept(&mut listener.requests().next_timeout(PATIENCE).unwrap(), &[]).unwrap();
        pair.wait_established().unwrap();
        (client, pair)
    };
    let (ends, started): (Vec<_>, _) =
        ((0..COUNT).map(connect).collect(), std::time::Instant::now());
    for round in 0..30 {
        let sent = |id: u64| pattern(round + id, 1 + (id * round * round) as usize % 6000);
        for (id, (client, pair)) in (0..).zip(&ends) {
            pair.post_receive(id, hub.domain.buffer(6000).unwrap()).unwrap();
            client.pair.post(Work::send(client.domain.buffer_from(&sent(id)).unwrap())).unwrap();
            let received = loop {
                assert!(started.elapsed() < PATIENCE);
                if let Some(received) = hub.receives.poll() {
                    break received;
                }
            };
            assert_eq!((received.id, &received.into_buffer().unwrap()[..]), (id, &sent(id)[..]));
            client.sent().check().unwrap();
            (0..13).for_each(|_| assert!(hub.receives.poll().is_none()));
        }
    }
}
