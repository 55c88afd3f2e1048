//! Binding identifiers, and finding the way to a peer.

use std::{ffi::c_int, mem, net::SocketAddr, sync::Arc};

use iwarp_rnic::{Port, source_for};
use iwarp_sys::*;
use libc::{sockaddr, sockaddr_storage};

use super::{
    Details, Id, Stage,
    sockaddr::{from_c, to_c},
};
use crate::{
    call::{Errno, INVALID, Result, minus_one},
    object::public,
    verbs::{PKEY, gid_of},
};

impl Id {
    pub(super) fn set_addresses(&self, local: SocketAddr, peer: Option<SocketAddr>) {
        public!(self.route.addr.src_storage).set(to_c(local));
        public!(self.route.addr.ibaddr.sgid).set(gid_of(local.ip()));
        public!(self.route.addr.ibaddr.pkey).set(PKEY);
        if let Some(peer) = peer {
            public!(self.route.addr.dst_storage).set(to_c(peer));
            public!(self.route.addr.ibaddr.dgid).set(gid_of(peer.ip()));
        }
    }

    pub(super) fn bind(&self, address: SocketAddr) -> Result<()> {
        let mut inner = self.inner();
        let Stage::Idle = inner.stage else { return Err(INVALID) };
        let port = Port::bind(address, inner.port_options)?;
        // Linux gives a loopback address no device. libfabric counts on that when it binds to
        // localhost:0, and would otherwise tell its peers that address.
        let is_probe = address.ip().is_loopback() && address.port() == 0;
        if !address.ip().is_unspecified() && !is_probe {
            self.bind_to_device()?;
        }
        self.set_addresses(port.address(), None);
        inner.stage = Stage::Bound(port);
        Ok(())
    }

    pub(super) fn resolve_address(
        self: &Arc<Self>,
        source: Option<SocketAddr>,
        mut peer: SocketAddr,
    ) -> Result<()> {
        let bound = match &self.inner().stage {
            Stage::Idle => None,
            Stage::Bound(port) => Some(port.address()),
            _ => return Err(INVALID),
        };
        if bound.or(source).is_some_and(|source| source.is_ipv4() != peer.is_ipv4()) {
            return Err(INVALID);
        }
        let routed = match source_for(peer) {
            Ok(routed) => routed,
            Err(error) => {
                let status = -Errno::from(error).0;
                let details = Details { status, ..Details::of(RDMA_CM_EVENT_ADDR_ERROR) };
                self.inner().notify(self, details, None);
                return self.complete();
            }
        };
        if peer.ip().is_unspecified() {
            peer.set_ip(routed.ip());
        }
        if bound.is_none() {
            self.bind(source.unwrap_or(routed))?;
        }
        self.bind_to_device()?;
        let mut inner = self.inner();
        let Stage::Bound(port) = mem::replace(&mut inner.stage, Stage::Ended) else {
            return Err(INVALID);
        };
        let mut local = port.address();
        if local.ip().is_unspecified() {
            local.set_ip(routed.ip());
        }
        self.set_addresses(local, Some(peer));
        inner.stage = Stage::AddressResolved(port, peer);
        inner.notify(self, Details::of(RDMA_CM_EVENT_ADDR_RESOLVED), None);
        drop(inner);
        self.complete()
    }

    /// IP has found the route already.
    pub(super) fn resolve_route(self: &Arc<Self>) -> Result<()> {
        let mut inner = self.inner();
        match mem::replace(&mut inner.stage, Stage::Ended) {
            Stage::AddressResolved(port, peer) => inner.stage = Stage::RouteResolved(port, peer),
            other => {
                inner.stage = other;
                return Err(INVALID);
            }
        }
        inner.notify(self, Details::of(RDMA_CM_EVENT_ROUTE_RESOLVED), None);
        drop(inner);
        self.complete()
    }
}

pub(crate) unsafe extern "C" fn rdma_bind_addr(id: *mut rdma_cm_id, local: *mut sockaddr) -> c_int {
    // SAFETY: see the module `verbs`.
    minus_one(|| unsafe { Id::get(id)?.bind(from_c(local)?.ok_or(INVALID)?) })
}

pub(crate) unsafe extern "C" fn rdma_resolve_addr(
    id: *mut rdma_cm_id,
    source: *mut sockaddr,
    peer: *mut sockaddr,
    _timeout_ms: c_int,
) -> c_int {
    // SAFETY: see the module `verbs`.
    minus_one(|| unsafe {
        Id::get(id)?.resolve_address(from_c(source)?, from_c(peer)?.ok_or(INVALID)?)
    })
}

pub(crate) unsafe extern "C" fn rdma_resolve_route(
    id: *mut rdma_cm_id,
    _timeout_ms: c_int,
) -> c_int {
    // SAFETY: see the module `verbs`.
    minus_one(|| unsafe { Id::get(id) }?.resolve_route())
}

/// In network byte order, or 0 if there is none.
fn port(address: sockaddr_storage) -> u16 {
    // SAFETY: the storage has room for an address of any family.
    let address = unsafe { from_c((&raw const address).cast()) };
    address.ok().flatten().map_or(0, |address| address.port().to_be())
}

pub(crate) unsafe extern "C" fn rdma_get_src_port(id: *mut rdma_cm_id) -> u16 {
    // SAFETY: see the module `verbs`.
    unsafe { Id::get(id) }.map_or(0, |id| port(public!(id.route.addr.src_storage).get()))
}

pub(crate) unsafe extern "C" fn rdma_get_dst_port(id: *mut rdma_cm_id) -> u16 {
    // SAFETY: see the module `verbs`.
    unsafe { Id::get(id) }.map_or(0, |id| port(public!(id.route.addr.dst_storage).get()))
}
