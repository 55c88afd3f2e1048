//! The responder's side of the negotiation (RFC 5044 §7.1, RFC 6581 §9).

use std::time::Instant;

use iwarp_mpa::{self as mpa, Depth, Enhanced, Kind, Parsed, Startup};

use crate::{
    Agreement, Config, End, Established, Linger, ReadDepths, Revision, Role, Rtr, RtrSet,
    agreement::stated_depths, timers::after, words::Words,
};

/// Collects a Request from a new TCP connection.
#[derive(Debug)]
pub struct RequestReader {
    arrived: Vec<u8>,
    wanted: usize,
    revision: Revision,
    deadline: Instant,
}

impl RequestReader {
    /// A reader for a connection that opened at `now`.
    pub fn new(config: &Config, now: Instant) -> Self {
        let wanted = match Startup::parse(Kind::Request, &[]) {
            Ok(Parsed::Incomplete { needed }) => needed,
            _ => unreachable!("nothing is the beginning of every frame"),
        };
        let deadline = after(now, config.timeouts.handshake);
        Self { arrived: Vec::new(), wanted, revision: config.revision, deadline }
    }

    /// How many bytes to read next. They never reach past the Request.
    pub fn wanted(&self) -> usize {
        self.wanted
    }

    /// When to give up (RFC 5044 §7.1.2, rule 10).
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Takes at most [`wanted`](Self::wanted) bytes. An error calls for a close without a Reply.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<Option<ConnectRequest>, End> {
        self.arrived.extend_from_slice(bytes);
        match Startup::parse(Kind::Request, &self.arrived).map_err(End::Mpa)? {
            Parsed::Incomplete { needed } => {
                self.wanted = needed - self.arrived.len();
                Ok(None)
            }
            Parsed::Frame { frame, .. } if frame.revision > self.revision => {
                Err(End::Mpa(mpa::Error::Revision(frame.revision as u8)))
            }
            Parsed::Frame { frame, .. } => {
                tracing::debug!("received the MPA Request: {}", Words(&frame));
                Ok(Some(ConnectRequest(frame)))
            }
        }
    }

    /// Whether the close after this error has to be a reset. Adapters try an older revision after
    /// one, but not after a FIN.
    pub fn calls_for_reset(error: &End) -> bool {
        matches!(error, End::Mpa(mpa::Error::Revision(_)))
    }
}

/// A valid Request, to be [accepted](crate::Connection::accept) or [rejected](Self::reject).
#[derive(Debug, Clone)]
pub struct ConnectRequest(Startup);

impl ConnectRequest {
    /// The bytes that the initiator's application sent along.
    pub fn private_data(&self) -> &[u8] {
        &self.0.private_data
    }

    /// The initiator's read depths, if it stated them. Revision 1 cannot.
    pub fn read_depths(&self) -> Option<ReadDepths> {
        stated_depths(self.0.enhanced)
    }

    /// Refuses the connection, with `private_data` as the reason.
    pub fn reject(
        &self,
        config: &Config,
        private_data: &[u8],
        now: Instant,
    ) -> Result<Linger, mpa::Error> {
        let reply = Startup { rejected: true, ..self.answer(config, private_data).0 };
        Ok(Linger::new(reply.encode(Kind::Reply)?, after(now, config.timeouts.linger)))
    }

    /// The Reply that accepts, and what it settles.
    pub(crate) fn answer(&self, config: &Config, private_data: &[u8]) -> (Startup, Agreement) {
        let mut agreement = Agreement::basic(Role::Responder, config, self.0.clone());
        // RFC 6581 §10: an unenhanced Request gets an unenhanced Reply.
        let enhanced = self.0.enhanced.map(|offer| settle(offer, config, &mut agreement));
        agreement.peer_must_send_first =
            agreement.rtr.is_none() && config.established == Established::Reply;
        let reply = Startup {
            revision: agreement.revision,
            markers: config.markers,
            crc: agreement.crc,
            rejected: false,
            enhanced,
            private_data: private_data.to_vec(),
        };
        (reply, agreement)
    }
}

/// RFC 6581 §9.1, §9.2.
fn settle(offer: Enhanced, config: &Config, agreement: &mut Agreement) -> Enhanced {
    // QUIRK(chelsio-one-rtr): Chelsio's initiator terminates on a Reply that names two kinds.
    agreement.rtr = offer.peer_to_peer.and_then(|offered| {
        let supported = if config.rtr == RtrSet::NONE { RtrSet::ALL } else { config.rtr };
        offered.intersection(supported).iter().chain(supported.iter()).next()
    });
    let depths = &mut agreement.read_depths;
    if agreement.rtr == Some(Rtr::Read) {
        depths.ird = depths.ird.max(1);
    }
    depths.ord = depths.ord.min(offer.ird.get().unwrap_or(u16::MAX));
    let unless_unnegotiated =
        |opposite: Depth, own| opposite.get().map_or(opposite, |_| Depth::new(own));
    Enhanced {
        peer_to_peer: agreement.rtr.map(RtrSet::from),
        ird: unless_unnegotiated(offer.ord, depths.ird),
        ord: unless_unnegotiated(offer.ird, depths.ord),
    }
}
