//! The private data with which one QP asks for another.

use iwarp_cm::ACKNOWLEDGE;

const MAGIC: [u8; 4] = *b"iwq1";
/// In place of a PSN that the program has not given yet.
const UNKNOWN: u32 = u32::MAX;

/// A packet sequence number. Here it only tells a QP's incarnations apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Psn(u32);

impl Psn {
    pub(super) fn new(number: u32) -> Self {
        Self(number & 0xFF_FFFF)
    }
}

/// The dialing side's view. Each field takes 32 bits in network byte order, after the magic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Hello {
    pub(super) from: u32,
    pub(super) to: u32,
    pub(super) send_psn: Option<Psn>,
    pub(super) receive_psn: Psn,
    /// The first release does not.
    pub(super) offers_acknowledgements: bool,
}

impl Hello {
    pub(super) fn encode(self) -> Vec<u8> {
        let fields =
            [self.from, self.to, self.send_psn.map_or(UNKNOWN, |it| it.0), self.receive_psn.0];
        let offer: &[u8] = if self.offers_acknowledgements { &ACKNOWLEDGE } else { &[] };
        [&MAGIC, fields.map(u32::to_be_bytes).as_flattened(), offer].concat()
    }

    /// Bytes behind the known fields are left for later versions.
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let &[MAGIC, from, to, send_psn, receive_psn, ref rest @ ..] = bytes.as_chunks().0 else {
            return None;
        };
        let [from, to, send_psn, receive_psn] =
            [from, to, send_psn, receive_psn].map(u32::from_be_bytes);
        let send_psn = (send_psn != UNKNOWN).then(|| Psn::new(send_psn));
        let offers_acknowledgements = rest.first() == Some(&ACKNOWLEDGE);
        Some(Self {
            from,
            to,
            send_psn,
            receive_psn: Psn::new(receive_psn),
            offers_acknowledgements,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_fixed() {
        let hello = Hello {
            from: 0x9C4001,
            to: 0x9C4102,
            send_psn: None,
            receive_psn: Psn::new(7),
            offers_acknowledgements: true,
        };
        let bytes = b"iwq1\0\x9C\x40\x01\0\x9C\x41\x02\xFF\xFF\xFF\xFF\0\0\0\x07ack1";
        assert_eq!((&hello.encode()[..], Hello::parse(bytes)), (&bytes[..], Some(hello)));
        let released = Hello { offers_acknowledgements: false, ..hello };
        assert_eq!(Hello::parse(&bytes[..20]), Some(released));
        assert_eq!([Hello::parse(&bytes[..19]), Hello::parse(&[0; 20])], [None; 2]);
    }
}
