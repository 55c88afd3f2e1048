use std::net::SocketAddr;

use crate::{Config, Device, Error, ProtectionDomain, Result};

/// The default [`Config`], changed by the variables that are set and not empty: `IWARP_CRC=off`,
/// `IWARP_LINGER=2s` and so on. `iwarp ping --help` lists them.
pub fn config_from_env() -> Result<Config> {
    iwarp_rnic::settings::from_env().map_err(|invalid| Error::Setting(invalid.to_string()))
}

/// How to make a [`Connection`](crate::blocking::Connection).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ConnectionOptions {
    /// What to ask for on the wire, and how long to wait.
    pub config: Config,
    /// Whose memory the connection may use, which also chooses the device. By default each client,
    /// and each listener, gets a domain of its own on [the default device](Device::for_address).
    pub domain: Option<ProtectionDomain>,
    /// The longest message, which is the lesser of the two sides'. Default 64 KiB, and at most
    /// 1 GiB. Longer ones than the default go in parts. Only with a peer of version 0.1.0, and for a
    /// client on a real device, does each place in the window take this much memory from the start.
    /// Reads and Writes may have any length.
    pub max_message: u32,
    /// How many messages the peer may send ahead of `recv`, up to 127. Default 16.
    pub window: u16,
    /// What the peer learns before any message, such as a version or a name: up to 240 bytes on any
    /// device, and 497 on the software one. Default none.
    pub private_data: Vec<u8>,
    /// The most bytes that the connection may hold. Its messages count as the most that they could
    /// take, about 3 × (`window` + 2) × `max_message`. Grants, Reads and Writes count by their lengths
    /// while they last, and fail with [`Error::Limit`] beyond this. Default none.
    pub max_memory: Option<usize>,
    /// How many of a listener's connections and undecided requests may exist at once. It rejects
    /// others. Default none.
    pub max_connections: Option<usize>,
}

impl Default for ConnectionOptions {
    fn default() -> Self {
        Self {
            config: Config::default(),
            domain: None,
            max_message: 64 << 10,
            window: 16,
            private_data: Vec::new(),
            max_memory: None,
            max_connections: None,
        }
    }
}

impl ConnectionOptions {
    /// The default, with [the configuration that the environment sets](config_from_env).
    pub fn from_env() -> Result<Self> {
        Ok(Self { config: config_from_env()?, ..Self::default() })
    }

    pub(super) fn domain_for(&self, address: SocketAddr) -> Result<ProtectionDomain> {
        self.domain.clone().map_or_else(|| Device::for_address(address)?.protection_domain(), Ok)
    }
}
