//! A connection request, from its first byte until it is accepted or rejected.

use std::{io, net::SocketAddr, sync::Arc, time::Instant};

use iwarp_cm::{Config, ConnectRequest, End, ReadDepths, RequestReader, Role, Wait};

use crate::{
    carrier::{
        Carrier,
        capture::Recording,
        stream::{Addresses, Shutdown, Stream, would_block},
    },
    context::Context,
    error::Error,
    log,
    os::{clock, vectored::Sink},
    progress::poll_set,
    qp::QueuePair,
    rc::linger::{self, Closer},
};

const DECIDED: Error = Error::Invalid("the request is already accepted or rejected");

/// A connection request. Dropping it undecided rejects it.
#[derive(Debug)]
pub struct Incoming {
    /// Gone once it is decided.
    carrier: Option<Arc<Carrier>>,
    request: ConnectRequest,
    addresses: Addresses,
    config: Arc<Config>,
    context: Arc<Context>,
}

impl Incoming {
    /// Its two ends.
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

    /// Has `qp` accept it. After an error it is still undecided.
    pub fn accept<T: Send>(
        &mut self,
        qp: &QueuePair<T>,
        config: &Config,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let carrier = self.carrier.as_ref().ok_or(DECIDED)?;
        if config.pcap.is_some() && self.config.pcap.is_none() {
            return Err(Error::Invalid(
                "a recording begins before the Request; set pcap to listen",
            ));
        }
        qp.respond(carrier, &self.request, config, private_data)?;
        self.carrier = None;
        Ok(())
    }

    /// Refuses the connection, with `private_data` as the reason.
    pub fn reject(&mut self, private_data: &[u8]) -> Result<(), Error> {
        let rest = self.request.reject(&self.config, private_data, clock::now())?;
        let worker = self.context.workers.get()?;
        linger::start(worker, self.carrier.take().ok_or(DECIDED)?, rest, Closer::Other);
        Ok(())
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if self.carrier.is_some() {
            let _ = self.reject(&[]);
        }
    }
}

/// A connection whose MPA Request has not all arrived.
#[derive(Debug)]
pub(crate) struct Handshake {
    pub(super) carrier: Arc<Carrier>,
    reader: RequestReader,
    config: Arc<Config>,
    context: Arc<Context>,
}

impl Handshake {
    pub(crate) fn new(context: Arc<Context>, carrier: Carrier, config: Arc<Config>) -> Self {
        // The file was good when listening began, and no caller is left to hear otherwise.
        let recording = Recording::start(&config, carrier.path().addresses(), Role::Responder)
            .inspect_err(|error: &io::Error| {
                log::warn(None, format_args!("{error}; the connection goes on unrecorded"))
            });
        let carrier = Arc::new(carrier.recorded(recording.unwrap_or_default()));
        Self { carrier, reader: RequestReader::new(&config, clock::now()), config, context }
    }

    pub(super) fn peer(&self) -> SocketAddr {
        self.carrier.path().addresses().peer
    }

    pub(super) fn deadline(&self) -> Instant {
        self.reader.deadline()
    }

    /// Reads what has arrived.
    pub(super) fn read(&mut self) -> Result<Option<Incoming>, End> {
        let mut buffer = [0; iwarp_mpa::MAX_PRIVATE_DATA];
        loop {
            let wanted = self.reader.wanted().min(buffer.len());
            let len = match self.carrier.receive(&mut [Sink::new(&mut buffer[..wanted])]) {
                Ok(0) => return Err(End::Interrupted(Wait::Request)),
                Ok(len) => len,
                Err(error) if would_block(&error) => return Ok(None),
                Err(error) => return Err(error.into()),
            };
            let outcome = self.reader.receive(&buffer[..len]);
            if outcome.as_ref().is_err_and(RequestReader::calls_for_reset) {
                self.carrier.shut_down(Shutdown::Reset)?;
            }
            if let Some(request) = outcome? {
                let (carrier, addresses) =
                    (Some(self.carrier.clone()), self.carrier.path().addresses());
                let (config, context) = (self.config.clone(), self.context.clone());
                let incoming = Incoming { carrier, request, addresses, config, context };
                // Dropping it rejects it.
                let injector = &self.context.injector;
                if injector.has_failed() || injector.rejects(addresses.peer) {
                    return Err(io::Error::from_raw_os_error(libc::ECONNREFUSED).into());
                }
                return Ok(Some(incoming));
            }
        }
    }

    /// Reads the whole Request in the calling thread.
    pub(crate) fn wait(mut self) -> Result<Incoming, End> {
        loop {
            if let Some(incoming) = self.read()? {
                return Ok(incoming);
            }
            let left = self.deadline().checked_duration_since(clock::now());
            poll_set::wait_for_input(&self.carrier, left.ok_or(End::TimedOut(Wait::Request))?)?;
        }
    }
}
