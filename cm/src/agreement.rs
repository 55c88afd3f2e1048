use iwarp_mpa::{Enhanced, Framing, Startup};

use crate::{Config, ReadDepths, Revision, Rtr};

/// Which side of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Sends the Request and the first FPDU.
    Initiator,
    /// Sends the Reply.
    Responder,
}

/// What the two startup frames have settled.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Agreement {
    /// This side's role.
    pub role: Role,
    /// The MPA revision.
    pub revision: Revision,
    /// Whether FPDUs carry a CRC.
    pub crc: bool,
    /// Whether this side sends markers.
    pub sends_markers: bool,
    /// Whether the peer sends markers.
    pub receives_markers: bool,
    /// The negotiated ready-to-receive message.
    pub rtr: Option<Rtr>,
    /// This side's read depths.
    pub read_depths: ReadDepths,
    /// The peer's, if it stated them.
    pub peer_read_depths: Option<ReadDepths>,
    /// The bytes that the peer's application put in its startup frame.
    pub private_data: Vec<u8>,
    /// Whether requests are held until the peer has sent something.
    pub peer_must_send_first: bool,
}

impl Agreement {
    /// What follows from the peer's frame before enhanced setup is considered (RFC 5044 §7.1.1).
    pub(crate) fn basic(role: Role, config: &Config, peer: Startup) -> Self {
        Self {
            role,
            revision: peer.revision,
            crc: config.crc || peer.crc,
            sends_markers: peer.markers,
            receives_markers: config.markers,
            rtr: None,
            read_depths: config.read_depths,
            peer_read_depths: stated_depths(peer.enhanced),
            private_data: peer.private_data,
            peer_must_send_first: false,
        }
    }

    pub(crate) fn with_itself(config: &Config) -> Self {
        let Config { revision, markers, crc, .. } = *config;
        let (rejected, enhanced, private_data) = (false, None, Vec::new());
        let own = Startup { revision, markers, crc, rejected, enhanced, private_data };
        // As with any peer, no more Reads are issued than it accepts (RFC 5040 §6.1).
        let ReadDepths { ird, ord } = config.read_depths;
        let read_depths = ReadDepths { ird, ord: ord.min(ird) };
        Self { read_depths, ..Self::basic(Role::Initiator, config, own) }
    }

    pub(crate) fn outbound(&self) -> Framing {
        Framing { crc: self.crc, markers: self.sends_markers }
    }

    pub(crate) fn inbound(&self) -> Framing {
        Framing { crc: self.crc, markers: self.receives_markers }
    }

    /// The hidden message that opens the responder's gate, negotiated or not.
    pub(crate) fn opener(&self, config: &Config) -> Option<Rtr> {
        let only_send = config.rtr == Rtr::Send.into();
        let unnegotiated = if only_send { Rtr::Send } else { Rtr::Write };
        self.rtr.or(config.rtr.iter().next().map(|_| unnegotiated))
    }
}

pub(crate) fn stated_depths(enhanced: Option<Enhanced>) -> Option<ReadDepths> {
    Some(ReadDepths { ird: enhanced?.ird.get()?, ord: enhanced?.ord.get()? })
}
