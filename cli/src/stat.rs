//! `iwarp stat`: a look inside running programs.

mod report;
mod text;

use std::{
    io::{self, IsTerminal},
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use iwarp_rnic::{control::Request, units};

use self::report::Report;
use crate::{control, output};

const EXAMPLES: &str = "\
Examples:
  iwarp stat               Show every process of yours that has the device open
  iwarp stat 4242 --watch  Follow one, with rates
  iwarp stat --json        The same figures, for a script";

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// The process to show [default: all of this user's, or everybody's for root]
    pid: Option<u32>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
    /// Report again and again, with rates
    #[arg(long, short)]
    watch: bool,
    /// The time between two reports
    #[arg(long, value_name = "TIME", default_value = "1s", requires = "watch")]
    #[arg(value_parser = interval)]
    interval: Duration,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let time = units::parse_time(text).filter(|time| *time >= Duration::from_millis(10));
    time.ok_or("expected a time from 10ms up, such as 500ms or 2s")
}

pub fn run(options: &Options) -> Result<()> {
    let ask = || control::find(options.pid).map(|it| control::ask_all(it, &Request::Stats));
    let mut report = Report::new(ask()?);
    if !options.watch {
        output::report(&report, options.json)?;
        return match (options.pid, report.processes.iter().find_map(|it| it.error.as_ref())) {
            (Some(pid), Some(error)) => bail!("process {pid}: {}", output::plain(error)),
            (Some(pid), None) if report.processes.is_empty() => bail!("process {pid} has ended"),
            _ => Ok(()),
        };
    }
    let clear = if io::stdout().is_terminal() && !options.json { CLEAR_SCREEN } else { "" };
    let end = if options.json { "" } else { "\n" };
    while output::write_line(&format!("{clear}{}{end}", output::render(&report, options.json)?))? {
        thread::sleep(options.interval);
        report = Report::new(ask()?).with_rates_since(&report);
    }
    Ok(())
}
