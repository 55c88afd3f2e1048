//! Peers that behave as Linux's drivers for Chelsio (cxgb4) and Intel (irdma) adapters read.
//!
//! Both always use CRCs, want each startup frame whole and alone, and answer a Request that they
//! dislike with a reset. None of this has been compared with hardware.

use std::net::TcpListener;

use iwarp::{Access, Config, Revision, Rtr, Work};
use iwarp_tests::{
    Endpoint, PATIENCE, any_port, pattern,
    peer::{Peer, Segment, Startup, fpdu},
};

use crate::support::*;

const MSS: u32 = 1460;
/// What fits in one segment beside TCP's timestamps and the longest headers.
const PAYLOAD: usize = 1424;
const LEN: usize = 10_000;

/// The bits of the enhanced header (RFC 6581 §9).
const PEER_TO_PEER: u16 = 0x8000;
const SEND_RTR: u16 = 0x4000;
const WRITE_RTR: u16 = 0x8000;
const READ_RTR: u16 = 0x4000;
const DEPTH: u16 = 0x3fff;

struct Adapter {
    ird: u16,
    ord: u16,
    offers: u16,
    /// The STag and offset in its Read RTR.
    source: (u32, u64),
    sink: (u32, u64),
}

const CHELSIO: Adapter =
    Adapter { ird: 32, ord: 32, offers: READ_RTR, source: (1, 1), sink: (1, 1) };
const INTEL: Adapter = Adapter {
    ird: 127,
    ord: 255,
    offers: WRITE_RTR | READ_RTR,
    source: (0x1234, 0),
    sink: (0xabcd, 0),
};

impl Adapter {
    fn request(&self) -> Startup {
        enhanced(PEER_TO_PEER | self.ird, self.offers | self.ord)
    }

    /// Sends its Read RTR, whose response has to be the first FPDU that it gets.
    fn open_with_read(&self, peer: &mut Peer) {
        let read = Segment::read_request(1, self.source.0, self.source.1, 0)
            .with_sink(self.sink.0, self.sink.1);
        peer.send(&read);
        assert_eq!(peer.segment(), read.response(&[]));
    }
}

fn enhanced(ird: u16, ord: u16) -> Startup {
    let private_data = [ird, ord].map(u16::to_be_bytes).concat();
    Startup { private_data, ..Startup::enhanced(None) }
}

/// The two words of the enhanced header.
fn header(frame: &Startup) -> [u16; 2] {
    assert_eq!((frame.revision, frame.flags), (2, Startup::CRC | Startup::ENHANCED));
    [0, 2].map(|at| u16::from_be_bytes([frame.private_data[at], frame.private_data[at + 1]]))
}

/// Has a server that is eager to send accept `request`.
fn requesting(config: &Config, request: &Startup) -> (Endpoint, Peer, Startup) {
    let server = Endpoint::default();
    let listener = server.domain.device().listen(any_port(), config).unwrap();
    let mut peer = Peer::dial_with_mss(listener.address(), MSS);
    peer.send_startup(request);
    let mut request = listener.requests().next_timeout(PATIENCE).unwrap();
    server.pair.accept(&mut request, &[]).unwrap();
    server.pair.post(Work::send(b"hello")).unwrap();
    let reply = peer.lone_startup();
    assert!(peer.hears_nothing());
    (server, peer, reply)
}

/// A client that is eager to send, and the listener that it has dialed.
fn eager_client() -> (Endpoint, TcpListener) {
    let (client, listener) = (Endpoint::default(), Peer::listener_with_mss(MSS));
    client.pair.connect(listener.local_addr().unwrap(), &patient(), &[]).unwrap();
    client.pair.post(Work::send(b"hello")).unwrap();
    (client, listener)
}

/// Reads a message, none of whose FPDUs may exceed the MSS.
fn expect_within_mss(peer: &mut Peer, expected: &Segment) {
    let mut payload = Vec::new();
    loop {
        let segment = peer.segment();
        // An initiator repeats its empty Write if this peer is slow to speak.
        if payload.is_empty() && segment == Segment::rtr(Rtr::Write) {
            continue;
        }
        assert!(fpdu(&segment.encode()).len() <= MSS as usize);
        assert_eq!(segment.opcode, expected.opcode);
        assert!(!payload.is_empty() || segment.place == expected.place, "{:?}", segment.place);
        payload.extend(segment.payload);
        if segment.last {
            return assert!(payload == expected.payload);
        }
    }
}

