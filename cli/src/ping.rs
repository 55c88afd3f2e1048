//! `iwarp ping`, which speaks the protocol of rdma-core's `rping`.
//!
//! In each round the client advertises a source, which the server Reads, and then a sink, to which
//! the server Writes the same bytes. The server ends each step with a Send.

mod client;
mod link;
mod server;

use std::thread;

use anyhow::{Context, Result};

use crate::{
    fault::Faults,
    options::{self, Ends, Wire},
    output,
};

const EXAMPLES: &str = "\
Examples:
  iwarp ping                                 Both ends over loopback
  iwarp ping --listen 192.0.2.1:7174         Serve iwarp ping and rping -c
  iwarp ping 192.0.2.1:7174 --size 32K       Ping iwarp ping --listen or rping -s -S 32768";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    #[command(flatten)]
    ends: Ends,
    /// How many rounds
    #[arg(long, short, value_name = "N", default_value_t = 10, conflicts_with = "listen")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// The bytes in each round; an rping server needs -S of at least this
    #[arg(long, short, value_name = "BYTES", default_value = "64", conflicts_with = "listen")]
    #[arg(value_parser = options::message_size)]
    size: u32,
    /// Report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    faults: Faults,
    #[command(flatten)]
    wire: Wire,
}

pub fn run(options: &Options) -> Result<()> {
    let Options { ends, count, size, json, faults, wire } = options;
    let config = wire.config_over_tcp()?;
    faults.inject()?;
    let listen = |address| Ok(ends.device(address)?.listen(address, &config)?);
    let connect = |address| link::Link::connect(&ends.device(address)?, address, &config);

    if let Some(endpoint) = &ends.listen {
        let listener = endpoint.try_each(listen)?;
        output::note(format_args!("listening on {}", listener.address()));
        return server::serve_all(&listener, ends.connections, *json);
    }
    let link = match &ends.server {
        Some(endpoint) => endpoint.try_each(connect)?,
        None => {
            let listener = listen(ends.own_address()?)?;
            let address = listener.address();
            // The client's checks cover both ends.
            let serve = move || server::serve(listener.requests().next());
            thread::Builder::new().spawn(serve).context("cannot start the server")?;
            connect(address)?
        }
    };
    output::report(&client::ping(&link, *count, *size)?, *json)
}
