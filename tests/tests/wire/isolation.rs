//! No byte outside a grant changes or leaves (RFC 5042 §6).

use std::{thread, time::Instant};

use iwarp::{Access, Capacity, Cause, Device, Event, Region, RemoteRegion, Stag, Status, Work};
use iwarp_tests::{
    Endpoint, PATIENCE,
    peer::{Peer, Place, Segment, fpdu},
};

use crate::{
    guarded::{BLANK, Guarded, SECRET},
    support::*,
};

/// Half of it is still read straight into place when there is no CRC.
const LEN: usize = 20_000;
const IRD: u16 = 8;
/// What the peer tries to place.
const INK: u8 = 1;
const OPEN: Access = Access::REMOTE_WRITE.union(Access::REMOTE_READ).union(Access::REMOTE_ATOMIC);
const FAR: RemoteRegion = RemoteRegion { address: 0, len: LEN as _, key: Stag(1) };

/// A server with a guarded region, and its peer.
struct Scene {
    server: Endpoint,
    peer: Peer,
    memory: Guarded,
    region: Option<Region>,
    stag: u32,
    at: u64,
    crc: bool,
    /// Whether a frame's header is seen before its payload.
    in_parts: bool,
}

/// One scene for each path that a payload can take.
fn scenes(access: Access) -> impl Iterator<Item = Scene> {
    [(true, false), (true, true), (false, false), (false, true)]
        .into_iter()
        .map(move |(crc, in_parts)| Scene::new(LEN, access, crc, in_parts))
}

impl Scene {
    fn new(len: usize, access: Access, crc: bool, in_parts: bool) -> Self {
        let server = Endpoint::default();
        let (memory, region) = Guarded::new(&server.domain, len, access);
        let config = config(|it| (it.crc, it.read_depths.ird) = (crc, IRD));
        let peer = Peer::connected_to(&server, &config);
        let (stag, at) = (region.remote().key.0, region.remote().address);
        Self { server, peer, memory, region: Some(region), stag, at, crc, in_parts }
    }

    fn region(&self) -> &Region {
        self.region.as_ref().unwrap()
    }

    fn send_bytes(&mut self, frame: &[u8]) {
        let (head, tail) = frame.split_at(if self.in_parts { 22.min(frame.len()) } else { 0 });
        self.peer.send_bytes(head);
        // A poll does the engine's work, even if it takes nothing.
        self.server.sends.poll_many(&mut Vec::new(), 0);
        self.peer.send_bytes(tail);
    }

    fn send(&mut self, segment: &Segment) {
        self.send_bytes(&fpdu(&segment.encode()));
    }

    /// Nothing but a Terminate leaves, and that tells nothing of the memory.
    #[track_caller]
    fn assert_ended(&mut self, cause: Cause) {
        let terminate = self.peer.segment();
        assert_eq!(terminate.cause(), cause, "CRC: {}, in parts: {}", self.crc, self.in_parts);
        assert!(!terminate.payload.windows(4).any(|it| it == [SECRET; 4] || it == [BLANK; 4]));
        assert_eq!(self.peer.rest(), []);
        disconnected(&self.server);
    }

    #[track_caller]
    fn assert_refuses(&mut self, segment: &Segment, cause: Cause) {
        self.send(segment);
        self.assert_ended(cause);
        self.memory.assert_holds(BLANK);
    }

    /// Has the server read into its region, and returns the right response.
    fn await_response(&mut self) -> Segment {
        self.server.pair.post(Work::read(self.region().slice(..).unwrap(), FAR)).unwrap();
        self.peer.message().response(&[INK; LEN])
    }
}

/// What a peer can do with a key.
#[derive(Debug, Clone, Copy)]
enum Use {
    Write,
    Read,
    Atomic,
}

impl Use {
    fn segment(self, stag: u32, at: u64) -> Segment {
        match self {
            Self::Write => Segment::write(stag, at, &[INK; LEN]),
            Self::Read => Segment::read_request(1, stag, at, LEN as u32),
            Self::Atomic => Segment::increment(1, stag, at),
        }
    }

    /// DDP refuses a Write, and RDMAP the others.
    fn cause(self, [ddp, rdmap]: [Cause; 2]) -> Cause {
        if matches!(self, Self::Write) { ddp } else { rdmap }
    }
}