/// Takes the early Send, then moves data both ways. `reads` is how many the adapter has issued.
fn exchange(ours: &Endpoint, peer: &mut Peer, reads: u32) {
    assert_eq!(peer.message(), Segment::send(1, b"hello"));
    let (written, sent) = (pattern(1, LEN), pattern(2, LEN));
    let region = ours.domain.region(LEN, Access::REMOTE_WRITE | Access::REMOTE_READ).unwrap();
    let (stag, address) = (region.remote().key.0, region.remote().address);
    post_receive(ours, LEN);
    for whole in [Segment::write(stag, address, &written), Segment::send(1, &sent)] {
        whole.split(PAYLOAD).for_each(|segment| peer.send(&segment));
    }
    let received = ours.received().into_buffer().unwrap();
    assert!(received.to_vec() == sent && region.to_vec() == written);

    let read = Segment::read_request(reads + 1, stag, address, LEN as u32);
    peer.send(&read);
    expect_within_mss(peer, &read.response(&written));
    ours.pair.post(Work::send(received)).unwrap();
    expect_within_mss(peer, &Segment::send(2, &sent));

    let sink = ours.domain.buffer(LEN).unwrap();
    ours.pair.post(Work::read(sink, region.remote())).unwrap();
    peer.segment().response(&sent).split(PAYLOAD).for_each(|segment| peer.send(&segment));
    let [_hello, _echo, read] = [(); 3].map(|()| ours.sent());
    assert!(read.into_buffer().unwrap().to_vec() == sent);
}

#[test]
fn adapters_connect_with_the_rtr_that_we_pick() {
    for (adapter, picked) in [(CHELSIO, READ_RTR), (INTEL, WRITE_RTR)] {
        let (server, mut peer, reply) = requesting(&patient(), &adapter.request());
        let [ird, ord] = header(&reply);
        // Chelsio's initiator terminates on a Reply with two RTR bits, or without peer-to-peer.
        assert_eq!((ird & (PEER_TO_PEER | SEND_RTR), ord & !DEPTH), (PEER_TO_PEER, picked));
        // Intel's fails on these.
        assert!(ird & DEPTH >= 1 && ord & DEPTH <= adapter.ird, "{reply:?}");
        match picked {
            READ_RTR => adapter.open_with_read(&mut peer),
            _ => peer.send(&Segment::write(0, 0, &[])),
        }
        established(&server);
        exchange(&server, &mut peer, u32::from(picked == READ_RTR));
    }
}

#[test]
fn adapters_connect_at_revision_1_with_a_read_that_nobody_negotiated() {
    for adapter in [CHELSIO, INTEL] {
        let (server, mut peer, reply) = requesting(&patient(), &Startup::basic());
        assert_eq!(reply, Startup::basic().into_reply());
        adapter.open_with_read(&mut peer);
        established(&server);
        exchange(&server, &mut peer, 1);
    }
}

/// They try revision 1 after a reset, but not after a FIN.
#[test]
fn adapters_fall_back_when_we_speak_only_revision_1() {
    for adapter in [CHELSIO, INTEL] {
        let config = config(|it| it.revision = Revision::One);
        let listener = iwarp_tests::device().listen(any_port(), &config).unwrap();
        let mut peer = Peer::dial_with_mss(listener.address(), MSS);
        peer.send_startup(&adapter.request());
        assert!(peer.is_reset(), "an adapter would not try again");

        let (server, mut peer, _) = requesting(&config, &Startup::basic());
        adapter.open_with_read(&mut peer);
        exchange(&server, &mut peer, 1);
    }
}

#[test]
fn adapters_accept_us_and_pick_the_read_rtr() {
    for adapter in [CHELSIO, INTEL] {
        let (client, listener) = eager_client();
        let mut peer = Peer::accept(&listener);
        let [ird, ord] = header(&peer.lone_startup());
        assert!(ird & PEER_TO_PEER != 0 && ord & READ_RTR != 0);
        let depths = (adapter.ird.min(ord & DEPTH), adapter.ord.min(ird & DEPTH));
        peer.send_startup(&enhanced(PEER_TO_PEER | depths.0, READ_RTR | depths.1).into_reply());

        let rtr = peer.segment();
        assert_eq!(rtr.place, Segment::rtr(Rtr::Read).place);
        assert_eq!(rtr.payload[12..16], [0; 4], "the RTR asks for bytes");
        peer.send(&rtr.response(&[]));
        established(&client);
        exchange(&client, &mut peer, 0);
    }
}

#[test]
fn we_fall_back_when_an_adapter_resets_revision_2() {
    let (client, listener) = eager_client();
    let mut peer = Peer::accept(&listener);
    assert_eq!(peer.lone_startup().revision, 2);
    peer.reset();

    let mut peer = Peer::accept(&listener);
    assert_eq!(peer.lone_startup(), Startup::basic());
    peer.send_startup(&Startup::basic().into_reply());
    established(&client);
    exchange(&client, &mut peer, 0);
}

#[test]
fn frames_exceed_the_mss_only_on_request() {
    let mut config = patient();
    config.large_frames = true;
    let (server, mut peer, _) = requesting(&config, &INTEL.request());
    peer.send(&Segment::write(0, 0, &[]));
    assert_eq!(peer.message(), Segment::send(1, b"hello"));
    let bytes = pattern(1, LEN);
    server.pair.post(Work::send(server.domain.buffer_from(&bytes).unwrap())).unwrap();
    assert!(peer.segment() == Segment::send(2, &bytes));
}
