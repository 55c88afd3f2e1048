use std::net::SocketAddr;

use iwarp_rsocket::{MAX_RING, MIN_CREDITS};

use crate::{Config, Device, Error, Result, config_from_env};

const DEFAULT_BUFFER: usize = 1 << 20;

/// How to make a [`Stream`](crate::blocking::Stream).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StreamOptions {
    /// What to ask for on the wire, and how long to wait.
    pub config: Config,
    /// By default, [the one for the address](Device::for_address).
    pub device: Option<Device>,
    /// How many bytes the peer may write ahead of the reader, from 4 KiB to 512 MiB. Default 1 MiB.
    pub receive_buffer: usize,
    /// How many bytes may wait for the transport, in the same range. Default 1 MiB.
    pub send_buffer: usize,
    /// How many connections a listener completes ahead of `accept`. Default 128.
    pub backlog: usize,
}

impl Default for StreamOptions {
    fn default() -> Self {
        let (receive_buffer, send_buffer) = (DEFAULT_BUFFER, DEFAULT_BUFFER);
        Self { config: Config::default(), device: None, receive_buffer, send_buffer, backlog: 128 }
    }
}

impl StreamOptions {
    /// The default, with [the configuration that the environment sets](config_from_env).
    pub fn from_env() -> Result<Self> {
        Ok(Self { config: config_from_env()?, ..Self::default() })
    }

    pub(super) fn device_for(&self, address: SocketAddr) -> Result<Device> {
        self.device.clone().map_or_else(|| Device::for_address(address), Ok)
    }

    pub(super) fn sizes(&self) -> Result<Sizes> {
        let Self { receive_buffer, send_buffer, .. } = *self;
        let (least, most) = (*Sizes::BUFFERS.start(), *Sizes::BUFFERS.end());
        Error::check_limit(
            "the size of a stream's buffer",
            receive_buffer.max(send_buffer) as u64,
            most as u64,
        )?;
        match receive_buffer.min(send_buffer) < least {
            true => Err(Error::invalid("the buffers of a stream must have at least 4 KiB")),
            false => Ok(Sizes { receive_buffer, send_buffer, ..Sizes::default() }),
        }
    }
}

/// How much a stream holds.
#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    /// The bytes of its ring.
    pub receive_buffer: usize,
    /// Those that may wait for the transport.
    pub send_buffer: usize,
    /// Requests in its send queue.
    pub sends: u16,
    /// The credits that it gives.
    pub receives: u16,
    /// How many mappings the peer may offer.
    pub map_slots: u16,
}

impl Sizes {
    /// The range of the buffers.
    pub const BUFFERS: std::ops::RangeInclusive<usize> = 4 << 10..=MAX_RING as usize;
    /// That of the queues.
    #[cfg_attr(not(feature = "c-library"), expect(dead_code))]
    pub const DEPTHS: std::ops::RangeInclusive<u16> = MIN_CREDITS..=1 << 15;
}

impl Default for Sizes {
    fn default() -> Self {
        let (receive_buffer, send_buffer) = (DEFAULT_BUFFER, DEFAULT_BUFFER);
        Self { receive_buffer, send_buffer, sends: 384, receives: 384, map_slots: 16 }
    }
}
