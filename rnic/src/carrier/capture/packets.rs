//! Made-up IP and TCP headers around a connection's bytes, as pcap records.

use std::{
    mem,
    net::{IpAddr, SocketAddr},
    time::{Duration, SystemTime},
};

use iwarp_mpa::Kind;

const IPV4_HEADER: usize = 20;
const TCP_HEADER: usize = 20;
const MAX_PAYLOAD: usize = u16::MAX as usize - IPV4_HEADER - TCP_HEADER;
const TCP: u8 = 6;
const HOP_LIMIT: u8 = 64;
/// The largest window scale (RFC 7323 §2.2), so that no window ever looks full.
const SYN_OPTIONS: [u8; 4] = [1, 3, 3, 14];

/// Who sent something. It indexes what is kept for each direction.
#[derive(Debug, Clone, Copy)]
pub(super) enum Side {
    Initiator,
    Responder,
}

impl Side {
    pub(super) fn direction(self) -> Kind {
        match self {
            Self::Initiator => Kind::Request,
            Self::Responder => Kind::Reply,
        }
    }

    pub(super) fn other(self) -> Self {
        match self {
            Self::Initiator => Self::Responder,
            Self::Responder => Self::Initiator,
        }
    }
}

bitflags::bitflags! {
    /// RFC 9293 §3.1.
    #[derive(Debug, Clone, Copy)]
    pub(super) struct Flags: u8 {
        const FIN = 0x01;
        const SYN = 0x02;
        const RST = 0x04;
        const PSH = 0x08;
        const ACK = 0x10;
    }
}

#[derive(Debug)]
pub(super) struct Packets {
    ends: [SocketAddr; 2],
    next_sequence: [u32; 2],
    /// TCP's handshake waits for the first bytes, which show that it took place.
    is_open: bool,
    records: Vec<u8>,
}

impl Packets {
    pub(super) fn new(ends: [SocketAddr; 2]) -> Self {
        // Wireshark tells connections between the same ports apart by their first numbers.
        let first = now().as_micros() as u32;
        Self { ends, next_sequence: [first, !first], is_open: false, records: Vec::new() }
    }

    pub(super) fn data(&mut self, from: Side, bytes: &[u8]) {
        for payload in bytes.chunks(MAX_PAYLOAD) {
            if !mem::replace(&mut self.is_open, true) {
                self.push(Side::Initiator, Flags::SYN, &[]);
                self.push(Side::Responder, Flags::SYN | Flags::ACK, &[]);
                self.push(Side::Initiator, Flags::ACK, &[]);
            }
            self.push(from, Flags::PSH | Flags::ACK, payload);
        }
    }

    pub(super) fn end(&mut self, from: Side, how: Flags) {
        if self.is_open {
            self.push(from, how | Flags::ACK, &[]);
        }
    }

    /// The records made since the last call.
    pub(super) fn take(&mut self) -> Vec<u8> {
        mem::take(&mut self.records)
    }

    fn push(&mut self, from: Side, flags: Flags, payload: &[u8]) {
        let (from, to) = (from as usize, from.other() as usize);
        let (source, destination) = (self.ends[from], self.ends[to]);
        let options: &[u8] = if flags.contains(Flags::SYN) { &SYN_OPTIONS } else { &[] };
        let acknowledged = if flags.contains(Flags::ACK) { self.next_sequence[to] } else { 0 };
        let mut tcp = [
            &source.port().to_be_bytes()[..],
            &destination.port().to_be_bytes(),
            &self.next_sequence[from].to_be_bytes(),
            &acknowledged.to_be_bytes(),
            &[(((TCP_HEADER + options.len()) / 4) << 4) as u8, flags.bits()],
            &u16::MAX.to_be_bytes(),
            &[0; 4],
            options,
        ]
        .concat();
        let len = (tcp.len() + payload.len()) as u16;
        let addresses = [source, destination].map(|end| octets(end.ip())).concat();
        let sum = checksum(&[&addresses, &[0, TCP], &len.to_be_bytes(), &tcp, payload]);
        tcp[16..18].copy_from_slice(&sum);
        let ip = match source {
            SocketAddr::V4(_) => ipv4_header(&addresses, len),
            SocketAddr::V6(_) => ipv6_header(&addresses, len),
        };

        let (time, total) = (now(), (ip.len() + usize::from(len)) as u32);
        let record = [time.as_secs() as u32, time.subsec_micros(), total, total];
        for part in [record.map(u32::to_le_bytes).as_flattened(), &ip, &tcp, payload] {
            self.records.extend_from_slice(part);
        }
        let used = payload.len() as u32 + u32::from(flags.intersects(Flags::SYN | Flags::FIN));
        self.next_sequence[from] = self.next_sequence[from].wrapping_add(used);
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// RFC 791 §3.1, with Don't Fragment set.
fn ipv4_header(addresses: &[u8], payload_len: u16) -> Vec<u8> {
    let len = (IPV4_HEADER as u16 + payload_len).to_be_bytes();
    let start = [0x45, 0, len[0], len[1], 0, 0, 0x40, 0, HOP_LIMIT, TCP];
    [&start[..], &checksum(&[&start, addresses]), addresses].concat()
}

/// RFC 8200 §3.
fn ipv6_header(addresses: &[u8], payload_len: u16) -> Vec<u8> {
    [&[0x60, 0, 0, 0][..], &payload_len.to_be_bytes(), &[TCP, HOP_LIMIT], addresses].concat()
}

/// RFC 1071. Only the last part may have an odd length.
fn checksum(parts: &[&[u8]]) -> [u8; 2] {
    let word = |pair: &[u8]| u64::from(u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]));
    let mut sum: u64 = parts.iter().flat_map(|part| part.chunks(2)).map(word).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    (!(sum as u16)).to_be_bytes()
}
