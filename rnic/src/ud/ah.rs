//! Address handles.

use std::net::SocketAddr;

use crate::{
    error::Error,
    gid::{Gid, GidTable},
};

/// The way to a port, as a program describes it.
#[derive(Debug, Clone, Copy)]
pub struct GlobalRoute {
    /// Which of this side's GIDs the peer sees.
    pub sgid_index: u8,
    /// The peer's. None means this host.
    pub dgid: Option<Gid>,
    /// The GRH's traffic class and flow label, as IPv6 has them. They and the hop limit are passed
    /// on, and have no effect.
    pub flow: u32,
    /// The GRH's hop limit.
    pub hop_limit: u8,
}

/// A route that has been checked.
#[derive(Debug, Clone, Copy)]
pub struct AddressHandle {
    pub(super) host: SocketAddr,
    pub(super) sgid: Gid,
    pub(super) dgid: Gid,
    pub(super) flow: u32,
    pub(super) hop_limit: u8,
}

impl AddressHandle {
    /// Fails if the route does not lead from one of `gids` to a single host.
    pub fn new(gids: &GidTable, route: GlobalRoute) -> Result<Self, Error> {
        let GlobalRoute { sgid_index, dgid, flow, hop_limit } = route;
        let sgid = gids.entry(sgid_index)?.gid;
        let dgid = dgid.unwrap_or(sgid);
        let host = gids.route(sgid_index, dgid)?.destination;
        if host.ip().is_multicast() {
            return Err(Error::Invalid("the device has no multicast"));
        }
        Ok(Self { host, sgid, dgid, flow, hop_limit })
    }
}

/// Where one datagram goes.
#[derive(Debug, Clone, Copy)]
pub struct Destination {
    /// The port.
    pub ah: AddressHandle,
    /// The QP there.
    pub qpn: u32,
    /// That QP's Q_Key. With the top bit set, it stands for the sender's own (IBA §10.2.5).
    pub qkey: u32,
}