const USES: [Use; 3] = [Use::Write, Use::Read, Use::Atomic];
const INVALID: [Cause; 2] = [Cause::TAGGED_INVALID_STAG, Cause::INVALID_STAG];
const FOREIGN: [Cause; 2] = [Cause::TAGGED_NOT_ASSOCIATED, Cause::NOT_ASSOCIATED];
const BOUNDS: [Cause; 2] = [Cause::TAGGED_BOUNDS, Cause::BOUNDS];

/// Tries each use of the STag and offset that `aim` picks.
#[track_caller]
fn assert_all_refused(causes: [Cause; 2], aim: impl Fn(&mut Scene) -> (u32, u64)) {
    for attempt in USES {
        for mut scene in scenes(OPEN) {
            let (stag, at) = aim(&mut scene);
            scene.assert_refuses(&attempt.segment(stag, at), attempt.cause(causes));
        }
    }
}

#[test]
fn a_grant_reaches_from_its_first_byte_to_its_last() {
    for mut it in scenes(OPEN) {
        it.send(&Use::Write.segment(it.stag, it.at));
        it.send(&Use::Read.segment(it.stag, it.at));
        assert!(it.peer.message().payload == [INK; LEN]);
        it.memory.assert_holds(INK);
        it.send(&Segment::increment(2, it.stag, it.at + LEN as u64 - 8));
        assert_eq!(it.peer.message().payload[4..], [INK; 8]);
    }
}

#[test]
fn wrong_keys() {
    for flipped in [1, 1 << 8] {
        assert_all_refused(INVALID, |it| (it.stag ^ flipped, it.at));
    }
    assert_all_refused(INVALID, |it| (0, it.at));
}

#[test]
fn stale_keys() {
    assert_all_refused(INVALID, |it| {
        // The connection remembers a key that it has used.
        it.send(&Segment::write(it.stag, it.at, &[BLANK]));
        post_receive(&it.server, 8);
        it.send(&Segment::send(1, &[]));
        message(&it.server);
        it.region = None;
        (it.stag, it.at)
    });
}

#[test]
fn keys_of_another_domain() {
    assert_all_refused(FOREIGN, |it| {
        let (memory, region) = Guarded::new(&Endpoint::default().domain, LEN, OPEN);
        let remote = region.remote();
        (it.memory, it.region) = (memory, Some(region));
        (remote.key.0, remote.address)
    });
}

#[test]
fn missing_rights() {
    let rights = [Access::REMOTE_WRITE, Access::REMOTE_READ, Access::REMOTE_ATOMIC];
    for (attempt, right) in USES.into_iter().zip(rights) {
        let cause = attempt.cause([Cause::TAGGED_INVALID_STAG, Cause::ACCESS_RIGHTS]);
        for mut it in scenes(Access::all() - right) {
            it.assert_refuses(&attempt.segment(it.stag, it.at), cause);
        }
    }
}

#[test]
fn offsets_beside_the_region() {
    for shift in [-8, LEN as i64, 1 << 32, i64::MIN] {
        assert_all_refused(BOUNDS, |it| (it.stag, it.at.wrapping_add_signed(shift)));
    }
    for (attempt, shift) in [(Use::Write, -1), (Use::Write, 1), (Use::Read, -1), (Use::Read, 1)] {
        for mut it in scenes(OPEN) {
            let segment = attempt.segment(it.stag, it.at.wrapping_add_signed(shift));
            it.assert_refuses(&segment, attempt.cause(BOUNDS));
        }
    }
}

#[test]
fn offsets_and_lengths_that_wrap() {
    assert_all_refused([Cause::TAGGED_OFFSET_WRAP, Cause::OFFSET_WRAP], |it| (it.stag, !7));
    for mut it in scenes(OPEN) {
        it.assert_refuses(&Segment::read_request(1, it.stag, it.at + 1, !0), Cause::BOUNDS);
    }
}

#[test]
fn sends_that_stray_from_their_receive() {
    let strays = [
        (0, LEN + 1, Cause::MESSAGE_TOO_LONG),
        (1, LEN, Cause::MESSAGE_TOO_LONG),
        (!0, LEN, Cause::INVALID_MESSAGE_OFFSET),
    ];
    for (offset, len, cause) in strays {
        for mut it in scenes(Access::empty()) {
            it.server.pair.post_receive(0, it.region().slice(..).unwrap()).unwrap();
            let place = Place::Untagged { invalidate: 0, queue: 0, msn: 1, offset };
            it.assert_refuses(&Segment { place, ..Segment::send(1, &vec![INK; len]) }, cause);
        }
    }
}

