//! The Request and Reply frames that start a connection (RFC 5044 §7.1.1, RFC 6581 §6).

use crate::{Enhanced, Error};

/// The most private data in a startup frame. Enhanced setup takes four of these bytes.
pub const MAX_PRIVATE_DATA: usize = 512;

const KEY_LEN: usize = 16;
pub(crate) const FLAGS_AT: usize = KEY_LEN;
pub(crate) const HEADER_LEN: usize = 20;
pub(crate) const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECTED: u8 = 0x20;
const ENHANCED: u8 = 0x10;

/// Which of the two startup frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The initiator's frame.
    Request,
    /// The responder's answer.
    Reply,
}

impl Kind {
    fn key(self) -> &'static [u8; KEY_LEN] {
        match self {
            Self::Request => b"MPA ID Req Frame",
            Self::Reply => b"MPA ID Rep Frame",
        }
    }

    /// Whether `input` agrees with the key, as far as it goes.
    pub(crate) fn may_begin(self, input: &[u8]) -> bool {
        self.key().starts_with(&input[..input.len().min(KEY_LEN)])
    }
}

/// A revision of MPA.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Revision {
    /// RFC 5044.
    One = 1,
    /// RFC 6581, which can negotiate read depths and a ready-to-receive message.
    Two = 2,
}

/// A Request or a Reply.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Startup {
    /// The revision that the sender speaks.
    pub revision: Revision,
    /// The sender wants markers in what it *receives*.
    pub markers: bool,
    /// The sender wants CRCs. Either side's wish turns them on in both directions.
    pub crc: bool,
    /// A Reply that refuses the connection.
    pub rejected: bool,
    /// Present only at revision 2, and optional there.
    pub enhanced: Option<Enhanced>,
    /// The application's own bytes.
    pub private_data: Vec<u8>,
}

/// What the front of the input holds.
#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// A whole frame.
    Frame {
        /// Its content.
        frame: Startup,
        /// The bytes that it took up.
        len: usize,
    },
    /// A valid beginning.
    Incomplete {
        /// Call again when the input is this long. It never reaches past the frame.
        needed: usize,
    },
}

impl Startup {
    /// The frame as it is sent.
    pub fn encode(&self, kind: Kind) -> Result<Vec<u8>, Error> {
        if self.enhanced.is_some() && self.revision == Revision::One {
            return Err(Error::Enhanced);
        }
        let enhanced_len = self.enhanced.map_or(0, |_| Enhanced::LEN);
        let (len, max) = (self.private_data.len(), MAX_PRIVATE_DATA - enhanced_len);
        if len > max {
            return Err(Error::PrivateDataTooLong { len, max });
        }
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        let flags = flag(self.markers, MARKERS)
            | flag(self.crc, CRC)
            | flag(self.rejected && kind == Kind::Reply, REJECTED)
            | flag(self.enhanced.is_some(), ENHANCED);

        let mut frame = kind.key().to_vec();
        frame.extend([flags, self.revision as u8]);
        frame.extend(((enhanced_len + len) as u16).to_be_bytes());
        frame.extend(self.enhanced.into_iter().flat_map(Enhanced::to_wire));
        frame.extend(&self.private_data);
        Ok(frame)
    }

    /// Reads the frame at the front of `input`. A wrong key fails at its first wrong byte.
    pub fn parse(kind: Kind, input: &[u8]) -> Result<Parsed, Error> {
        if !kind.may_begin(input) {
            return Err(Error::Key);
        }
        let Some(&[.., flags, revision, high, low]) = input.first_chunk::<HEADER_LEN>() else {
            return Ok(Parsed::Incomplete { needed: HEADER_LEN });
        };
        let revision = match revision {
            1 => Revision::One,
            2 => Revision::Two,
            other => return Err(Error::Revision(other)),
        };
        let data_len = usize::from(u16::from_be_bytes([high, low]));
        if data_len > MAX_PRIVATE_DATA {
            return Err(Error::PrivateDataTooLong { len: data_len, max: MAX_PRIVATE_DATA });
        }
        let len = HEADER_LEN + data_len;
        let Some(data) = input.get(HEADER_LEN..len) else {
            return Ok(Parsed::Incomplete { needed: len });
        };

        // At revision 1 the S bit is reserved, and reserved bits are not checked.
        let (enhanced, private_data) = if revision == Revision::Two && flags & ENHANCED != 0 {
            let (word, rest) = data.split_first_chunk().ok_or(Error::Enhanced)?;
            (Some(Enhanced::from_wire(*word)), rest)
        } else {
            (None, data)
        };
        let frame = Self {
            revision,
            markers: flags & MARKERS != 0,
            crc: flags & CRC != 0,
            rejected: kind == Kind::Reply && flags & REJECTED != 0,
            enhanced,
            private_data: private_data.to_vec(),
        };
        Ok(Parsed::Frame { frame, len })
    }
}
