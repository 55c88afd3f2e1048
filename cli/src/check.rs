//! `iwarp check`, which tests another implementation against the RFCs.
//!
//! It has to send what no RNIC would, so it frames its own segments on a bare socket. Each case
//! has a connection to itself.

mod case;
mod gate;
mod link;
mod peer;
mod report;
mod rping;
mod setup;
mod transfer;
mod violation;

use std::{fs::File, io::Write, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use iwarp_rnic::units::parse_time;

use self::{
    case::{Case, Role},
    peer::{Peer, Waits},
    report::{Finding, Report},
};
use crate::{
    options::{Endpoint, Usage},
    output,
};

const EXAMPLES: &str = "\
Examples:
  iwarp check 192.0.2.2:7174               Examine rping -s -P
  iwarp check 192.0.2.2:7471 --gate        Examine ucmatose, restarted in a loop
  iwarp check --listen 192.0.2.1:7174      Examine rping -c -V, restarted in a loop

The exit status is 1 if a case fails or is inconclusive.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// The server to examine: rping -s or iwarp ping --listen
    #[arg(value_name = "ADDR:PORT", value_parser = Endpoint::parse)]
    #[arg(required_unless_present = "listen")]
    server: Option<Endpoint>,
    /// Examine the client that connects here: rping -c -V or iwarp ping
    #[arg(long, value_name = "ADDR:PORT", value_parser = Endpoint::parse)]
    #[arg(conflicts_with = "server")]
    listen: Option<Endpoint>,
    /// The server is ucmatose: see whether it waits for the initiator's first FPDU
    #[arg(long, conflicts_with_all = ["listen", "violations"])]
    gate: bool,
    /// Also break the protocol, and judge each Terminate. This can crash siw's kernel
    #[arg(long)]
    violations: bool,
    /// Run only the cases whose names start like this; may be repeated
    #[arg(long = "case", value_name = "PREFIX")]
    cases: Vec<String>,
    /// How long the peer may take over an answer
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = wait)]
    timeout: Duration,
    /// How long it may take to start again between cases
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = wait)]
    restart: Duration,
    /// How long a gate case tempts the server to send first
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = wait)]
    hold: Duration,
    /// Report as JSON
    #[arg(long)]
    json: bool,
    /// Also write the report to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

impl Options {
    fn rping_cases(&self, role: Role) -> Vec<Case> {
        let mut cases = setup::cases(role);
        cases.extend(transfer::cases(role));
        if self.violations {
            cases.extend(violation::cases(role));
        }
        cases.push(setup::split_frame());
        cases.extend(self.violations.then(setup::longest_private_data));
        cases
    }

    fn selected_cases(&self) -> Result<Vec<Case>, Usage> {
        let role = if self.listen.is_some() { Role::Responder } else { Role::Initiator };
        let mut cases = if self.gate { gate::cases() } else { self.rping_cases(role) };
        let matches = |case: &Case, prefix: &String| case.name.starts_with(prefix);
        if let Some(stray) = self.cases.iter().find(|it| !cases.iter().any(|c| matches(c, it))) {
            let names = cases.iter().map(|case| case.name).collect::<Vec<_>>().join(", ");
            return Err(Usage(format!("no case starts with {stray:?}; these options run {names}")));
        }
        cases.retain(|case| self.cases.is_empty() || self.cases.iter().any(|it| matches(case, it)));
        Ok(cases)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let cases = options.selected_cases()?;
    let waits = Waits { answer: options.timeout, restart: options.restart, hold: options.hold };
    let mut peer = match &options.listen {
        Some(endpoint) => Peer::client(endpoint, waits)?,
        None => Peer::server(options.server.as_ref().context("no server is named")?, waits)?,
    };
    let create = |path: &PathBuf| {
        File::create(path).with_context(|| format!("cannot create {}", path.display()))
    };
    let junit = options.junit.as_ref().map(create).transpose()?;

    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?;
    let progress = ProgressBar::new(cases.len() as u64).with_style(style);
    let examine = |case: Case| {
        progress.set_message(case.name);
        let outcome = (case.run)(&mut peer);
        progress.inc(1);
        Finding::new(case, outcome)
    };
    let findings = cases.into_iter().map(examine).collect();
    progress.finish_and_clear();

    let report = Report::new(peer.into_negotiated(), findings);
    output::report(&report, options.json)?;
    if let Some(mut file) = junit {
        file.write_all(report.junit().as_bytes()).context("cannot write the JUnit report")?;
    }
    ensure!(report.summary.is_clean(), "{}", report.summary);
    Ok(())
}

fn wait(text: &str) -> Result<Duration, &'static str> {
    let sensible = Duration::from_millis(1)..=Duration::from_hours(24);
    let time = parse_time(text).filter(|time| sensible.contains(time));
    time.ok_or("expected a time from 1ms to 24h, such as 5s or 250ms")
}
