//! A peer's wish to connect, from its first byte until it is accepted or rejected.

use std::{
    io, mem,
    net::{SocketAddr, TcpStream},
    sync::Arc,
    time::Instant,
};

use iwarp_cm::{ConnectRequest, RequestReader};
use rustix::event::{PollFd, PollFlags};

use crate::{
    Addresses, Config, End, Error, ReadDepths, Role, Wait,
    capture::{CaptureFile, Tap},
    lingering::linger,
    log,
    socket::{self, Socket},
};

/// A connection request, to be [accepted](crate::QueuePair::accept) or [rejected](Self::reject).
/// Dropping it undecided rejects it.
#[derive(Debug)]
pub struct Incoming {
    pub(crate) socket: Option<Arc<Socket>>,
    pub(crate) tap: Tap,
    pub(crate) request: ConnectRequest,
    addresses: Addresses,
    config: Arc<Config>,
}

impl Incoming {
    /// Waits for the Request on a TCP stream that the application may have used before
    /// (RFC 5044 §7.1.3).
    pub fn on_stream(stream: TcpStream, config: &Config) -> Result<Self, End> {
        CaptureFile::prepare(config)?;
        let socket = Arc::new(socket::adopt(stream)?);
        let mut handshake = Handshake::new(socket.clone(), Arc::new(config.clone()))?;
        loop {
            if let Some(incoming) = handshake.read()? {
                return Ok(incoming);
            }
            let wait = handshake.deadline().checked_duration_since(Instant::now());
            let wait = wait.ok_or(End::TimedOut(Wait::Request))?.try_into().ok();
            match rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::IN)], wait.as_ref()) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(io::Error::from(error).into()),
            }
        }
    }

    /// The two ends of its TCP connection.
    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    /// The bytes that the initiator's application sent along.
    pub fn private_data(&self) -> &[u8] {
        self.request.private_data()
    }

    /// The initiator's read depths, if it stated them.
    pub fn read_depths(&self) -> Option<ReadDepths> {
        self.request.read_depths()
    }

    /// The configuration under which it was received.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Refuses the connection, with `private_data` as the reason.
    pub fn reject(&mut self, private_data: &[u8]) -> Result<(), Error> {
        let farewell = self.request.reject(&self.config, private_data, Instant::now())?;
        linger(self.socket.take().ok_or(DECIDED)?, mem::take(&mut self.tap), farewell, None);
        Ok(())
    }
}

pub(crate) const DECIDED: Error = Error::Invalid("the request is already accepted or rejected");

impl Drop for Incoming {
    fn drop(&mut self) {
        if self.socket.is_some() {
            let _ = self.reject(&[]);
        }
    }
}

/// A TCP connection whose Request has not all arrived.
#[derive(Debug)]
pub(crate) struct Handshake {
    socket: Arc<Socket>,
    addresses: Addresses,
    tap: Tap,
    reader: RequestReader,
    config: Arc<Config>,
}

impl Handshake {
    pub(crate) fn new(socket: Arc<Socket>, config: Arc<Config>) -> io::Result<Self> {
        let addresses = socket::addresses(&socket)?;
        // The file was good when listening began, and no caller is left to hear otherwise.
        let tap = Tap::new(&config, addresses, Role::Responder)
            .inspect_err(|error| {
                log::warn(None, format_args!("{error}; the connection goes on unrecorded"))
            })
            .unwrap_or_default();
        let reader = RequestReader::new(&config, Instant::now());
        Ok(Self { socket, addresses, tap, reader, config })
    }

    pub(crate) fn peer(&self) -> SocketAddr {
        self.addresses.peer
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.reader.deadline()
    }

    /// Reads what has arrived.
    pub(crate) fn read(&mut self) -> Result<Option<Incoming>, End> {
        let mut buffer = [0; iwarp_mpa::MAX_PRIVATE_DATA];
        loop {
            let wanted = self.reader.wanted().min(buffer.len());
            let len = match self.tap.receive(&self.socket, &mut buffer[..wanted]) {
                Ok(0) => return Err(End::Interrupted(Wait::Request)),
                Ok(len) => len,
                Err(error) if socket::would_block(&error) => return Ok(None),
                Err(error) => return Err(error.into()),
            };
            let outcome = self.reader.receive(&buffer[..len]);
            if outcome.as_ref().is_err_and(RequestReader::calls_for_reset) {
                self.tap.reset_on_close(&self.socket)?;
            }
            if let Some(request) = outcome? {
                let (addresses, tap) = (self.addresses, mem::take(&mut self.tap));
                let (socket, config) = (Some(self.socket.clone()), self.config.clone());
                return Ok(Some(Incoming { socket, tap, request, addresses, config }));
            }
        }
    }
}
