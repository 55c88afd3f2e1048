//! Getting a fresh connection from a peer that may be restarting, and setting up MPA on it.

use std::{
    net::{SocketAddr, TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use iwarp_mpa::{Depth, Enhanced, Kind, Revision, Rtr, Startup};
use iwarp_rdmap::Opcode;

use super::{
    case::{Miss, Role},
    link::{Fault, Link, NOWHERE, Socket},
    report::Negotiated,
};
use crate::{options::Endpoint, output};

/// The IRD and ORD that the checker offers.
pub const DEPTH: u16 = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// A peer that is restarted in a loop is back sooner than this.
const SILENT_WAIT: Duration = Duration::from_millis(500);
/// A server on its way out may drop or reject a connection, so one refusal proves nothing.
const ATTEMPTS: u32 = 4;
const FLAGS_AT: usize = 16;

#[derive(Debug, Clone, Copy)]
pub struct Waits {
    pub answer: Duration,
    pub restart: Duration,
    pub hold: Duration,
}

/// What the checker puts in its startup frame. A Reply follows the Request where it must.
#[derive(Debug, Clone, Copy)]
pub struct Offer {
    pub revision: Revision,
    pub enhanced: bool,
    pub rtr: Option<Rtr>,
    pub depth: Option<u16>,
    pub crc: bool,
    pub markers: bool,
    pub private_data: usize,
    pub reserved_flags: u8,
    pub trickle: Option<usize>,
}

impl Offer {
    /// What every known implementation accepts.
    pub const USUAL: Self = Self {
        revision: Revision::Two,
        enhanced: true,
        rtr: Some(Rtr::Read),
        depth: Some(DEPTH),
        crc: true,
        markers: false,
        private_data: 0,
        reserved_flags: 0,
        trickle: None,
    };
    pub const CLIENT_SERVER: Self = Self { rtr: None, ..Self::USUAL };
    pub const REVISION_1: Self =
        Self { revision: Revision::One, enhanced: false, ..Self::CLIENT_SERVER };

    pub const fn rtr(kind: Rtr) -> Self {
        Self { rtr: Some(kind), ..Self::USUAL }
    }

    fn request(&self) -> Startup {
        let depth = self.depth.map_or(Depth::UNNEGOTIATED, Depth::new);
        let enhanced = Enhanced { peer_to_peer: self.rtr.map(Into::into), ird: depth, ord: depth };
        Startup {
            revision: self.revision,
            markers: self.markers,
            crc: self.crc,
            rejected: false,
            enhanced: self.enhanced.then_some(enhanced),
            private_data: vec![b'p'; self.private_data],
        }
    }

    fn reply(&self, request: &Startup) -> Startup {
        let enhanced = request.enhanced.map(|theirs| Enhanced {
            peer_to_peer: theirs.peer_to_peer.map(|offered| {
                let wanted = self.rtr.filter(|kind| offered.contains(*kind));
                wanted.or(offered.iter().next()).unwrap_or(Rtr::Write).into()
            }),
            ird: theirs.ord,
            ord: theirs.ird.get().map_or(Depth::UNNEGOTIATED, |ird| Depth::new(ird.min(DEPTH))),
        });
        Startup { revision: request.revision, enhanced, ..self.request() }
    }

    fn write(&self, frame: &Startup, kind: Kind, socket: &mut Socket) -> Result<(), Fault> {
        let mut bytes = frame.encode(kind).map_err(Fault::wrong)?;
        bytes[FLAGS_AT] |= self.reserved_flags;
        socket.write(&bytes, self.trickle);
        Ok(())
    }
}

/// A connection whose startup frames have been exchanged.
#[derive(Debug)]
pub struct Connection {
    pub link: Link,
    pub role: Role,
    /// The peer's startup frame.
    pub theirs: Startup,
    /// The RTR that the Reply names.
    pub rtr: Option<Rtr>,
}

impl Connection {
    /// Sends or awaits the RTR, if there is one. An initiator sends the kind that the Reply names
    /// even if it offered another: siw crashes if a connection ends while it awaits its RTR.
    pub fn exchange_rtr(&mut self) -> Result<(), Fault> {
        let Self { link, role, rtr: Some(rtr), .. } = self else { return Ok(()) };
        match (role, *rtr) {
            (Role::Initiator, Rtr::Write) => link.place(Opcode::Write, NOWHERE, &[]),
            (Role::Initiator, Rtr::Read) => drop(link.read(NOWHERE, 0)?),
            (Role::Initiator, Rtr::Send) => link.send(&[]),
            (Role::Responder, rtr) => {
                let first = link.receive()?;
                let is_rtr = match rtr {
                    Rtr::Write => first.opcode == Opcode::Write && link.absorb(&first),
                    Rtr::Read => first.opcode == Opcode::ReadRequest && link.absorb(&first),
                    Rtr::Send => first.opcode == Opcode::Send && first.payload.is_empty(),
                };
                if !is_rtr {
                    return Err(Fault::Wrong(format!("a {:?} in place of the RTR", first.opcode)));
                }
            }
        }
        Ok(())
    }
}

#[derive(Debug)]
enum Source {
    Server(Endpoint),
    Clients(TcpListener),
}

/// The implementation under test.
#[derive(Debug)]
pub struct Peer {
    pub waits: Waits,
    source: Source,
    negotiated: Negotiated,
    has_accepted: bool,
    /// Once it has failed to come back, no further case waits for it.
    gone: Option<Miss>,
}

impl Peer {
    pub fn server(endpoint: &Endpoint, waits: Waits) -> Result<Self> {
        // A name that cannot be found is not worth waiting for.
        endpoint.try_each(|_| Ok(()))?;
        Ok(Self::new(Source::Server(endpoint.clone()), waits))
    }

    pub fn client(endpoint: &Endpoint, waits: Waits) -> Result<Self> {
        let listener = endpoint.try_each(|address| {
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))
        })?;
        listener.set_nonblocking(true)?;
        output::note(format_args!("listening on {}", listener.local_addr()?));
        Ok(Self::new(Source::Clients(listener), waits))
    }

    fn new(source: Source, waits: Waits) -> Self {
        Self { waits, source, negotiated: Negotiated::default(), has_accepted: false, gone: None }
    }

    pub fn into_negotiated(self) -> Negotiated {
        self.negotiated
    }

    /// A connection that is ready for messages, for a case that is not about setup.
    pub fn established(&mut self) -> Result<Connection, Miss> {
        let start = |peer: &mut Self| {
            let mut connection = match peer.open(Offer::USUAL) {
                Err(Miss::Unsupported(_) | Miss::Inconclusive(_)) => peer.open(Offer::REVISION_1),
                opened => opened,
            }?;
            connection.exchange_rtr()?;
            Ok(connection)
        };
        start(self).map_err(Miss::in_preparation)
    }

    /// Exchanges startup frames, and no more. A refusal counts as unsupported.
    pub fn open(&mut self, offer: Offer) -> Result<Connection, Miss> {
        let mut rejected = false;
        for attempt in 0..ATTEMPTS {
            thread::sleep(RETRY_PAUSE * attempt.pow(3));
            let socket = self.socket()?;
            rejected = match self.start(socket, offer) {
                Err(Fault::Closed) => false,
                Ok(connection) if connection.theirs.rejected => true,
                Err(silent @ Fault::Silent(_)) => {
                    return Err(Miss::Inconclusive(format!("no startup frame: {silent}")));
                }
                started => return Ok(started?),
            };
        }
        let observed =
            if rejected { "it rejects this" } else { "it closes without a startup frame" };
        // Only a peer that accepts something else can be said to decline this.
        let miss = if self.has_accepted { Miss::Unsupported } else { Miss::Inconclusive };
        Err(miss(observed.into()))
    }

    fn start(&mut self, from: (Socket, SocketAddr), offer: Offer) -> Result<Connection, Fault> {
        let (mut socket, address) = from;
        let (role, ours, theirs) = if let Source::Server(_) = self.source {
            let request = offer.request();
            offer.write(&request, Kind::Request, &mut socket)?;
            (Role::Initiator, request, socket.startup(Kind::Reply)?)
        } else {
            let request = socket.startup(Kind::Request)?;
            let reply = offer.reply(&request);
            offer.write(&reply, Kind::Reply, &mut socket)?;
            (Role::Responder, reply, request)
        };
        self.has_accepted |= !theirs.rejected;
        self.negotiated.record(address.ip(), &ours, &theirs);
        let reply = if role == Role::Initiator { &theirs } else { &ours };
        let rtr = reply.enhanced.and_then(|it| it.peer_to_peer).and_then(|named| {
            offer.rtr.filter(|kind| named.contains(*kind)).or(named.iter().next())
        });
        let link = Link::new(socket, &ours, &theirs, role == Role::Initiator);
        Ok(Connection { link, role, theirs, rtr })
    }

    pub fn note_markers(&mut self, sends: bool) {
        self.negotiated.sends_markers = Some(sends);
    }

    fn socket(&mut self) -> Result<(Socket, SocketAddr), Miss> {
        let (began, mut has_told) = (Instant::now(), false);
        loop {
            if let Some(gone) = &self.gone {
                return Err(gone.clone());
            }
            match self.try_socket() {
                Ok(found) => return Ok(found),
                Err(error) if began.elapsed() < self.waits.restart => {
                    if !has_told && began.elapsed() >= SILENT_WAIT {
                        let wait = self.waits.restart;
                        output::note(format_args!("{error:#}; trying for {wait:?} (--restart)"));
                        has_told = true;
                    }
                    thread::sleep(RETRY_PAUSE);
                }
                Err(error) => {
                    let observed = format!("no connection in {:?}: {error:#}", self.waits.restart);
                    self.gone = Some(Miss::Inconclusive(observed));
                }
            }
        }
    }

    fn try_socket(&self) -> Result<(Socket, SocketAddr)> {
        let stream = match &self.source {
            Source::Clients(listener) => listener.accept().ok().context("no client came")?.0,
            Source::Server(endpoint) => endpoint.try_each(|address| {
                TcpStream::connect_timeout(&address, self.waits.answer).context(address)
            })?,
        };
        let address = stream.peer_addr()?;
        Ok((Socket::new(stream, self.waits.answer)?, address))
    }
}
