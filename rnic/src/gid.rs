//! GIDs, and the IP addresses that they stand for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use if_addrs::Interface;

use crate::error::Error;

/// The link-local prefix under which ISATAP embeds an IPv4 address (RFC 5214 §6.1). RoCE makes its
/// first GIDs from the MAC address, by which no TCP peer could be found.
const ISATAP: [u8; 12] = [0xFE, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0x5E, 0xFE];
/// An index into the table has eight bits.
const MAX_ENTRIES: usize = 256;

/// A port's address in verbs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Gid(pub [u8; 16]);

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self(address.to_ipv6_mapped().octets()),
            IpAddr::V6(address) => Self(address.octets()),
        }
    }
}

impl Gid {
    /// The address that it stands for.
    pub fn address(self) -> IpAddr {
        match self.0.strip_prefix(&ISATAP) {
            Some(&[a, b, c, d]) => Ipv4Addr::new(a, b, c, d).into(),
            _ => Ipv6Addr::from(self.0).to_canonical(),
        }
    }

    /// One for the same address, in link-local form if there is one.
    fn link_local(address: IpAddr) -> Self {
        let mut gid = Self::from(address);
        if address.is_ipv4() {
            gid.0[..ISATAP.len()].copy_from_slice(&ISATAP);
        }
        gid
    }
}

/// What a GID is reported to be for. All work alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum GidType {
    /// The one GID of an iWARP device.
    Iwarp,
    /// For RoCE over Ethernet.
    RoceV1,
    /// For RoCE over UDP.
    RoceV2,
}

/// An entry of the table.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct GidEntry {
    /// The GID.
    pub gid: Gid,
    /// Its type.
    pub kind: GidType,
    /// The index of the interface that has its address, or 0.
    pub interface: u32,
    /// That interface's name.
    pub interface_name: String,
}

/// Two addresses of one family, with the scope that link-local ones need, and port 0.
#[derive(Debug, Clone, Copy)]
pub struct Route {
    pub(crate) source: SocketAddr,
    pub(crate) destination: SocketAddr,
}

impl Route {
    /// For a program that names no GID.
    pub fn loopback() -> Self {
        let address = (Ipv4Addr::LOCALHOST, 0).into();
        Self { source: address, destination: address }
    }
}

/// The port's GIDs. It does not follow the host's addresses: programs tell their peers once.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct GidTable {
    entries: Vec<GidEntry>,
    /// The address to which the user has confined the device.
    pub(crate) only: Option<IpAddr>,
}

impl GidTable {
    /// The table for the host's addresses at this moment, or for `only` one.
    pub fn read(only: Option<IpAddr>, mimics_roce: bool) -> Self {
        Self::new(if_addrs::get_if_addrs().unwrap_or_default(), only, mimics_roce)
    }

    fn new(mut interfaces: Vec<Interface>, only: Option<IpAddr>, mimics_roce: bool) -> Self {
        interfaces.retain(|it| it.is_oper_up() || !it.is_link_local() || only == Some(it.ip()));
        // First comes the address by which other hosts most likely reach this one.
        interfaces.sort_by_key(|it| {
            (it.is_loopback(), it.is_link_local(), !it.is_oper_up(), it.ip().is_ipv6())
        });
        let first = only.or(interfaces.first().map(Interface::ip));
        let first = first.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let entry = |gid: Gid, kind| {
            let found = interfaces.iter().find(|it| it.ip() == gid.address());
            let interface = found.and_then(|it| it.index).unwrap_or(0);
            let interface_name = found.map_or("lo".into(), |it| it.name.clone());
            GidEntry { gid, kind, interface, interface_name }
        };
        if !mimics_roce {
            return Self { entries: vec![entry(first.into(), GidType::Iwarp)], only };
        }
        let others = interfaces.iter().skip(1).filter(|it| {
            only.is_none() && !it.is_loopback() && !it.is_link_local() && it.is_oper_up()
        });
        let gids = [Gid::link_local(first), first.into()].into_iter();
        let gids = gids.chain(others.map(|it| it.ip().into()));
        let both = gids.flat_map(|gid| [GidType::RoceV1, GidType::RoceV2].map(|it| entry(gid, it)));
        Self { entries: both.take(MAX_ENTRIES).collect(), only }
    }

    /// Its entries, of which there is at least one.
    pub fn entries(&self) -> &[GidEntry] {
        &self.entries
    }

    /// The index of the last entry for `address`, or else for the first address.
    pub fn index_for(&self, address: IpAddr) -> u8 {
        let find = |address| self.entries.iter().rposition(|it| it.gid.address() == address);
        find(address.to_canonical()).or(find(self.entries[0].gid.address())).unwrap_or(0) as u8
    }

    /// The GID at which a peer that has reached `local` can reach a UD QP.
    pub fn reachable(&self, local: IpAddr) -> Gid {
        self.only.unwrap_or(local).into()
    }

    pub(crate) fn entry(&self, index: u8) -> Result<&GidEntry, Error> {
        let missing = "the port has no GID with that index; --mimic roce gives it RoCE's";
        self.entries.get(usize::from(index)).ok_or(Error::Invalid(missing))
    }

    /// The way from the GID at `index` to a peer's.
    pub fn route(&self, index: u8, peer: Gid) -> Result<Route, Error> {
        let entry = self.entry(index)?;
        let [source, destination] = [entry.gid, peer].map(|gid| match gid.address() {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                SocketAddrV6::new(ip, 0, 0, entry.interface).into()
            }
            ip => SocketAddr::new(ip, 0),
        });
        if source.is_ipv4() != destination.is_ipv4() {
            return Err(Error::Invalid("one GID is IPv4 and the other IPv6; set --gid-address"));
        }
        Ok(Route { source, destination })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_four_of_roce_all_lead_to_one_address() {
        let address = Ipv4Addr::new(198, 18, 0, 1).into();
        let table = GidTable::new(Vec::new(), Some(address), true);
        let shown: Vec<_> = (table.entries().iter())
            .map(|it| format!("{} {:?}", Ipv6Addr::from(it.gid.0), it.kind))
            .collect();
        let (link_local, mapped) = ("fe80::5efe:c612:1", "::ffff:198.18.0.1");
        let both = |gid| [format!("{gid} RoceV1"), format!("{gid} RoceV2")];
        assert_eq!(shown, [both(link_local), both(mapped)].concat());
        assert!(table.entries().iter().all(|it| it.gid.address() == address));
        assert_eq!([address, Ipv4Addr::LOCALHOST.into()].map(|it| table.index_for(it)), [3, 3]);
        assert!(table.route(4, address.into()).is_err());
        assert!(table.route(0, IpAddr::from(Ipv6Addr::LOCALHOST).into()).is_err());
    }
}
