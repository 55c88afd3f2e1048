//! Either end of librdmacm's `rstream -S SIZE -C COUNT -I ITERATIONS`, on the Rust stream.
//!
//!     stream_load listen|connect ADDR:PORT SIZE COUNT ITERATIONS [verify]
//!
//! In each iteration the client sends COUNT transfers, and then the server does. It prints, as JSON,
//! the mean time of a transfer.

use std::{
    io::{Read, Write},
    time::Instant,
};

use anyhow::{Result, bail, ensure};
use iwarp::blocking::{Stream, StreamListener};

/// Both ends exchange so many bytes before the clock starts.
const GREETING: usize = 16;

struct End {
    stream: Stream,
    is_client: bool,
    /// If bytes are verified, the next to send and to expect. Each direction counts up.
    counts: Option<[u8; 2]>,
}

impl End {
    fn exchange(&mut self, buffer: &mut [u8], transfers: usize) -> Result<()> {
        for sends in [self.is_client, !self.is_client] {
            (0..transfers)
                .try_for_each(|_| if sends { self.send(buffer) } else { self.receive(buffer) })?;
        }
        Ok(())
    }

    fn send(&mut self, buffer: &mut [u8]) -> Result<()> {
        if let Some([next, _]) = &mut self.counts {
            buffer.fill_with(|| std::mem::replace(next, next.wrapping_add(1)));
        }
        Ok(self.stream.write_all(buffer)?)
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.stream.read_exact(buffer)?;
        if let Some([_, next]) = &mut self.counts {
            let is_right =
                buffer.iter().all(|it| *it == std::mem::replace(next, next.wrapping_add(1)));
            ensure!(is_right, "a byte is wrong");
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [role, address, size, transfers, iterations, verify @ ..] = &arguments[..] else {
        bail!("usage: stream_load listen|connect ADDR:PORT SIZE COUNT ITERATIONS [verify]");
    };
    let (size, transfers, iterations): (usize, usize, usize) =
        (size.parse()?, transfers.parse()?, iterations.parse()?);
    let is_client = role == "connect";
    let stream = if is_client {
        Stream::connect(address)?
    } else {
        StreamListener::bind(address)?.accept()?
    };
    let mut end = End { stream, is_client, counts: verify.first().map(|_| [0; 2]) };
    end.exchange(&mut [0; GREETING], 1)?;
    let (began, mut buffer) = (Instant::now(), vec![1; size]);
    (0..iterations).try_for_each(|_| end.exchange(&mut buffer, transfers))?;
    let mean = began.elapsed().as_secs_f64() * 1e6 / (2 * transfers * iterations) as f64;
    println!("{}", serde_json::json!({ "mean_us": mean }));
    ensure!(is_client || end.stream.read(&mut buffer)? == 0, "the client has sent too much");
    Ok(end.stream.flush()?)
}
