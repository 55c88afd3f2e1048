//! The `iwarp` command.

mod advert;
mod check;
mod control;
mod devices;
mod fault;
mod options;
mod output;
mod perf;
mod ping;
mod run;
mod serving;
mod stat;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::options::Usage;

/// RDMA for any Linux host with a TCP socket.
#[derive(Debug, Parser)]
#[command(name = "iwarp", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  iwarp ping                Check Send, Read and Write over loopback
  iwarp perf                Measure them beside bare TCP
  iwarp run -- ibv_devinfo  Show the device as RDMA programs see it
  iwarp stat                See what running programs wait for

IWARP_LOG=debug shows each handshake, and IWARP_LOG=trace each frame.
The exit status is 0 on success, 1 on failure, and 2 on wrong usage.";

#[derive(Debug, Subcommand)]
enum Command {
    /// Check Send, Read and Write, against itself or rdma-core's rping
    Ping(ping::Options),
    /// Measure latency and bandwidth beside bare TCP
    Perf(perf::Options),
    /// Test how another iWARP implementation follows the RFCs
    Check(check::Options),
    /// Run an unmodified RDMA program on the software RNIC
    Run(run::Options),
    /// Show what running programs' connections hold and wait for
    Stat(stat::Options),
    /// Make a running program's connections or calls fail
    Fault(fault::Options),
    /// List this host's RDMA devices
    Devices(devices::Options),
    /// Print a script that completes these commands in a shell
    #[command(after_help = "Example:\n  source <(iwarp completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let outcome = output::start_log().and_then(|()| match command {
        Command::Ping(options) => ping::run(&options),
        Command::Perf(options) => perf::run(&options),
        Command::Check(options) => check::run(&options),
        Command::Run(options) => run::run(&options),
        Command::Stat(options) => stat::run(&options),
        Command::Fault(options) => fault::run(&options),
        Command::Devices(options) => devices::run(&options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "iwarp", &mut script);
            output::print(&String::from_utf8_lossy(&script))
        }
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("iwarp: {}", output::explain(&error)));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}
