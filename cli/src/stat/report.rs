//! What `iwarp stat` reports, with the fields of its JSON.

use std::{collections::HashMap, time::Instant};

use anyhow::Result;
use iwarp_rnic::{
    control::Answer,
    stats::{Connection, Stats, Traffic},
};
use serde::Serialize;

use crate::control::Target;

#[derive(Serialize)]
pub struct Report {
    pub processes: Vec<Process>,
    #[serde(skip)]
    time: Instant,
}

#[derive(Serialize)]
pub struct Process {
    pub pid: u32,
    pub program: String,
    /// Why there are no figures.
    pub error: Option<String>,
    #[serde(flatten)]
    pub stats: Stats,
    /// One for each connection, from the second report of a watch on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rates: Vec<Rates>,
}

/// Each second, since the last report.
#[derive(Serialize)]
pub struct Rates {
    qp: u32,
    pub sent: Traffic,
    pub received: Traffic,
}

impl Report {
    pub fn new(answers: Vec<(Target, Result<Answer>)>) -> Self {
        let process = |(Target { pid, program, .. }, answer): (Target, Result<Answer>)| {
            let (stats, error) = match answer {
                Ok(Answer::Stats(stats)) => (*stats, None),
                Ok(_) => (Stats::default(), Some("it has answered something else".into())),
                Err(error) => (Stats::default(), Some(format!("{error:#}"))),
            };
            Process { pid, program, error, stats, rates: Vec::new() }
        };
        Self { processes: answers.into_iter().map(process).collect(), time: Instant::now() }
    }

    pub fn with_rates_since(mut self, last: &Self) -> Self {
        let seconds = (self.time - last.time).as_secs_f64();
        let key = |pid, it: &Connection| (pid, it.qp, it.local, it.peer);
        let before: HashMap<_, _> = (last.processes.iter())
            .flat_map(|process| {
                process.stats.connections.iter().map(|it| (key(process.pid, it), it))
            })
            .collect();
        let new = Connection::default();
        let has_answered =
            |pid| last.processes.iter().any(|it| it.pid == pid && it.error.is_none());
        for process in self.processes.iter_mut().filter(|process| has_answered(process.pid)) {
            let rates = process.stats.connections.iter().map(|now| {
                let then = before.get(&key(process.pid, now)).copied().unwrap_or(&new);
                Rates {
                    qp: now.qp,
                    sent: rate(&now.sent, &then.sent, seconds),
                    received: rate(&now.received, &then.received, seconds),
                }
            });
            process.rates = rates.collect();
        }
        self
    }
}

fn rate(now: &Traffic, then: &Traffic, seconds: f64) -> Traffic {
    let each_second = |now: u64, then| (now.saturating_sub(then) as f64 / seconds).round() as u64;
    let mut rate = Traffic::default();
    rate.bytes = each_second(now.bytes, then.bytes);
    rate.messages = each_second(now.messages, then.messages);
    rate
}
