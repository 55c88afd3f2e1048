//! `iwarp devices`.

use std::fmt;

use anyhow::Result;
use iwarp::Device;
use serde::Serialize;

use crate::output;

const EXAMPLES: &str = "\
Examples:
  iwarp devices         List the devices
  iwarp devices --json  The same, for a script";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    devices: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    kind: &'static str,
    features: Vec<&'static str>,
    max_message: u32,
    max_queue_depth: u32,
    max_sges: u32,
    max_inline: u32,
    max_read_depth: u16,
}

impl Entry {
    fn new(device: &Device) -> Self {
        let can = device.capabilities();
        let features = [
            (can.immediates, "immediates"),
            (can.atomics, "atomics"),
            (can.windows, "windows"),
            (can.shared_receives, "shared-receives"),
        ];
        Self {
            name: device.name().into(),
            kind: if device.is_software() { "software" } else { "rdma-core" },
            features: features.iter().filter(|(has, _)| *has).map(|(_, name)| *name).collect(),
            max_message: can.max_message,
            max_queue_depth: can.max_queue_depth,
            max_sges: can.max_sges,
            max_inline: can.max_inline,
            max_read_depth: can.max_read_depth,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:12} {:10} FEATURES", "DEVICE", "KIND")?;
        self.devices.iter().try_for_each(|Entry { name, kind, features, .. }| {
            writeln!(f, "{name:12} {kind:10} {}", features.join(", "))
        })
    }
}

pub fn run(options: &Options) -> Result<()> {
    let devices = Device::list().iter().map(Entry::new).collect();
    output::report(&Report { devices }, options.json)
}