#[test]
fn read_responses_that_nobody_asked_for() {
    for mut it in scenes(OPEN) {
        let write = Use::Write.segment(it.stag, it.at);
        let response = Segment { opcode: Segment::READ_RESPONSE, ..write };
        it.assert_refuses(&response, Cause::UNEXPECTED_OPCODE);
    }
    for mut it in scenes(Access::empty()) {
        let response = it.await_response();
        it.send(&response);
        it.server.sent().check().unwrap();
        it.memory.assert_holds(INK);
        it.memory.fill(BLANK);
        it.assert_refuses(&response, Cause::UNEXPECTED_OPCODE);
    }
}

#[test]
fn read_responses_that_stray() {
    type Stray = fn(&Scene, u32, u64) -> (u8, u32, u64, usize);
    const RESPONSE: u8 = Segment::READ_RESPONSE;
    let strays: [(Cause, Stray); 5] = [
        (Cause::TAGGED_BOUNDS, |_, sink, at| (RESPONSE, sink, at, LEN + 1)),
        (Cause::TAGGED_BOUNDS, |_, sink, at| (RESPONSE, sink, at + 1, LEN)),
        (Cause::TAGGED_OFFSET_WRAP, |_, sink, _| (RESPONSE, sink, !0, LEN)),
        (Cause::TAGGED_INVALID_STAG, |it, _, _| (RESPONSE, it.stag, it.at, LEN)),
        (Cause::TAGGED_INVALID_STAG, |_, sink, at| (Segment::WRITE, sink, at, LEN)),
    ];
    for (cause, stray) in strays {
        for mut it in scenes(OPEN) {
            let Place::Tagged { stag, offset } = it.await_response().place else { unreachable!() };
            let (opcode, stag, at, len) = stray(&it, stag, offset);
            let segment = Segment { opcode, ..Segment::write(stag, at, &vec![INK; len]) };
            it.assert_refuses(&segment, cause);
            assert_eq!(it.server.sent().status, Status::Flushed);
        }
    }
}

#[test]
fn reads_beyond_ird() {
    for mut it in scenes(OPEN) {
        let (stag, at, ird) = (it.stag, it.at, u32::from(IRD));
        let read = |msn| fpdu(&Segment::read_request(msn, stag, at, 8).encode());
        it.send_bytes(&(1..=ird).flat_map(read).collect::<Vec<_>>());
        (0..ird).for_each(|_| assert_eq!(it.peer.message().payload, [BLANK; 8]));
        it.send_bytes(&(ird + 1..=2 * ird + 1).flat_map(read).collect::<Vec<_>>());
        it.assert_ended(Cause::NO_BUFFER);
    }
}

/// The peer of `intruder` fails to invalidate `remote`, which `owner` can then still read.
#[track_caller]
fn assert_survives(owner: &mut Scene, remote: RemoteRegion, intruder: &Endpoint) {
    let mut peer = Peer::connected_to(intruder, &config(|it| it.crc = owner.crc));
    post_receive(intruder, 8);
    peer.send(&Segment::invalidate(1, remote.key.0));
    assert_terminates(intruder, &mut peer, Cause::CANNOT_INVALIDATE);
    assert_eq!(intruder.received().status, Status::Flushed);
    owner.send(&Use::Read.segment(remote.key.0, remote.address));
    assert!(owner.peer.message().payload == [BLANK; LEN]);
}

#[test]
fn invalidating_what_is_not_the_peers() {
    for mut it in scenes(Access::all()) {
        let remote = it.region().remote();
        assert_survives(&mut it, remote, &Endpoint::default());
    }
    for mut it in scenes(Access::all()) {
        let (remote, sibling) = (it.region().remote(), sibling(&it.server));
        assert_survives(&mut it, remote, &sibling);
    }
    for mut it in scenes(Access::BIND) {
        let (window, sibling) = (it.server.domain.window().unwrap(), sibling(&it.server));
        let (bind, remote) = Work::bind(&window, &it.region().slice(..).unwrap(), OPEN);
        it.server.pair.post(bind).unwrap();
        it.server.sent().check().unwrap();
        assert_survives(&mut it, remote, &sibling);
    }
    for mut it in scenes(OPEN) {
        post_receive(&it.server, 8);
        it.assert_refuses(&Segment::invalidate(1, it.stag), Cause::CANNOT_INVALIDATE);
    }
}

