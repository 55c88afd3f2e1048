use std::{fmt, net::SocketAddr, time::Instant};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use iwarp::{Access, Agreement};
use serde::Serialize;

use super::link::Link;
use crate::output;

/// How many rounds' times are kept for the median.
const MAX_SAMPLES: usize = 1 << 20;

#[derive(Debug, Serialize)]
pub struct Report {
    peer: SocketAddr,
    device: String,
    /// Unknown on real devices.
    wire: Option<Negotiated>,
    count: u32,
    size: u32,
    median_us: f64,
}

#[derive(Debug, Serialize)]
struct Negotiated {
    mpa_rev: u8,
    crc: bool,
    markers: bool,
    rtr: Option<String>,
}

impl Negotiated {
    fn new(wire: &Agreement) -> Self {
        Self {
            mpa_rev: wire.revision as u8,
            crc: wire.crc,
            markers: wire.sends_markers || wire.receives_markers,
            rtr: wire.rtr.map(|rtr| rtr.to_string()),
        }
    }
}

pub fn ping(link: &Link, count: u32, size: u32) -> Result<Report> {
    let domain = link.pair.domain();
    let source = domain.region(size as usize, Access::REMOTE_READ)?;
    let sink = domain.region(size as usize, Access::REMOTE_WRITE)?;
    let (progress, mut times) = (ProgressBar::new(count.into()), Vec::new());
    for round in 0..count {
        let text = text(round, size as usize);
        source.write(0, &text)?;
        sink.write(0, &vec![0xFF; text.len()])?;
        let started = Instant::now();
        for region in [&source, &sink] {
            let step = link.tell(region.remote()).and_then(|()| link.hear());
            step.with_context(|| format!("round {} failed", round + 1))?;
        }
        if times.len() < MAX_SAMPLES {
            times.push(started.elapsed().as_secs_f64() * 1e6);
        }
        ensure!(sink.to_vec() == text, "the data of round {} came back changed", round + 1);
        progress.inc(1);
    }
    progress.finish_and_clear();
    link.pair.drain();
    times.sort_by(f64::total_cmp);
    Ok(Report {
        peer: link.info.peer,
        device: domain.device().name().into(),
        wire: link.info.wire.as_ref().map(Negotiated::new),
        count,
        size,
        median_us: output::quantile(&times, 0.5),
    })
}

/// An `rping` server returns a C string, so the only zero is the last byte.
fn text(round: u32, len: usize) -> Vec<u8> {
    let letters = (b'A'..=b'z').cycle().skip(round as usize % 58);
    format!("rdma-ping-{round}: ").bytes().chain(letters).take(len - 1).chain([0]).collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "connected to {} on {}", self.peer, self.device)?;
        if let Some(Negotiated { mpa_rev, crc, markers, rtr }) = &self.wire {
            let [crc, markers] = [crc, markers].map(|on| if *on { "on" } else { "off" });
            let rtr = rtr.as_deref().unwrap_or("none");
            write!(f, ": MPA revision {mpa_rev}, CRC {crc}, markers {markers}, RTR {rtr}")?;
        }
        let (count, size, median) = (self.count, output::size(self.size.into()), self.median_us);
        write!(
            f,
            "\nSend, Read and Write validated: {count} x {size}, median {median:.0} µs a round"
        )
    }
}
