//! The header in front of each datagram. `docs/extensions.md` gives the format.

use crate::{gid::Gid, limits};

const MAGIC: [u8; 4] = *b"iwd1";
const IP_VERSION: u32 = 6 << 28;
/// The next header of a GRH, and the lengths of InfiniBand's headers and CRC behind it.
const BTH: u8 = 0x1B;
const TRANSPORT_LEN: usize = 12 + 8 + 4;

pub(super) const HEADER_LEN: usize = 64;
/// Each receive begins with the datagram's GRH.
pub(super) const GRH_LEN: usize = 40;

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub(super) struct Flags: u8 {
        const IMMEDIATE = 1;
        const SOLICITED = 2;
        /// The sender wants to hear when this has left the receiver's socket.
        const WANTS_ECHO = 4;
        /// It is that answer: the same header, without a payload.
        const ECHO = 8;
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) flags: Flags,
    pub(super) hop_limit: u8,
    pub(super) len: u16,
    pub(super) dest_qpn: u32,
    pub(super) source_qpn: u32,
    pub(super) qkey: u32,
    pub(super) immediate: u32,
    /// The traffic class and the flow label, as IPv6 has them.
    pub(super) flow: u32,
    /// Counts the sender's datagrams to this QP.
    pub(super) sequence: u32,
    pub(super) sgid: Gid,
    pub(super) dgid: Gid,
}

impl Header {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.extend(MAGIC);
        out.extend([self.flags.bits(), self.hop_limit]);
        out.extend(self.len.to_be_bytes());
        let words =
            [self.dest_qpn, self.source_qpn, self.qkey, self.immediate, self.flow, self.sequence];
        out.extend(words.map(u32::to_be_bytes).as_flattened());
        out.extend([self.sgid.0, self.dgid.0].as_flattened());
    }

    /// Returns it with its payload, unless the datagram is not ours, cut short or too long.
    pub(super) fn parse(datagram: &[u8]) -> Option<(Self, &[u8])> {
        let (front, payload) = datagram.split_at_checked(HEADER_LEN)?;
        let (words, gids) = front.split_at(HEADER_LEN / 2);
        let (&[MAGIC, [flags, hop_limit, high, low], ref words @ ..], &[sgid, dgid]) =
            (words.as_chunks().0, gids.as_chunks().0)
        else {
            return None;
        };
        let [dest_qpn, source_qpn, qkey, immediate, flow, sequence] =
            <[_; 6]>::try_from(words).ok()?.map(u32::from_be_bytes);
        let (flags, len) = (Flags::from_bits(flags)?, u16::from_be_bytes([high, low]));
        let (sgid, dgid) = (Gid(sgid), Gid(dgid));
        let header = Self {
            flags,
            hop_limit,
            len,
            dest_qpn,
            source_qpn,
            qkey,
            immediate,
            flow,
            sequence,
            sgid,
            dgid,
        };
        (payload.len() == len.into() && u32::from(len) <= limits::MTU).then_some((header, payload))
    }

    /// The global route header that InfiniBand would have put in front of it (IBA §5.2.2).
    pub(super) fn grh(&self) -> [u8; GRH_LEN] {
        let immediate = if self.flags.contains(Flags::IMMEDIATE) { 4 } else { 0 };
        let len = TRANSPORT_LEN + immediate + usize::from(self.len).next_multiple_of(4);
        let mut grh = [0; GRH_LEN];
        grh[..4].copy_from_slice(&(IP_VERSION | self.flow & 0x0FFF_FFFF).to_be_bytes());
        grh[4..6].copy_from_slice(&(len as u16).to_be_bytes());
        grh[6..8].copy_from_slice(&[BTH, self.hop_limit]);
        grh[8..].copy_from_slice([self.sgid.0, self.dgid.0].as_flattened());
        grh
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: Header = Header {
        flags: Flags::IMMEDIATE,
        hop_limit: 2,
        len: 3,
        dest_qpn: 4,
        source_qpn: 5,
        qkey: 6,
        immediate: 7,
        flow: 8,
        sequence: 9,
        sgid: Gid([10; 16]),
        dgid: Gid([11; 16]),
    };

    fn datagram(header: Header) -> Vec<u8> {
        let mut bytes = Vec::new();
        header.encode(&mut bytes);
        bytes.resize(HEADER_LEN + usize::from(header.len), 12);
        bytes
    }

    #[test]
    fn the_format_is_fixed() {
        let words = [4, 5, 6, 7, 8, 9].map(|it| [0, 0, 0, it]);
        let bytes =
            [b"iwd1\x01\x02\0\x03", words.as_flattened(), &[10; 16], &[11; 16], &[12; 3]].concat();
        assert_eq!(datagram(HEADER), bytes);
        assert_eq!(Header::parse(&bytes), Some((HEADER, &[12; 3][..])));
        assert_eq!(HEADER.grh()[..9], [0x60, 0, 0, 8, 0, 32, 0x1B, 2, 10]);
    }

    #[test]
    fn only_a_whole_datagram_within_the_mtu_is_taken() {
        let whole = datagram(HEADER);
        assert!((0..whole.len()).all(|len| Header::parse(&whole[..len]).is_none()));
        assert!(Header::parse(&[&whole[..], &[0]].concat()).is_none());
        let parses = |len| Header::parse(&datagram(Header { len, ..HEADER })).is_some();
        assert_eq!([4096, 4097].map(parses), [true, false]);
    }
}
