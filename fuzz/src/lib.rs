//! A whole connection, whose peer, application, transport and clock all obey the fuzzer.
//!
//! The driver and the host are the simulation's. They panic if a byte outside a grant is touched,
//! if a request comes back twice or out of order, or if input or output piles up.

#[expect(dead_code, reason = "the simulation uses the rest")]
#[path = "../../cm/tests/sim/endpoint.rs"]
mod endpoint;
#[path = "../../cm/tests/sim/host.rs"]
mod host;
mod peer;
mod script;

use std::{
    alloc::System,
    time::{Duration, Instant},
};

use arbitrary::Unstructured;
use cap::Cap;
use iwarp_cm::{ACKNOWLEDGE, Agreement, Connection, End, Rnr, Role, Stage};
use iwarp_mpa::{Deframed, Deframer, Framing, Kind, Parsed, Startup};
use iwarp_rdmap::{Grant, Opcode, Stag, ddp::Header};

use crate::{
    endpoint::{Endpoint, Hangup, SINK},
    peer::Peer,
    script::{MAX_LEN, Setup, Step},
};

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, 256 << 20);

/// The peer sends no more than about this in one run.
const MAX_INPUT: usize = 128 << 10;
/// The most that one read takes.
const MAX_READ: usize = 2048;

/// How the regions with the keys 1, 2, … differ from one that has every right.
const REGIONS: [fn(&mut Grant); 7] = [
    |_| {},
    |it| it.buffer.writable = false,
    |it| it.readable = false,
    |it| it.atomic = false,
    |it| it.invalidable = false,
    |it| it.shared = true,
    |it| it.buffer.associated = false,
];

/// Plays the script that `input` encodes.
pub fn run(role: Role, input: &[u8]) {
    let mut input = Unstructured::new(input);
    let Ok(setup) = input.arbitrary::<Setup>() else { return };
    let mut run = Run::new(role, &setup);
    run.step(Step::Greet(setup.greeting));
    while !input.is_empty()
        && let Ok(step) = input.arbitrary()
    {
        run.step(step);
    }
    // With acknowledgements it may hold more than a run can send.
    if setup.weighs && !run.endpoint.connection.stream().acknowledges() { run.weigh(setup.hold_limit.get()) } else { run.finish() }
}

struct Run {
    endpoint: Endpoint,
    peer: Peer,
    /// Whether the endpoint reads, and writes, without being told to.
    reads: bool,
    writes: bool,
}

impl Run {
    fn new(role: Role, setup: &Setup) -> Self {
        let config = setup.config();
        let (mut endpoint, kind) = match role {
            Role::Initiator => (Endpoint::initiator(&config, Instant::now()), Kind::Reply),
            Role::Responder => (Endpoint::responder(&config, Instant::now()), Kind::Request),
        };
        (endpoint.emss, endpoint.host.batch) = (setup.emss.get(), setup.batch.get());
        for (key, restrict) in (1..).zip(REGIONS) {
            restrict(endpoint.host.register(Stag(key), vec![0; MAX_LEN]));
        }
        let mut peer = Peer::new(kind, config.markers);
        if role == Role::Initiator && setup.acknowledges() {
            endpoint.connection.follow_infiniband(Rnr { retry: 1, timer: Duration::ZERO });
            peer.offer = &ACKNOWLEDGE;
        }
        endpoint.settle();
        Self { endpoint, peer, reads: true, writes: true }
    }

