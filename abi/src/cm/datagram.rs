//! `RDMA_PS_UDP`: asking a server for the number of its UD QP.
//!
//! InfiniBand has a pair of messages for that (SIDR). Here they are the private data of a
//! connection that ends as soon as it is up. `docs/extensions.md` gives the format.

use iwarp_rnic::{Event, Gid, Role};
use iwarp_sys::*;

use super::{Details, Id, connection::failure};
use crate::{call::Result, object::public, process, verbs::PORT};

const MAGIC: &[u8] = b"iwu1";

impl Id {
    pub(super) fn is_datagram(&self) -> bool {
        public!(self.qp_type).get() == IBV_QPT_UD
    }

    pub(super) fn set_port_space(&self, space: u32) {
        public!(self.ps).set(space);
        public!(self.qp_type).set(if space == RDMA_PS_UDP { IBV_QPT_UD } else { IBV_QPT_RC });
        // Its port is really TCP's, which stays free for others unless it listens.
        self.inner().port_options.is_shared |= self.is_datagram();
    }

    /// Fails if its port space has no connections in this personality.
    pub(super) fn check_can_connect(&self) -> Result<()> {
        if self.is_datagram() { process::require_roce("datagrams in RDMA_PS_UDP") } else { Ok(()) }
    }
}

pub(super) fn request(private_data: &[u8]) -> Vec<u8> {
    [MAGIC, private_data].concat()
}

/// The program's private data, if this is such a request.
pub(super) fn in_request(request: &[u8]) -> Option<&[u8]> {
    request.strip_prefix(MAGIC)
}

pub(super) fn reply(qpn: u32, gid: Gid, private_data: &[u8]) -> Vec<u8> {
    [MAGIC, &qpn.to_be_bytes(), &gid.0, private_data].concat()
}

/// The client's event. A server gets none.
pub(super) fn outcome(event: Event<'_>) -> Option<Details> {
    let unreachable = |status| Details { status, ..Details::of(RDMA_CM_EVENT_UNREACHABLE) };
    match event {
        Event::Established(agreement, _) if agreement.role == Role::Responder => None,
        Event::Established(agreement, addresses) => {
            let index = process::gids().map_or(0, |gids| gids.index_for(addresses.local.ip()));
            Some(
                established(&agreement.private_data, index)
                    .unwrap_or(unreachable(-libc::ECONNREFUSED)),
            )
        }
        Event::Ended { end, .. } => {
            Some(Details { kind: RDMA_CM_EVENT_UNREACHABLE, ..failure(end) })
        }
        _ => None,
    }
}

fn established(reply: &[u8], sgid_index: u8) -> Option<Details> {
    let (qpn, rest) = reply.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (gid, private_data) = rest.split_first_chunk()?;
    let mut ah_attr = ibv_ah_attr { is_global: 1, port_num: PORT, ..Default::default() };
    (ah_attr.grh.dgid.raw, ah_attr.grh.sgid_index, ah_attr.grh.hop_limit) =
        (*gid, sgid_index, u8::MAX);
    Some(Details {
        private_data: private_data.to_vec(),
        datagram_peer: Some((ah_attr, u32::from_be_bytes(*qpn))),
        ..Details::of(RDMA_CM_EVENT_ESTABLISHED)
    })
}
