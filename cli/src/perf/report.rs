//! Medians over the rounds, as a table or JSON.

use std::{fmt, net::SocketAddr};

use serde::Serialize;

use super::trial::{Measure, Operation, Sample};
use crate::output;

#[derive(Debug, Serialize)]
pub struct Report {
    pub peer: SocketAddr,
    pub device: String,
    pub results: Vec<Row>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    operation: Operation,
    size: u32,
    #[serde(flatten)]
    figures: Figures,
    /// The median of each round's figure over that round's for bare TCP.
    ratio: f64,
}

#[derive(Debug, Serialize)]
#[serde(tag = "measure", rename_all = "lowercase")]
enum Figures {
    Latency { median_us: f64, p99_us: f64, tcp_median_us: f64, tcp_p99_us: f64 },
    Bandwidth { bytes_per_second: f64, tcp_bytes_per_second: f64 },
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    output::quantile(&values, 0.5)
}

impl Row {
    pub fn new(
        measure: Measure,
        operation: Operation,
        size: u32,
        ours: &[Sample],
        bare: &[Sample],
    ) -> Self {
        let value = |samples: &[Sample]| median(samples.iter().map(|sample| sample.value));
        let tail = |samples: &[Sample]| median(samples.iter().filter_map(|sample| sample.tail));
        let figures = match measure {
            Measure::Latency => Figures::Latency {
                median_us: value(ours),
                p99_us: tail(ours),
                tcp_median_us: value(bare),
                tcp_p99_us: tail(bare),
            },
            Measure::Bandwidth => Figures::Bandwidth {
                bytes_per_second: value(ours),
                tcp_bytes_per_second: value(bare),
            },
        };
        let ratio = median(ours.iter().zip(bare).map(|(ours, bare)| ours.value / bare.value));
        Self { operation, size, figures, ratio }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} to {}", self.device, self.peer)?;
        let mut last_heading = "";
        for Row { operation, size, figures, ratio } in &self.results {
            let (heading, columns) = match *figures {
                Figures::Latency { median_us, p99_us, tcp_median_us, tcp_p99_us } => (
                    "half a round trip, µs   median       p99  bare TCP   its p99     ratio",
                    [median_us, p99_us, tcp_median_us, tcp_p99_us].to_vec(),
                ),
                Figures::Bandwidth { bytes_per_second: ours, tcp_bytes_per_second: bare } => (
                    "bandwidth                 MB/s    Mmsg/s  TCP MB/s     ratio",
                    [ours / 1e6, ours / 1e6 / f64::from(*size), bare / 1e6].to_vec(),
                ),
            };
            if std::mem::replace(&mut last_heading, heading) != heading {
                writeln!(f, "\n{heading}")?;
            }
            write!(f, "{:<8}{:>8}    ", format!("{operation:?}"), output::size((*size).into()))?;
            columns.iter().try_for_each(|figure| write!(f, "{figure:10.2}"))?;
            writeln!(f, "{ratio:9.2}x")?;
        }
        Ok(())
    }
}
