//! The last bytes of a connection.

use std::time::Instant;

use iwarp_mpa::{Kind, Parsed, Startup};
use iwarp_rdmap::{Stag, Stream};

use crate::{Config, initiator::Initiator};

/// A connection that its application has finished with.
///
/// Closing a socket with unread input resets it, and a reset discards what the kernel has yet to
/// deliver. So the driver sends the [output](Self::output), half-closes, and reads until the peer
/// closes too or the [deadline](Self::deadline) passes.
#[derive(Debug)]
pub struct Linger {
    output: Vec<u8>,
    written: usize,
    deadline: Instant,
    abandoned: Option<Box<Abandoned>>,
    peer_closed: bool,
    /// When the transport may be half-closed, if not at once.
    pub(crate) not_before: Option<Instant>,
}

/// An initiator that gave up between Request and Reply. It still sends the ready-to-receive
/// message that it offered.
///
/// QUIRK(siw-awaits-rtr): siw crashes if a connection ends while it awaits one.
#[derive(Debug)]
struct Abandoned {
    initiator: Initiator,
    config: Config,
    reply: Vec<u8>,
}

impl Linger {
    pub(crate) fn new(output: Vec<u8>, deadline: Instant) -> Self {
        Self { output, written: 0, deadline, abandoned: None, peer_closed: false, not_before: None }
    }

    pub(crate) fn await_reply(&mut self, initiator: Initiator, config: Config, reply: Vec<u8>) {
        self.abandoned = Some(Box::new(Abandoned { initiator, config, reply }));
    }

    /// The bytes that are still to be sent.
    pub fn output(&self) -> &[u8] {
        &self.output[self.written..]
    }

    /// Notes that the transport has taken `len` bytes of the output.
    pub fn written(&mut self, len: usize) {
        self.written += len;
    }

    /// Takes whatever the peer has sent.
    pub fn receive(&mut self, bytes: &[u8]) {
        let Some(mut abandoned) = self.abandoned.take() else { return };
        abandoned.reply.extend_from_slice(bytes);
        match Startup::parse(Kind::Reply, &abandoned.reply) {
            Ok(Parsed::Incomplete { .. }) => self.abandoned = Some(abandoned),
            Ok(Parsed::Frame { frame, .. }) => {
                if let Ok(mut accepted) = abandoned.initiator.reply(&abandoned.config, frame) {
                    let mut stream = Stream::<()>::new(Stag(1));
                    accepted.open_gate(&abandoned.config, &mut stream, &mut self.output);
                }
            }
            Err(_) => {}
        }
    }

    /// Notes that the peer has closed its direction.
    pub fn input_closed(&mut self) {
        self.peer_closed = true;
        self.abandoned = None;
    }

    /// Whether the peer may still send.
    pub fn wants_input(&self) -> bool {
        !self.peer_closed
    }

    /// Whether there will be no more output, so that the transport can be half-closed.
    pub fn has_sent_all(&self) -> bool {
        self.output().is_empty() && self.abandoned.is_none()
    }

    /// The time before which the transport should not be half-closed, unless the peer has been.
    pub fn not_before(&self) -> Option<Instant> {
        self.not_before.filter(|_| !self.peer_closed)
    }

    /// When to close the transport regardless.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Whether the transport can be closed.
    pub fn is_over(&self, now: Instant) -> bool {
        self.peer_closed && self.has_sent_all() || now >= self.deadline
    }
}
