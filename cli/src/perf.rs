//! `iwarp perf`: latency and bandwidth, in rounds that alternate with bare TCP.
//!
//! Each trial has a TCP connection of its own, on which the client says what to measure. Bare TCP
//! is measured on that connection, and RDMA on one to the next port.

mod bare;
mod rdma;
mod report;
mod server;
mod trial;

use std::{net::SocketAddr, thread, time::Duration};

use anyhow::{Context, Result};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use iwarp::{Config, Device};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::{
    report::{Report, Row},
    server::Server,
    trial::{Measure, Operation, Sample, Trial},
};
use crate::{
    fault::Faults,
    options::{self, Ends, Wire},
    output,
};

const EXAMPLES: &str = "\
Examples:
  iwarp perf                                      Both ends over loopback
  iwarp perf --listen 192.0.2.1:7175              Serve, on ports 7175 and 7176
  iwarp perf 192.0.2.1:7175 --op write --size 1M --measure bandwidth --crc off";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    #[command(flatten)]
    ends: Ends,
    /// The sizes of the messages
    #[arg(
        long,
        short,
        value_name = "BYTES",
        value_delimiter = ',',
        default_value = "64,4K,64K,1M"
    )]
    #[arg(value_parser = options::message_size)]
    size: Vec<u32>,
    /// The operations [default: all]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    op: Vec<Operation>,
    /// What to measure [default: both]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    measure: Vec<Measure>,
    /// How often to repeat each trial
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long each trial lasts
    #[arg(long, default_value = "100ms", value_parser = trial_time)]
    time: Duration,
    /// Report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    faults: Faults,
    #[command(flatten)]
    wire: Wire,
}

fn trial_time(text: &str) -> Result<Duration, &'static str> {
    let is_sensible = |time: &Duration| !time.is_zero() && *time <= Duration::from_mins(1);
    let time = iwarp_rnic::units::parse_time(text).filter(is_sensible);
    time.ok_or("expected a time of up to a minute, such as 100ms or 2s")
}

pub fn run(options: &Options) -> Result<()> {
    let (ends, config) = (&options.ends, options.wire.config_over_tcp()?);
    options.faults.inject()?;
    let listen = |address| Server::bind(&ends.device(address)?, address, &config);
    if let Some(endpoint) = &ends.listen {
        let server = endpoint.try_each(listen)?;
        output::note(format_args!("listening on {}", server.address()?));
        return server.serve(ends.connections);
    }
    let (address, _session) = match &ends.server {
        Some(endpoint) => endpoint.try_each(|address| Ok((address, trial::join(address)?)))?,
        None => {
            let server = listen(ends.own_address()?)?;
            let address = server.address()?;
            let serve = move || {
                pin_to(1);
                server.serve(None)
            };
            thread::Builder::new().spawn(serve).context("cannot start the server")?;
            let session = trial::join(address)?;
            pin_to(0);
            (address, session)
        }
    };
    let client = Client { server: address, device: ends.device(address)?, config, options };
    output::report(&client.measure_all()?, options.json)
}

/// Keeps this thread on the `rank`th of its CPUs, if it has that many.
fn pin_to(rank: usize) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    if let Some(cpu) = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).nth(rank) {
        let mut only = CpuSet::new();
        only.set(cpu);
        let _ = sched_setaffinity(None, &only);
    }
}

fn chosen<T: ValueEnum>(named: &[T]) -> &[T] {
    if named.is_empty() { T::value_variants() } else { named }
}

struct Client<'a> {
    server: SocketAddr,
    device: Device,
    config: Config,
    options: &'a Options,
}

impl Client<'_> {
    fn measure_all(&self) -> Result<Report> {
        let Options { size: sizes, op, measure, rounds, .. } = self.options;
        let (operations, measures) = (chosen(op), chosen(measure));
        let steps = measures.len() as u64 * sizes.len() as u64 * u64::from(*rounds);
        let style = ProgressStyle::with_template("{msg:24} {wide_bar} {eta}")?;
        let progress = ProgressBar::new(steps).with_style(style);
        let mut results = Vec::new();
        for (&measure, &size) in measures.iter().flat_map(|it| std::iter::repeat(it).zip(sizes)) {
            progress.set_message(format!("{measure} at {}", output::size(size.into())));
            let (mut bare, mut ours) = (Vec::new(), vec![Vec::new(); operations.len()]);
            for _ in 0..*rounds {
                bare.push(self.run(Trial { operation: None, measure, size })?);
                for (samples, &operation) in ours.iter_mut().zip(operations) {
                    samples.push(self.run(Trial { operation: Some(operation), measure, size })?);
                }
                progress.inc(1);
            }
            let rows = operations.iter().zip(&ours);
            results.extend(rows.map(|(op, ours)| Row::new(measure, *op, size, ours, &bare)));
        }
        progress.finish_and_clear();
        Ok(Report { peer: self.server, device: self.device.name().into(), results })
    }

    fn run(&self, trial: Trial) -> Result<Sample> {
        let (stream, rdma_port) = trial.request(self.server)?;
        let time = self.options.time;
        let sample = match trial.operation {
            None => bare::measure(&stream, trial, time),
            Some(operation) => {
                let mut server = self.server;
                server.set_port(rdma_port);
                rdma::Side::connect(&self.device, server, &self.config, trial.size)
                    .and_then(|side| side.measure(operation, trial.measure, time))
            }
        };
        sample.with_context(|| format!("cannot measure {trial}"))
    }
}
