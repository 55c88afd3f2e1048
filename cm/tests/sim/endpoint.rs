//! The driver of one connection, with queues in place of a socket.

use std::{
    io, mem,
    time::{Duration, Instant},
};

use iwarp_cm::{Action, Config, Connection, End, Linger, RequestReader, Warning};
use iwarp_mpa::MAX_FPDU;
use iwarp_rdmap::{Operation, Stag};

use crate::host::ModelHost;

pub const SINK: Stag = Stag(0x5151_5151);
pub const SEND: Operation = Operation::Send { solicited: false, invalidate: None };

#[derive(Debug, Clone, Copy)]
pub enum Hangup {
    Fin,
    Reset,
    Refusal,
}

#[derive(Default)]
pub struct Socket {
    pub inbox: Vec<u8>,
    /// What follows the inbox.
    pub hangup: Option<Hangup>,
    hangup_seen: bool,
    pub outbox: Vec<u8>,
    pub half_closed: bool,
}

pub struct Endpoint {
    pub connection: Connection<usize>,
    pub host: ModelHost,
    pub socket: Socket,
    pub now: Instant,
    pub emss: usize,
    pub redials: usize,
    pub warnings: Vec<Warning>,
    /// The bytes that were read straight into place.
    pub placed_directly: usize,
    pub lingering: Option<Linger>,
    config: Config,
    reader: Option<RequestReader>,
    leftover: Vec<u8>,
    needed: usize,
    unsent: Vec<u8>,
}

pub fn config(change: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::default();
    change(&mut config);
    config
}

impl Endpoint {
    fn new(config: &Config, now: Instant) -> Self {
        Self {
            connection: Connection::new(SINK),
            host: ModelHost::default(),
            socket: Socket::default(),
            now,
            emss: 1460,
            redials: 0,
            warnings: Vec::new(),
            placed_directly: 0,
            lingering: None,
            config: config.clone(),
            reader: None,
            leftover: Vec::new(),
            needed: 0,
            unsent: Vec::new(),
        }
    }

    pub fn initiator(config: &Config, now: Instant) -> Self {
        let mut endpoint = Self::new(config, now);
        endpoint.connection.connect(config, b"", now).unwrap();
        endpoint
    }

    /// An endpoint that accepts the first valid Request.
    pub fn responder(config: &Config, now: Instant) -> Self {
        let mut endpoint = Self::new(config, now);
        endpoint.listen();
        endpoint
    }

    /// An endpoint that expects to read whatever it writes.
    pub fn looped(config: &Config, now: Instant) -> Self {
        let mut endpoint = Self::new(config, now);
        endpoint.connection.loop_back(config, &mut endpoint.host);
        endpoint
    }

    pub fn listen(&mut self) {
        self.socket = Socket::default();
        self.reader = Some(RequestReader::new(&self.config, self.now));
    }

    pub fn post(&mut self, operation: Operation, bytes: &[u8]) {
        let request = self.host.request(operation, bytes.to_vec(), false);
        self.connection.post(request, &mut self.host);
    }

    pub fn post_receive(&mut self, capacity: usize) {
        self.host.receives.push_back(vec![0xEE; capacity]);
        self.connection.receive_posted(self.now, &mut self.host);
    }

    /// Reads at most `limit` bytes, and returns whether anything happened.
    pub fn read(&mut self, limit: usize) -> bool {
        let len = limit.min(self.socket.inbox.len());
        if self.lingering.is_none() && !self.connection.wants_input() {
            return false;
        }
        if len == 0 {
            return self.read_hangup();
        }
        if let Some(lingering) = &mut self.lingering {
            lingering.receive(self.socket.inbox.drain(..len).as_slice());
        } else if let Some(mut reader) = self.reader.take() {
            let bytes: Vec<u8> = self.socket.inbox.drain(..len.min(reader.wanted())).collect();
            match reader.receive(&bytes) {
                Ok(None) => self.reader = Some(reader),
                Ok(Some(it)) => self.connection.accept(&it, &self.config, b"", self.now).unwrap(),
                Err(_) => {
                    self.socket.inbox.clear();
                    self.socket.half_closed = true;
                }
            }
        } else if !self.read_into_place(len) {
            self.leftover.extend_from_slice(self.socket.inbox.drain(..len).as_slice());
            if self.leftover.len() >= self.needed {
                self.offer_leftover();
            }
        }
        true
    }

