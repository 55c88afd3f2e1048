//! The messages between a client and the server. Each begins with a letter that names its kind.

use std::io;

use iwarp::{ConnectionOptions, RemoteRegion};

/// A client states it as its private data.
pub const VERSION: &[u8] = b"cache 1";
pub const MAX_VALUE: usize = 1 << 20;
pub const MAX_MESSAGE: usize = 2 + u8::MAX as usize + MAX_VALUE;

/// What both sides ask for.
pub fn options() -> iwarp::Result<ConnectionOptions> {
    let mut options = ConnectionOptions::from_env()?;
    (options.max_message, options.private_data) = (MAX_MESSAGE as u32, VERSION.to_vec());
    Ok(options)
}

/// The server answers each, in order.
#[derive(Debug)]
pub enum Request<'a> {
    Find { key: &'a [u8] },
    Put { key: &'a [u8], value: &'a [u8] },
}

#[derive(Debug)]
pub enum Reply<'a> {
    Stored,
    Missing,
    /// Where the client may read the value, as often as it likes, until the next `Recall`.
    Location(RemoteRegion),
    /// The value itself, if the server cannot grant it.
    Value(&'a [u8]),
    /// No answer, but a notice: every location so far is about to be revoked.
    Recall,
}

pub fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

impl<'a> Request<'a> {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let (kind, key, value) = match *self {
            Self::Find { key } => (b'F', key, &[][..]),
            Self::Put { key, value } => (b'P', key, value),
        };
        match u8::try_from(key.len()) {
            Ok(len) if value.len() <= MAX_VALUE => Ok([&[kind, len], key, value].concat()),
            _ => Err(invalid("a key has at most 255 bytes, and a value 1 MiB")),
        }
    }

    pub fn parse(message: &'a [u8]) -> io::Result<Self> {
        let parts = message.split_first_chunk().and_then(|(&[kind, len], rest)| {
            rest.split_at_checked(len.into()).map(|(key, value)| (kind, key, value))
        });
        match parts {
            Some((b'F', key, [])) => Ok(Self::Find { key }),
            Some((b'P', key, value)) if value.len() <= MAX_VALUE => Ok(Self::Put { key, value }),
            _ => Err(invalid("the request is malformed")),
        }
    }
}

impl<'a> Reply<'a> {
    pub fn encode(&self) -> Vec<u8> {
        match *self {
            Self::Stored => vec![b'S'],
            Self::Missing => vec![b'M'],
            Self::Location(location) => [&b"L"[..], &location.to_bytes()].concat(),
            Self::Value(value) => [b"V", value].concat(),
            Self::Recall => vec![b'R'],
        }
    }

    pub fn parse(message: &'a [u8]) -> io::Result<Self> {
        match message {
            [b'S'] => Ok(Self::Stored),
            [b'M'] => Ok(Self::Missing),
            [b'L', location @ ..] => Ok(Self::Location(RemoteRegion::from_bytes(location)?)),
            [b'V', value @ ..] => Ok(Self::Value(value)),
            [b'R'] => Ok(Self::Recall),
            _ => Err(invalid("the reply is malformed")),
        }
    }
}
