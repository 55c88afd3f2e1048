//! The options that several commands share.

use std::{
    error, fmt,
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
};

use anyhow::{Context, Result};
use clap::{Arg, ArgMatches, Args, FromArgMatches};
use iwarp::{Config, Device};
use iwarp_rnic::{
    personality::{self, Personality},
    settings::{self, SETTINGS, Setting},
    units,
};

/// A mistake on the command line or in the environment.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl error::Error for Usage {}

/// Options that are listed in a table, and have a variable each.
pub trait Table: Default + fmt::Debug + 'static {
    const ROWS: &[Setting<Self>];
    const HEADING: &str;
}

impl Table for Config {
    const ROWS: &[Setting] = SETTINGS;
    const HEADING: &str = "Connection options";
}

impl Table for Personality {
    const ROWS: &[Setting<Self>] = personality::OPTIONS;
    const HEADING: &str = "Device options";
}

/// Those that the command line names, which override their variables.
#[derive(Debug, Default)]
pub struct Given<T: Table>(Vec<(&'static Setting<T>, String)>);

pub type Wire = Given<Config>;

impl<T: Table> Given<T> {
    pub fn config(&self) -> Result<T, Usage> {
        self.applied_to(T::default())
    }

    fn applied_to(&self, mut config: T) -> Result<T, Usage> {
        let usage = |invalid: settings::InvalidSetting| Usage(invalid.to_string());
        for setting in T::ROWS {
            match self.0.iter().find(|(named, _)| named.name == setting.name) {
                Some((_, value)) => setting.apply(&mut config, value),
                None => setting.apply_variable(&mut config),
            }
            .map_err(usage)?;
        }
        Ok(config)
    }

    /// The same settings as environment variables.
    pub fn variables(&self) -> impl Iterator<Item = (String, &str)> {
        self.0.iter().map(|(setting, value)| (setting.variable(), value.as_str()))
    }
}

impl Wire {
    /// For a command whose job is the wire, and which so stays on TCP unless it is told otherwise.
    pub fn config_over_tcp(&self) -> Result<Config, Usage> {
        let mut config = Config::default();
        config.shared_memory = false;
        self.applied_to(config)
    }
}

impl<T: Table> Args for Given<T> {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(T::ROWS.iter().map(|setting| {
            let argument = Arg::new(setting.name);
            let argument = match setting.is_flag() {
                true => argument.num_args(0..=1).require_equals(true).default_missing_value("on"),
                false => argument,
            };
            argument
                .long(setting.name)
                .value_name(setting.placeholder)
                .overrides_with(setting.name)
                .help(format!("{} [env: {}]", setting.help, setting.variable()))
                .help_heading(T::HEADING)
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl<T: Table> FromArgMatches for Given<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |setting: &'static Setting<T>| {
            Some((setting, matches.get_one::<String>(setting.name)?.clone()))
        };
        Ok(Self(T::ROWS.iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// A host and port that has not been looked up.
#[derive(Debug, Clone)]
pub struct Endpoint(String);

impl Endpoint {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let is_host =
            |host: &str| !host.is_empty() && (host.starts_with('[') || !host.contains(':'));
        match text.trim().rsplit_once(':') {
            Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => {
                Ok(Self(text.trim().into()))
            }
            _ => Err("expected HOST:PORT, such as 127.0.0.1:7174 or [::1]:7174"),
        }
    }

    /// Calls `attempt` with each of the host's addresses until one works.
    pub fn try_each<T>(&self, mut attempt: impl FnMut(SocketAddr) -> Result<T>) -> Result<T> {
        let found = self.0.to_socket_addrs().with_context(|| format!("cannot find {}", self.0))?;
        let mut first_error = None;
        for address in found {
            match attempt(address) {
                Ok(done) => return Ok(done),
                Err(error) => first_error.get_or_insert(error),
            };
        }
        Err(first_error.unwrap_or_else(|| anyhow::anyhow!("{} has no address", self.0)))
    }
}

/// Which end to be, and on which device.
#[derive(Debug, Args)]
pub struct Ends {
    /// The server to connect to [default: run both ends over loopback]
    #[arg(value_name = "ADDR:PORT", value_parser = Endpoint::parse)]
    pub server: Option<Endpoint>,
    /// Be the server, on this address alone; 0.0.0.0 or [::] means all
    #[arg(long, value_name = "ADDR:PORT", value_parser = Endpoint::parse)]
    #[arg(conflicts_with = "server", verbatim_doc_comment)]
    #[allow(rustdoc::broken_intra_doc_links)]
    pub listen: Option<Endpoint>,
    /// As the server, exit after this many clients [default: serve until killed]
    #[arg(long, value_name = "N", requires = "listen")]
    pub connections: Option<usize>,
    /// The device to use [default: a real iWARP device that serves the address, else iwarp0]
    #[arg(long, value_name = "NAME", env = "IWARP_DEVICE")]
    device: Option<String>,
}

impl Ends {
    /// Where to run both ends: on loopback, unless a real device serves only other addresses.
    pub fn own_address(&self) -> Result<SocketAddr> {
        let loopback = (Ipv4Addr::LOCALHOST, 0).into();
        let device = self.device(loopback)?;
        if device.is_software() {
            return Ok(loopback);
        }
        let mut addresses = if_addrs::get_if_addrs()?.into_iter().map(|it| (it.ip(), 0).into());
        let served = addresses.find(|address| device.serves(*address));
        served.with_context(|| format!("{} serves none of this host's addresses", device.name()))
    }

    /// The device by which to listen on, or to reach, `address`.
    pub fn device(&self, address: SocketAddr) -> Result<Device> {
        // As with every other variable, an empty one counts as unset.
        let named = self.device.as_deref().filter(|name| !name.is_empty());
        Ok(named.map_or_else(|| Device::for_address(address), Device::open)?)
    }
}

/// Reads the size of a message.
pub fn message_size(text: &str) -> Result<u32, &'static str> {
    let size = units::parse_size(text.trim()).filter(|size| (1..=1 << 30).contains(size));
    size.map(|size| size as u32).ok_or("expected a size from 1 to 1GiB, such as 64 or 64K")
}
