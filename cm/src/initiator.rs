//! The initiator's side of the negotiation (RFC 5044 §7.1, RFC 6581 §9).

use iwarp_mpa::{self as mpa, Depth, Enhanced, Framer, Kind, Startup};
use iwarp_rdmap::{Cause, Empty, Stream};

use crate::{
    Agreement, Config, End, Revision, Role, Rtr, RtrSet, agreement::stated_depths,
    sender::frame_whole, words::Words,
};

/// An initiator that awaits the Reply.
#[derive(Debug)]
pub(crate) struct Initiator {
    request: Startup,
}

/// An accepted Request, and the bytes with which the initiator answers it.
#[derive(Debug)]
pub(crate) struct Accepted {
    pub(crate) agreement: Agreement,
    pub(crate) framer: Framer,
    /// Why the Reply's terms cannot be met, if they cannot.
    pub(crate) objection: Option<Cause>,
}

impl Initiator {
    pub(crate) fn new(config: &Config, private_data: &[u8]) -> Self {
        let enhanced = (config.revision >= Revision::Two).then(|| Enhanced {
            peer_to_peer: (config.rtr != RtrSet::NONE).then_some(config.rtr),
            ird: Depth::new(config.read_depths.ird),
            ord: Depth::new(config.read_depths.ord),
        });
        let request = Startup {
            revision: config.revision,
            markers: config.markers,
            crc: config.crc,
            rejected: false,
            enhanced,
            private_data: private_data.to_vec(),
        };
        Self { request }
    }

    pub(crate) fn request(&self) -> Result<Vec<u8>, mpa::Error> {
        tracing::debug!("sending the MPA Request: {}", Words(&self.request));
        self.request.encode(Kind::Request)
    }

    /// Drops to revision 1, for a responder that closes on a later one (RFC 6581 §10).
    pub(crate) fn fall_back(&mut self) -> bool {
        self.request.enhanced = None;
        std::mem::replace(&mut self.request.revision, Revision::One) != Revision::One
    }

    pub(crate) fn reply(&self, config: &Config, reply: Startup) -> Result<Accepted, End> {
        tracing::debug!("received the MPA Reply: {}", Words(&reply));
        if reply.rejected {
            let read_depths = stated_depths(reply.enhanced);
            return Err(End::Rejected { private_data: reply.private_data, read_depths });
        }
        if reply.revision > self.request.revision {
            return Err(End::Mpa(mpa::Error::Revision(reply.revision as u8)));
        }
        let terms = reply.enhanced;
        let mut agreement = Agreement::basic(Role::Initiator, config, reply);
        let objection = terms.and_then(|terms| adopt(terms, config, &mut agreement).err());
        Ok(Accepted { framer: Framer::initiator(agreement.outbound()), agreement, objection })
    }
}

impl Accepted {
    /// Frames the hidden message that must precede all others (RFC 6581 §9.2).
    pub(crate) fn open_gate<T>(
        &mut self,
        config: &Config,
        stream: &mut Stream<T>,
        out: &mut Vec<u8>,
    ) {
        let kind = self.agreement.opener(config).map(|rtr| match rtr {
            Rtr::Write => Empty::Write,
            Rtr::Read => Empty::Read,
            Rtr::Send => Empty::Send,
        });
        if let Some(message) = kind.and_then(|kind| stream.empty_message(kind)) {
            frame_whole(&mut self.framer, &message, out);
        }
    }
}

/// The most that an initiator raises its IRD to on a responder's word.
const MAX_RAISED_IRD: u16 = 256;

/// RFC 6581 §9.1, §9.2.
fn adopt(terms: Enhanced, config: &Config, agreement: &mut Agreement) -> Result<(), Cause> {
    let depths = &mut agreement.read_depths;
    if let Some(peer_ird) = terms.ird.get() {
        depths.ord = depths.ord.min(peer_ird);
    }
    if let Some(peer_ord) = terms.ord.get() {
        if peer_ord > depths.ird.max(MAX_RAISED_IRD) {
            return Err(Cause::INSUFFICIENT_IRD);
        }
        depths.ird = depths.ird.max(peer_ord);
    }
    if let Some(chosen) = terms.peer_to_peer {
        let usable = chosen.intersection(config.rtr).iter().next();
        agreement.rtr = Some(usable.ok_or(Cause::NO_MATCHING_RTR)?);
    }
    Ok(())
}
