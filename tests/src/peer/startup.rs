//! MPA's Request and Reply (RFC 5044 §7.1.1, RFC 6581 §6 and §9).

use iwarp::Rtr;

/// A startup frame. Nothing makes its fields agree.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Startup {
    /// Tells a Request from a Reply.
    pub key: [u8; 16],
    /// The bits M, C, R and S.
    pub flags: u8,
    /// The MPA revision.
    pub revision: u8,
    /// The private data, with the enhanced header if there is one.
    pub private_data: Vec<u8>,
}

impl Startup {
    /// The flag that asks for CRCs.
    pub const CRC: u8 = 0x40;
    /// The flag that announces the enhanced header.
    pub const ENHANCED: u8 = 0x10;
    const READ_DEPTH: u8 = 8;

    /// A Request of revision 1 that asks for CRCs.
    pub fn basic() -> Self {
        Self { key: *b"MPA ID Req Frame", flags: Self::CRC, revision: 1, private_data: Vec::new() }
    }

    /// A Request of revision 2: peer-to-peer with this ready-to-receive message, or client-server.
    pub fn enhanced(rtr: Option<Rtr>) -> Self {
        let (ird_flags, ord_flags) = match rtr {
            None => (0, 0),
            Some(Rtr::Send) => (0xc0, 0),
            Some(Rtr::Write) => (0x80, 0x80),
            Some(Rtr::Read) => (0x80, 0x40),
        };
        Self {
            flags: Self::CRC | Self::ENHANCED,
            revision: 2,
            private_data: vec![ird_flags, Self::READ_DEPTH, ord_flags, Self::READ_DEPTH],
            ..Self::basic()
        }
    }

    /// The same, without asking for CRCs.
    pub fn without_crc(self) -> Self {
        Self { flags: self.flags & !Self::CRC, ..self }
    }

    /// The same, as a Reply.
    pub fn into_reply(self) -> Self {
        Self { key: *b"MPA ID Rep Frame", ..self }
    }

    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let len = u16::try_from(self.private_data.len()).unwrap().to_be_bytes();
        [&self.key[..], &[self.flags, self.revision], &len, &self.private_data].concat()
    }
}
