//! Binding identifiers, and finding the way to a peer.

use std::{
    ffi::{c_char, c_int},
    io, mem,
    net::SocketAddr,
    sync::Arc,
};

use iwarp_rnic::{Origin, fault::Call, log, source_for};
use iwarp_sys::*;
use libc::{sockaddr, sockaddr_storage};

use super::{
    Details, Id, Stage,
    port::{bind_port, to_program, to_wire},
    sockaddr::{from_c, to_c},
};
use crate::{
    addrinfo::{Answer, is_placeholder},
    call::{BUSY, Errno, INVALID, Result, admit, minus_one},
    object::public,
    verbs::{PKEY, gid_of},
};

const RDMA_CM_EVENT_ADDRINFO_RESOLVED: u32 = 16;

impl Id {
    /// Shows the program its side of TCP's addresses.
    pub(super) fn set_addresses(&self, local: SocketAddr, peer: Option<SocketAddr>) {
        let (local, peer) = (to_program(local), peer.map(to_program));
        public!(self.route.addr.src_storage).set(to_c(local));
        public!(self.route.addr.ibaddr.sgid).set(gid_of(local.ip()));
        public!(self.route.addr.ibaddr.pkey).set(PKEY);
        if let Some(peer) = peer {
            public!(self.route.addr.dst_storage).set(to_c(peer));
            public!(self.route.addr.ibaddr.dgid).set(gid_of(peer.ip()));
        }
    }

    pub(super) fn bind(self: &Arc<Self>, address: SocketAddr, finds_device: bool) -> Result<()> {
        let mut inner = self.inner();
        let Stage::Idle = inner.stage else { return Err(INVALID) };
        let port = bind_port(address, inner.port_options)?;
        if finds_device && !address.ip().is_unspecified() {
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
        admit(Call::ResolveAddr)?;
        let is_idle = matches!(self.inner().stage, Stage::Idle);
        if let Some(source) =
            source.filter(|it| is_idle && it.is_ipv4() == peer.is_ipv4() && it.port() != 0)
        {
            self.bind(source, true)?;
        }
        let source = match &self.inner().stage {
            Stage::Idle => source,
            Stage::Bound(port) => Some(port.address()),
            _ => return Err(INVALID),
        };
        if source.is_some_and(|source| source.is_ipv4() != peer.is_ipv4()) {
            return Err(INVALID);
        }
        public!(self.route.addr.dst_storage).set(to_c(peer));
        peer = to_wire(peer);
        let mut local = match source_for(peer, source) {
            Ok(routed) => routed,
            Err(error) if source.is_some() && error.kind() == io::ErrorKind::AddrNotAvailable => {
                return Err(error.into());
            }
            Err(error) => return self.report_no_route(peer, error),
        };
        if peer.ip().is_unspecified() {
            peer.set_ip(local.ip());
        }
        self.bind_to_device()?;
        let mut inner = self.inner();
        let origin = match mem::replace(&mut inner.stage, Stage::Ended) {
            Stage::Bound(port) => Origin::Bound(port),
            _ => Origin::spare(local, inner.port_options),
        };
        local.set_port(origin.address().map_or(0, |address| address.port()));
        self.set_addresses(local, Some(peer));
        inner.stage = Stage::AddressResolved(origin, peer);
        inner.notify(self, Details::of(RDMA_CM_EVENT_ADDR_RESOLVED), None);
        drop(inner);
        self.complete()
    }

    fn report_no_route(self: &Arc<Self>, peer: SocketAddr, error: io::Error) -> Result<()> {
        if matches!(
            error.kind(),
            io::ErrorKind::NetworkUnreachable | io::ErrorKind::HostUnreachable
        ) {
            log::warn(Some(peer), format_args!("{error}; check the address and the routes"));
        }
        let details =
            Details { status: -Errno::from(error).0, ..Details::of(RDMA_CM_EVENT_ADDR_ERROR) };
        self.inner().notify(self, details, None);
        self.complete()
    }

    /// IP has found the route already.
    pub(super) fn resolve_route(self: &Arc<Self>) -> Result<()> {
        admit(Call::ResolveRoute)?;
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
    // SAFETY: `id` is null or live, and `local` is null or as long as its family says.
    minus_one(|| unsafe {
        admit(Call::BindAddr)?;
        Id::get(id)?.bind(from_c(local)?.ok_or(INVALID)?, !is_placeholder(local))
    })
}

pub(crate) unsafe extern "C" fn rdma_resolve_addr(
    id: *mut rdma_cm_id,
    source: *mut sockaddr,
    peer: *mut sockaddr,
    _timeout_ms: c_int,
) -> c_int {
    // SAFETY: `id` is null or live, and each address is null or as long as its family says.
    minus_one(|| unsafe {
        Id::get(id)?.resolve_address(from_c(source)?, from_c(peer)?.ok_or(INVALID)?)
    })
}

pub(crate) unsafe extern "C" fn rdma_resolve_route(
    id: *mut rdma_cm_id,
    _timeout_ms: c_int,
) -> c_int {
    // SAFETY: `id` is null or an identifier that the program has not destroyed.
    minus_one(|| unsafe { Id::get(id) }?.resolve_route())
}

pub(crate) unsafe extern "C" fn rdma_resolve_addrinfo(
    id: *mut rdma_cm_id,
    node: *const c_char,
    service: *const c_char,
    hints: *const rdma_addrinfo,
) -> c_int {
    minus_one(|| {
        // SAFETY: `id` is null or live, `node` and `service` are null or C strings, and `hints` is
        // null or readable.
        let (id, found) = unsafe { (Id::get(id)?, Answer::find(node, service, hints)?) };
        let mut inner = id.inner();
        if inner.resolved.is_some() {
            return Err(BUSY);
        }
        inner.resolved = Some(found.map_err(Errno)?);
        inner.notify(&id, Details::of(RDMA_CM_EVENT_ADDRINFO_RESOLVED), None);
        drop(inner);
        id.complete()
    })
}

pub(crate) unsafe extern "C" fn rdma_query_addrinfo(
    id: *mut rdma_cm_id,
    out: *mut *mut rdma_addrinfo,
) -> c_int {
    // SAFETY: `id` is null or live, and `out`, which is checked for null, has room for a pointer.
    minus_one(|| unsafe {
        let id = if out.is_null() { Err(INVALID) } else { Id::get(id) }?;
        let resolved = id.inner().resolved.take();
        resolved.ok_or(Errno(libc::ENOENT))?.hand_over(out)
    })
}

/// In network byte order, or 0 if there is none.
fn port(address: sockaddr_storage) -> u16 {
    // SAFETY: the storage has room for an address of any family.
    let address = unsafe { from_c((&raw const address).cast()) };
    address.ok().flatten().map_or(0, |address| address.port().to_be())
}

pub(crate) unsafe extern "C" fn rdma_get_src_port(id: *mut rdma_cm_id) -> u16 {
    // SAFETY: `id` is null or an identifier that the program has not destroyed.
    unsafe { Id::get(id) }.map_or(0, |id| port(public!(id.route.addr.src_storage).get()))
}

pub(crate) unsafe extern "C" fn rdma_get_dst_port(id: *mut rdma_cm_id) -> u16 {
    // SAFETY: `id` is null or an identifier that the program has not destroyed.
    unsafe { Id::get(id) }.map_or(0, |id| port(public!(id.route.addr.dst_storage).get()))
}