    fn step(&mut self, step: Step<'_>) {
        let Self { endpoint, peer, .. } = self;
        let is_heard = endpoint.socket.hangup.is_none() && peer.sent() < MAX_INPUT;
        let inbox = if is_heard { &mut endpoint.socket.inbox } else { &mut Vec::new() };
        match step {
            Step::Greet(greeting) => peer.greet(&greeting, inbox),
            Step::Noise(bytes) => inbox.extend(bytes),
            Step::Segment(bytes) => peer.frame(bytes, inbox),
            Step::Message(message) => peer.say(&message, inbox),
            Step::Flood(message, count) => {
                for _ in 0..count {
                    if peer.sent() < MAX_INPUT {
                        peer.say(&message, inbox);
                    }
                }
            }
            Step::HangUp { reset } => {
                endpoint.socket.hangup = Some(if reset { Hangup::Reset } else { Hangup::Fin });
            }
            Step::Post { work, len, fence } => {
                let (operation, len) = work.operation(len.get());
                let request = endpoint.host.request(operation, vec![1; len], fence);
                endpoint.connection.post(request, &mut endpoint.host);
            }
            Step::PostReceive(len) => endpoint.post_receive(len.get()),
            Step::Deregister(key) => drop(endpoint.host.regions.remove(&key.get().0)),
            Step::DeregisterBuffer(tag) => {
                endpoint.host.buffers.get_mut(usize::from(tag)).map(Option::take);
            }
            // An application has no connection to end until it has accepted one.
            Step::Disconnect | Step::Abort if endpoint.connection.stage() == Stage::Idle => {}
            Step::Disconnect => endpoint.connection.disconnect(endpoint.now),
            Step::Abort => endpoint.connection.fail(End::Aborted),
            Step::Pace { reads, writes } => (self.reads, self.writes) = (reads, writes),
            Step::Read(len) => drop(endpoint.read(len.get().clamp(1, MAX_READ))),
            Step::Write(len) => drop(endpoint.write(len.get())),
            Step::Wait(millis) => endpoint.now += Duration::from_millis(millis.into()),
        }
        let (reads, writes) = (self.reads, self.writes);
        let is_busy = |_| {
            (reads && endpoint.read(MAX_READ))
                | (writes && endpoint.write(usize::MAX))
                | endpoint.act()
        };
        assert!(!(0..100_000).all(is_busy), "the endpoint never goes quiet");
    }

    /// Checks that the connection's memory depends on its limits, not on what the peer sent.
    fn weigh(mut self, hold_limit: usize) {
        let requests = self.endpoint.host.buffers.len();
        // A queue may have twice the room that it uses.
        let allowed = 2 * (hold_limit + 4 * MAX_READ + 2 * MAX_LEN) + 512 * requests;
        let before = HEAP.allocated();
        self.endpoint.connection = Connection::new(SINK);
        let weight = before.saturating_sub(HEAP.allocated());
        assert!(weight <= allowed, "the connection holds {weight} bytes");
    }

    /// Checks that a disconnect ends the connection, whatever state the peer has left it in.
    fn finish(mut self) {
        let endpoint = &mut self.endpoint;
        while endpoint.read(MAX_READ) | endpoint.write(usize::MAX) | endpoint.act() {}
        endpoint.connection.disconnect(endpoint.now);
        endpoint.wait(Duration::from_secs(60));
        assert!(!endpoint.end().to_string().is_empty());
        assert_eq!(endpoint.host.outcomes.len(), endpoint.host.buffers.len());
        assert_eq!(endpoint.deadline(), None);
        if let Some(agreement) = &endpoint.host.agreement {
            check_output(agreement, &mut endpoint.socket.outbox);
        }
    }
}

/// Whatever it heard, an endpoint says a startup frame, whole segments, and nothing after a
/// Terminate.
fn check_output(agreement: &Agreement, output: &mut [u8]) {
    let kind = if agreement.role == Role::Initiator { Kind::Request } else { Kind::Reply };
    let Ok(Parsed::Frame { len: mut at, .. }) = Startup::parse(kind, output) else {
        panic!("the output lacks its startup frame");
    };
    let (crc, markers) = (agreement.crc, agreement.sends_markers);
    let (mut deframer, end) = (Deframer::new(Framing { crc, markers }), output.len());
    while at < end {
        let Ok(Deframed::Fpdu(fpdu)) = deframer.next(&mut output[at..]) else {
            panic!("the output has a bad FPDU at {at}");
        };
        at += fpdu.wire_len();
        let header = Header::parse(fpdu.ulpdu()).expect("a segment has a header");
        let opcode = Opcode::parse(header.ulp_control()).expect("a segment has an opcode");
        assert!(opcode != Opcode::Terminate || at == end, "output follows a Terminate");
    }
}
