//! Reports go to standard output, and everything else to standard error.

use std::{
    env,
    fmt::Display,
    io::{self, Write},
};

use anyhow::{Context, Result};
use serde::Serialize;
use tracing_subscriber::filter::Targets;

use crate::options::Usage;

/// Prints a report, as JSON or for people.
pub fn report(report: &(impl Serialize + Display), json: bool) -> Result<()> {
    print(&render(report, json)?)
}

pub fn render(report: &(impl Serialize + Display), json: bool) -> Result<String> {
    Ok(if json { serde_json::to_string(report)? } else { report.to_string().trim_end().into() })
}

pub fn print(text: &str) -> Result<()> {
    write_line(text.trim_end()).map(drop)
}

/// Returns whether anybody still reads.
pub fn write_line(text: &str) -> Result<bool> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write the report"),
    }
}

/// Another process's text, without what a terminal would take for a command.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// Prints a line that is no part of a report.
pub fn note(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// An error with its causes, in one line. The text of the library's errors has theirs already.
pub fn explain(error: &anyhow::Error) -> String {
    let mut texts = Vec::new();
    for cause in error.chain() {
        texts.push(cause.to_string());
        if cause.is::<iwarp::Error>() || cause.is::<iwarp::PostError>() || cause.is::<iwarp::End>()
        {
            break;
        }
    }
    texts.join(": ")
}

/// Logs warnings, or what `IWARP_LOG` asks for.
pub fn start_log() -> Result<()> {
    use tracing_subscriber::prelude::*;
    let filter = env::var("IWARP_LOG").ok().filter(|filter| !filter.is_empty());
    // Each command reports its own failed connections.
    let quiet = format!("warn,{}=off", iwarp_rnic::log::FAILURES);
    let targets: Targets = filter.unwrap_or(quiet).parse().map_err(|error| {
        Usage(format!("invalid value for IWARP_LOG: {error}; try debug or iwarp_cm=trace"))
    })?;
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(io::stderr);
    tracing_subscriber::registry().with(lines).with(targets).init();
    Ok(())
}

/// A number of bytes in the largest unit that divides it.
pub fn size(bytes: u64) -> String {
    let divides = |(shift, _): &(u32, &str)| bytes > 0 && bytes.trailing_zeros() >= *shift;
    let (shift, unit) =
        [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(divides).unwrap_or((0, "B"));
    format!("{} {unit}", bytes >> shift)
}

/// The value below which `share` of the sorted samples lie.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let rank = (sorted.len() as f64 * share) as usize;
    sorted.get(rank).or(sorted.last()).copied().unwrap_or(f64::NAN)
}
