//! How the two ends of a TCP connection find that they can share memory.
//!
//! Before its Request, the initiator listens on an abstract Unix socket that is named after the
//! connection. Only its own network namespace has that name. Before its Reply, the responder connects
//! there, and sends an offer: the sealed memory, and its TCP socket as the proof of who it is. So the
//! offer is there when the Reply is, and nobody waits. Each checks that the other has its user.

use std::{
    io,
    net::SocketAddr,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixListener,
    },
};

use crate::{
    carrier::{
        shm::ring,
        stream::{Addresses, Path},
    },
    os::{
        descriptor::{self, Private},
        shared::SharedMemory,
        tcp, unix,
    },
};

/// A change to the offer or to the rings takes a new version, so that unlike ends never meet.
const PREFIX: &str = "iwarp/shm1/";
/// How many callers are heard. Anybody can call, but can at most keep the connection on TCP.
const CALLERS: i32 = 4;

/// The initiator's ring comes first.
pub(super) type Memory = SharedMemory<{ 2 * ring::SIZE }>;

/// The ends of an IPv4 connection may differ in whether they see it as mapped into IPv6.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// It holds at most 107 bytes, as a name may.
fn name(initiator: SocketAddr, responder: SocketAddr) -> String {
    format!("{PREFIX}{}/{}", canonical(initiator), canonical(responder))
}

/// The initiator's socket.
#[derive(Debug)]
pub(super) struct Invitation(Private<UnixListener>);

#[derive(Debug)]
pub(super) struct Offer {
    pub(super) memory: Memory,
    /// How many bytes the responder sends over TCP before it switches.
    pub(super) reply_len: usize,
}

impl Invitation {
    pub(super) fn new(tcp: &dyn Path) -> io::Result<Self> {
        let Addresses { local, peer } = tcp.addresses();
        if !descriptor::are_plentiful() {
            return Err(io::Error::other("descriptors are scarce"));
        }
        unix::listen(&name(local, peer), CALLERS).map(Self)
    }

    /// The responder's offer. It has come if any byte of the Reply has.
    pub(super) fn take_offer(self, tcp: &dyn Path) -> io::Result<Offer> {
        let mut outcome = descriptor::briefly(|| self.hear_caller(tcp));
        for _ in 1..CALLERS {
            if outcome.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
                outcome = descriptor::briefly(|| self.hear_caller(tcp));
            }
        }
        outcome.map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::other("the peer has made no valid offer"),
            _ => error,
        })
    }

    fn hear_caller(&self, tcp: &dyn Path) -> io::Result<Offer> {
        let caller = self.0.accept()?.0;
        if !unix::is_own_user(&caller) {
            return Err(io::Error::other("the caller is another user"));
        }
        let (reply_len, [proof, file]) = unix::receive_descriptors(&caller)?;
        if !is_other_end(proof, tcp)? {
            return Err(io::Error::other("the caller does not hold the connection's other end"));
        }
        let memory = Memory::map(file.as_fd())?;
        Ok(Offer { memory, reply_len: u16::from_be_bytes(reply_len).into() })
    }
}

fn is_other_end(proof: OwnedFd, tcp: &dyn Path) -> io::Result<bool> {
    let (Addresses { local, peer }, proof) = (tcp.addresses(), socket2::Socket::from(proof));
    let ends = [proof.peer_addr()?, proof.local_addr()?].map(|it| it.as_socket().map(canonical));
    Ok(ends == [local, peer].map(|it| Some(canonical(it)))
        && proof.protocol()? == Some(socket2::Protocol::TCP)
        && tcp::namespace(proof.as_fd()) == tcp::namespace(tcp.readiness()))
}

/// Offers memory to the initiator, if that has invited us.
pub(super) fn offer(tcp: &dyn Path, reply_len: u16) -> io::Result<Memory> {
    let Addresses { local, peer } = tcp.addresses();
    descriptor::briefly(|| {
        let initiator = unix::connect(&name(peer, local))?;
        if !unix::is_own_user(&initiator) {
            return Err(io::Error::other("the peer is another user"));
        }
        let (memory, file) = Memory::create(c"iwarp")?;
        let descriptors = [tcp.readiness(), file.as_fd()];
        unix::send_descriptors(&initiator, &reply_len.to_be_bytes(), descriptors)?;
        Ok(memory)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_name_fits() {
        let longest = "[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff]:65535".parse().unwrap();
        unix::listen(&name(longest, longest), 1).unwrap();
    }
}