#[test]
fn a_key_that_the_peer_has_invalidated() {
    for mut it in scenes(Access::all()) {
        post_receive(&it.server, 8);
        it.send(&Segment::invalidate(1, it.stag));
        it.assert_refuses(&Use::Write.segment(it.stag, it.at), Cause::TAGGED_INVALID_STAG);
    }
}

#[test]
fn deregistration_in_the_middle_of_a_write() {
    // Up to the header, half of the payload, all but its last byte, and all but the trailer.
    for arrived in [16, LEN / 2, 15 + LEN, 16 + LEN] {
        for mut it in scenes(OPEN) {
            let frame = fpdu(&Use::Write.segment(it.stag, it.at).encode());
            it.send_bytes(&frame[..arrived]);
            let start = Instant::now();
            while !it.crc && arrived == LEN / 2 && it.region().load_u8(LEN / 4).unwrap() != INK {
                assert!(start.elapsed() < PATIENCE, "the payload is not placed as it arrives");
                thread::yield_now();
            }
            it.region = None;
            it.memory.fill(SECRET);
            it.peer.send_bytes(&frame[arrived..]);
            it.assert_ended(Cause::TAGGED_INVALID_STAG);
            it.memory.assert_holds(SECRET);
        }
    }
}

#[test]
fn deregistration_in_the_middle_of_a_read() {
    const LONG: usize = 2 << 20;
    for crc in [true, false] {
        let mut it = Scene::new(LONG, OPEN, crc, false);
        // Together, they are more than the sockets take.
        for msn in 1..=IRD {
            it.send(&Segment::read_request(msn.into(), it.stag, it.at, LONG as u32));
        }
        assert_eq!(it.peer.segment().payload[0], BLANK);
        it.region = None;
        it.memory.fill(SECRET);
        let rest = it.peer.rest();
        // Any seven bytes in a row include a group.
        assert!(!rest.as_chunks().0.contains(&[SECRET; 4]), "CRC: {crc}");
        assert!(rest.len() < (usize::from(IRD) - 1) * LONG, "the Reads were already answered");
        assert!(!disconnected(&it.server).is_orderly());
    }
}

#[test]
fn an_overflow_spares_the_streams_of_other_completion_queues() {
    let mut it = Scene::new(LEN, OPEN, true, false);
    let mut cramped = sibling(&it.server);
    cramped.sends = Device::software().completion_queue(1).unwrap();
    cramped.pair =
        cramped.domain.queue_pair(&cramped.sends, &cramped.receives, Capacity::default()).unwrap();
    let _peer = Peer::connected_to(&cramped, &config(|_| {}));
    (0..2).for_each(|_| cramped.pair.post(Work::send(b"more")).unwrap());
    assert!(matches!(cramped.sends.events().next_timeout(PATIENCE), Some(Event::Overflow)));
    assert!(!disconnected(&cramped).is_orderly());

    let response = it.await_response();
    it.send(&response);
    it.server.sent().check().unwrap();
    it.memory.assert_holds(INK);
}

#[test]
fn no_byte_of_a_corrupt_frame_is_placed() {
    type Frame = fn(&mut Scene) -> Segment;
    let frames: [Frame; 4] = [
        // A wrong bit in its offset leaves it within bounds.
        |it| Segment::write(it.stag, it.at + 8, &[INK; LEN - 16]),
        |it| Use::Atomic.segment(it.stag, it.at),
        Scene::await_response,
        |it| {
            it.server.pair.post_receive(0, it.region().slice(..).unwrap()).unwrap();
            Segment::send(1, &[INK; LEN])
        },
    ];
    for frame in frames {
        // In the flags, the STag, the offset, the payload and the CRC.
        for position in [2, 7, 15, 40, usize::MAX] {
            for in_parts in [false, true] {
                let mut it = Scene::new(LEN, OPEN, true, in_parts);
                let mut frame = fpdu(&frame(&mut it).encode());
                let position = position.min(frame.len() - 1);
                frame[position] ^= 1;
                it.send_bytes(&frame);
                it.assert_ended(Cause::CRC);
                it.memory.assert_holds(BLANK);
            }
        }
    }
}
