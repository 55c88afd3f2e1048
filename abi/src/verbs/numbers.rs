//! The numbers of this process's queue pairs.
//!
//! One that the program may connect by itself is a TCP port and an 8-bit index. Those that rdma_cm
//! makes need no port, and take the numbers of the privileged ones.

use std::{
    collections::{HashMap, hash_map::Entry},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::{Arc, Weak},
};

use iwarp_rnic::{Config, Listener, Port, PortOptions, log, sync::Mutex};

use super::{Qp, direct};
use crate::{
    call::{Errno, Result},
    process::PerProcess,
};

const INDEX_BITS: u32 = 8;
/// 0 and 1 are InfiniBand's management queue pairs.
const FIRST: u32 = 2;
const FIRST_WITH_PORT: u32 = 1024 << INDEX_BITS;
pub(super) const MAX_QPS: u32 = FIRST_WITH_PORT - FIRST;

pub(super) fn holds_port(number: u32) -> bool {
    (FIRST_WITH_PORT..1 << 24).contains(&number)
}

pub(super) fn port(number: u32) -> u16 {
    (number >> INDEX_BITS) as u16
}

/// Who will connect a queue pair.
#[derive(Clone, Copy)]
pub(crate) enum Manager {
    Cm,
    Program,
}

/// The port of up to 256 queue pairs. It is only reserved until one of them has to listen.
pub(super) struct Group {
    reserved: Port,
    listeners: Mutex<HashMap<IpAddr, Listener>>,
}

impl Group {
    fn reserve() -> Result<Arc<Self>> {
        let mut options = PortOptions::default();
        (options.only_v6, options.is_shared) = (Some(false), true);
        let reserved = Port::bind((Ipv6Addr::UNSPECIFIED, 0).into(), options)
            .or_else(|_| Port::bind((Ipv4Addr::UNSPECIFIED, 0).into(), options))?;
        if !holds_port(u32::from(reserved.address().port()) << INDEX_BITS) {
            return Err(Errno(libc::EADDRNOTAVAIL));
        }
        Ok(Arc::new(Self { reserved, listeners: Mutex::default() }))
    }

    /// Listens on this one address.
    pub(super) fn listen(&self, address: IpAddr, config: &Config) -> Result<()> {
        if let Entry::Vacant(entry) = self.listeners.lock().entry(address) {
            let local = (address, self.reserved.address().port()).into();
            let port = Port::bind(local, PortOptions::default())?;
            entry.insert(Listener::new(port, config, direct::arrived)?);
        }
        Ok(())
    }
}

#[derive(Default)]
struct Table {
    pairs: HashMap<u32, Weak<Qp>>,
    issued: u32,
    /// The group that is being filled, and how many of its numbers are spent.
    filling: (Weak<Group>, u32),
}

static TABLE: PerProcess<Mutex<Table>> = PerProcess::new();

impl Table {
    fn next_plain(&mut self) -> u32 {
        loop {
            let candidate = FIRST + self.issued;
            self.issued = (self.issued + 1) % MAX_QPS;
            if !self.pairs.contains_key(&candidate) {
                return candidate;
            }
        }
    }

    fn next_with_port(&mut self) -> Result<(u32, Option<Arc<Group>>)> {
        let (group, index) = match (self.filling.0.upgrade(), self.filling.1) {
            (Some(group), index) => (group, index),
            (None, _) => (Group::reserve()?, 0),
        };
        let has_more = index + 1 < 1 << INDEX_BITS;
        self.filling = (if has_more { Arc::downgrade(&group) } else { Weak::new() }, index + 1);
        Ok((u32::from(group.reserved.address().port()) << INDEX_BITS | index, Some(group)))
    }
}

/// Gives `create` a number that has not been used lately, and records the result under it.
pub(super) fn issue(
    manager: Manager,
    create: impl FnOnce(u32) -> Result<Arc<Qp>>,
) -> Result<Arc<Qp>> {
    // Declared first, since a listener must not be dropped under the lock that its observer takes.
    let (number, group);
    let mut table = TABLE.get().lock();
    (number, group) = match manager {
        _ if table.pairs.len() >= MAX_QPS as usize => {
            log::warn(None, format_args!("a process can have {MAX_QPS} QPs; destroy some"));
            return Err(Errno(libc::ENOMEM));
        }
        Manager::Cm => (table.next_plain(), None),
        Manager::Program => table.next_with_port()?,
    };
    let qp = create(number)?;
    qp.rendezvous().group = group;
    table.pairs.insert(number, Arc::downgrade(&qp));
    Ok(qp)
}

pub(super) fn find(number: u32) -> Option<Arc<Qp>> {
    TABLE.get().lock().pairs.get(&number)?.upgrade()
}

pub(super) fn release(number: u32) {
    TABLE.get().lock().pairs.remove(&number);
}