    fn offer_leftover(&mut self) {
        let consumed = self.connection.receive(&mut self.leftover, || self.now, &mut self.host);
        self.leftover.drain(..consumed.len);
        self.needed = consumed.needed;
        assert!(self.needed.max(self.leftover.len()) <= MAX_FPDU, "input piles up");
    }

    fn read_into_place(&mut self, len: usize) -> bool {
        let Some((target, room)) = self.connection.direct_target() else { return false };
        assert!(self.leftover.is_empty(), "input is left in front of the direct target");
        let len = len.min(room);
        let Ok(memory) = self.host.target(target, len) else {
            // The connection finds the revocation when it is offered the bytes.
            self.needed = 0;
            return false;
        };
        memory.copy_from_slice(self.socket.inbox.drain(..len).as_slice());
        self.connection.placed(len);
        self.needed -= len;
        self.placed_directly += len;
        true
    }

    fn read_hangup(&mut self) -> bool {
        let Some(hangup) = self.socket.hangup else { return false };
        if mem::replace(&mut self.socket.hangup_seen, true) {
            return false;
        }
        let error = match hangup {
            Hangup::Fin => None,
            Hangup::Reset => Some(io::ErrorKind::ConnectionReset.into()),
            Hangup::Refusal => Some(io::ErrorKind::ConnectionRefused.into()),
        };
        match &mut self.lingering {
            Some(lingering) => lingering.input_closed(),
            None if self.reader.take().is_some() => self.socket.half_closed = true,
            None => self.connection.input_closed(error, self.now),
        }
        true
    }

    /// Writes at most `limit` bytes, and returns whether anything happened.
    pub fn write(&mut self, limit: usize) -> bool {
        if let Some(lingering) = &mut self.lingering {
            let len = limit.min(lingering.output().len());
            assert!(len == 0 || !self.socket.half_closed, "output follows the half-close");
            self.socket.outbox.extend_from_slice(&lingering.output()[..len]);
            lingering.written(len);
            let closes =
                lingering.has_sent_all() && !mem::replace(&mut self.socket.half_closed, true);
            return len > 0 || closes;
        }
        let frames = self.unsent.is_empty() && self.connection.has_output();
        if frames {
            self.connection.transmit(self.emss, &mut self.unsent, &mut self.host);
            assert!(self.unsent.len() <= self.host.batch + MAX_FPDU, "output piles up");
        }
        let len = limit.min(self.unsent.len());
        if len > 0 {
            assert!(!self.socket.half_closed, "output follows the half-close");
            self.socket.outbox.extend_from_slice(self.unsent.drain(..len).as_slice());
            self.connection.written(len, &mut self.host);
        }
        frames || len > 0
    }

    /// Fires the timers that are due and carries out an action, if there is one.
    pub fn act(&mut self) -> bool {
        let is_due = self.deadline().is_some_and(|deadline| deadline <= self.now);
        if is_due {
            self.connection.handle_timeout(self.now);
        }
        let Some(action) = self.connection.poll_action(|| self.now) else { return is_due };
        match action {
            Action::Redial => {
                self.redials += 1;
                (self.socket, self.needed) = Default::default();
                self.leftover.clear();
                self.unsent.clear();
            }
            Action::Warn(warning) => self.warnings.push(warning),
            Action::HalfClose => self.socket.half_closed = true,
            Action::Close => {
                let unsent = Some(mem::take(&mut self.unsent));
                let mut lingering = self.connection.close(unsent, self.now, &mut self.host);
                if self.socket.hangup_seen {
                    lingering.input_closed();
                }
                self.lingering = Some(lingering);
            }
        }
        true
    }

    pub fn deadline(&mut self) -> Option<Instant> {
        self.connection.deadline(|| self.now)
    }

    /// Does all that can be done without time passing.
    pub fn settle(&mut self) {
        let is_busy = |_| self.read(usize::MAX) | self.write(usize::MAX) | self.act();
        assert!(!(0..10_000).all(is_busy), "the endpoint never goes quiet");
    }

    /// Lets time pass, stopping at every deadline on the way.
    pub fn wait(&mut self, duration: Duration) {
        let until = self.now + duration;
        self.settle();
        while self.now < until {
            self.now = self.deadline().map_or(until, |deadline| deadline.min(until));
            self.settle();
        }
    }

    #[track_caller]
    pub fn end(&self) -> &End {
        self.host.end.as_ref().expect("the connection has ended")
    }
}
