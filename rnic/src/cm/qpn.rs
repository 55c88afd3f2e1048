//! QP numbers.
//!
//! That of a QP which its program may connect by `ibv_modify_qp` is a TCP port and an 8-bit index.
//! QPs that rdma_cm makes need no port, and take the numbers of the privileged ports.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    io, mem,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Weak},
};

use iwarp_cm::Config;

use crate::{
    carrier::tcp::port::{Port, PortOptions},
    cm::{hello::Hello, listener::Listener, request::Incoming},
    context::Context,
    lock_order, log,
    os::process::Generation,
    sync::{Mutex, MutexGuard},
};

const INDEX_BITS: u32 = 8;
/// The index that makes the port a UDP port, and the QP a UD QP.
const DATAGRAM_INDEX: u32 = 0xFF;
/// 0 and 1 are InfiniBand's management QPs.
const FIRST: u32 = 2;
const FIRST_WITH_PORT: u32 = 1024 << INDEX_BITS;
/// How many numbered QPs a process can have.
pub const MAX_QPS: u32 = FIRST_WITH_PORT - FIRST;

/// The port in a QP's number, if it holds one.
pub(crate) fn port(qpn: u32) -> Option<u16> {
    (FIRST_WITH_PORT..1 << 24).contains(&qpn).then_some((qpn >> INDEX_BITS) as u16)
}

/// The number of the UD QP that has this UDP port.
pub(crate) fn of_datagram_port(port: u16) -> u32 {
    u32::from(port) << INDEX_BITS | DATAGRAM_INDEX
}

/// Who will connect a QP.
#[derive(Debug, Clone, Copy)]
pub enum Manager {
    /// rdma_cm.
    Cm,
    /// Its program, by `ibv_modify_qp` or through rdma_cm.
    Program,
}

/// A QP that connection requests can name by its number.
pub(super) trait Destination: Send + Sync {
    /// It is called with no lock held.
    fn requested(&self, incoming: Incoming);
}

/// The port of up to 255 QPs. It is only reserved until one of them has to listen.
pub(super) struct Group {
    reserved: Port,
    state: Mutex<lock_order::Qpn, GroupState>,
}

#[derive(Default)]
struct GroupState {
    listeners: HashMap<IpAddr, Listener>,
    destinations: HashMap<u32, Weak<dyn Destination>>,
}

impl Group {
    fn reserve() -> io::Result<Arc<Self>> {
        let options = PortOptions { only_v6: Some(false), is_shared: true, ..Default::default() };
        let reserved = Port::bind((Ipv6Addr::UNSPECIFIED, 0).into(), options)
            .or_else(|_| Port::bind((Ipv4Addr::UNSPECIFIED, 0).into(), options))?;
        let group = Self { reserved, state: Mutex::default() };
        port(group.qpn(0)).ok_or(io::Error::from_raw_os_error(libc::EADDRNOTAVAIL))?;
        Ok(Arc::new(group))
    }

    fn qpn(&self, index: u32) -> u32 {
        u32::from(self.reserved.address().port()) << INDEX_BITS | index
    }

    pub(super) fn add(&self, qpn: u32, destination: Weak<dyn Destination>) {
        self.state.lock().destinations.insert(qpn, destination);
    }

    /// Listens on this one address.
    pub(super) fn listen(
        self: &Arc<Self>,
        context: &Arc<Context>,
        mut local: SocketAddr,
        config: &Config,
    ) -> io::Result<()> {
        if let Entry::Vacant(entry) = self.state.lock().listeners.entry(local.ip()) {
            local.set_port(self.reserved.address().port());
            let (port, group) = (Port::bind(local, PortOptions::default())?, Arc::downgrade(self));
            let observer = move |incoming| _ = group.upgrade().map(|group| group.route(incoming));
            entry.insert(Listener::new(context.clone(), port, config, Arc::new(observer))?);
        }
        Ok(())
    }

    /// Hands a request to the QP that it names. Any other is rejected.
    fn route(&self, incoming: Incoming) {
        let destination = Hello::parse(incoming.private_data())
            .and_then(|hello| self.state.lock().destinations.get(&hello.to)?.upgrade());
        if let Some(destination) = destination {
            destination.requested(incoming);
        }
    }
}

/// The numbers that are in use.
#[derive(Default)]
pub(crate) struct QpnTable(Mutex<lock_order::Qpn, Table>);

#[derive(Default)]
pub(crate) struct Table {
    /// Whose they are. The child of a fork starts anew.
    owner: Option<Generation>,
    in_use: HashSet<u32>,
    issued: u32,
    /// The group that is being filled, and how many of its numbers are spent.
    filling: (Weak<Group>, u32),
}

/// A number, which is free again once this is dropped.
pub(crate) struct Qpn {
    pub(crate) number: u32,
    /// None if it holds no port.
    pub(super) group: Option<Arc<Group>>,
    table: Arc<QpnTable>,
}

impl QpnTable {
    /// Keeps every other thread out of the table.
    pub(crate) fn freeze(&self) -> MutexGuard<'_, Table> {
        self.0.lock()
    }

    /// A number that has not been used lately.
    pub(crate) fn issue(self: &Arc<Self>, manager: Manager) -> io::Result<Qpn> {
        let (mut table, owner) = (self.0.lock(), Some(Generation::current()));
        if table.owner != owner {
            *table = Table { owner, ..Table::default() };
        }
        let (number, group) = match manager {
            _ if table.in_use.len() >= MAX_QPS as usize => {
                log::warn(None, format_args!("a process can have {MAX_QPS} QPs; destroy some"));
                return Err(io::Error::from_raw_os_error(libc::ENOMEM));
            }
            Manager::Cm => (table.next_plain(), None),
            Manager::Program => table.next_with_port()?,
        };
        table.in_use.insert(number);
        Ok(Qpn { number, group, table: self.clone() })
    }
}

impl Table {
    fn next_plain(&mut self) -> u32 {
        loop {
            let candidate = FIRST + self.issued;
            self.issued = (self.issued + 1) % MAX_QPS;
            if !self.in_use.contains(&candidate) {
                return candidate;
            }
        }
    }

    fn next_with_port(&mut self) -> io::Result<(u32, Option<Arc<Group>>)> {
        let (filling, spent) = mem::take(&mut self.filling);
        let (group, index) = match filling.upgrade() {
            Some(group) => (group, spent),
            None => (Group::reserve()?, 0),
        };
        if index + 1 < DATAGRAM_INDEX {
            self.filling = (Arc::downgrade(&group), index + 1);
        }
        Ok((group.qpn(index), Some(group)))
    }
}

impl Drop for Qpn {
    fn drop(&mut self) {
        if let Some(group) = &self.group {
            group.state.lock().destinations.remove(&self.number);
        }
        self.table.0.lock().in_use.remove(&self.number);
    }
}
