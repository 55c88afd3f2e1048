//! The rules of `progress/policy`, on real QPs over the carrier in memory, in virtual time.

#[path = "../rig/engine.rs"]
mod engine;
#[path = "../rig/host.rs"]
mod host;
mod standing_aside;
#[path = "../../src/sync.rs"]
#[allow(dead_code, reason = "the tests use only a part")]
mod sync;
mod turns;

use std::thread::yield_now;

use iwarp_rdmap::{Operation, Remote};

use self::{
    carrier::memory::Pipe,
    engine::*,
    host::*,
    memory::{list::Sge, region::Region, rights::Access},
};

/// A QP with one CQ, and its peer on another host.
struct Pair {
    qp: Qp,
    peer: Qp,
    cq: Cq,
    peers_cq: Cq,
    pipe: Pipe,
    far_end: Pipe,
    target: Memory,
    host: Host,
    far: Host,
}

impl Pair {
    fn new() -> Self {
        let (host, far, [pipe, far_end]) = (Host::new(), Host::new(), Pipe::pair());
        let (cq, target) = (host.cq(|_| {}), Memory::new(&host, 8 << 20));
        let qp = host.connected_qp([&cq; 2], &pipe);
        let peers_cq = far.cq(|_| {});
        let peer = far.connected_qp([&peers_cq; 2], &far_end);
        Self { qp, peer, cq, peers_cq, pipe, far_end, target, host, far }
    }

    /// Has a short Write arrive, for which the program gets no completion.
    fn peer_writes(&self) {
        post(&self.peer, self.target.write(), &[1], false);
        // This sends it, if it has been held back as part of a burst.
        poll(&self.peers_cq);
    }

    fn has_unread(&self) -> bool {
        self.pipe.unread() > 0
    }
}

/// A region that nothing else refers to.
struct Memory {
    region: Region,
    _bytes: Vec<u8>,
}

impl Memory {
    #[allow(unsafe_code)]
    fn new(host: &Host, len: usize) -> Self {
        let (mut bytes, access) = (vec![0; len], Access::LOCAL_WRITE | Access::REMOTE_WRITE);
        // SAFETY: the bytes are dropped after the region, and never looked at.
        let region = unsafe { Region::register(&host.pd, bytes.as_mut_ptr(), len, 0, access) };
        Self { region: region.unwrap(), _bytes: bytes }
    }

    fn write(&self) -> Operation {
        Operation::Write(Remote { stag: self.region.key(), offset: 0 })
    }

    fn sge(&self, len: usize) -> Sge {
        Sge { address: 0, len: len as u32, lkey: self.region.key() }
    }
}
