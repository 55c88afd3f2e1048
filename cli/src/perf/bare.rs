//! The yardstick: a spinning TCP socket, with one write per message.

use std::{
    io::{self, Read, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::trial::{self, Measure, Sample, Trial, spin};

/// Small messages share a read, as ours do.
const MIN_READ: usize = 256 << 10;
/// No message contains this byte, so it can end a transfer.
const END: u8 = 0;

pub fn measure(stream: &TcpStream, trial: Trial, time: Duration) -> Result<Sample> {
    let (message, mut answer) = prepare(stream, trial)?;
    match trial.measure {
        Measure::Latency => trial::latency(time, || {
            write_all(stream, &message)?;
            ensure!(read_all(stream, &mut answer)?, "the server has left");
            Ok(())
        }),
        Measure::Bandwidth => trial::bandwidth(time, |deadline| {
            loop {
                write_all(stream, &message)?;
                if Instant::now() >= deadline {
                    break;
                }
            }
            write_all(stream, &[END])?;
            let mut confirmed = [0; 8];
            ensure!(read_all(stream, &mut confirmed)?, "the server has left");
            Ok(u64::from_be_bytes(confirmed))
        }),
    }
}

pub fn serve(stream: &TcpStream, trial: Trial) -> Result<()> {
    let (answer, mut buffer) = prepare(stream, trial)?;
    if trial.measure == Measure::Latency {
        while read_all(stream, &mut buffer)? {
            write_all(stream, &answer)?;
        }
        return Ok(());
    }
    buffer.resize(buffer.len().max(MIN_READ), 0);
    let mut total = 0;
    while let Some(last) = read(stream, &mut buffer)?.checked_sub(1) {
        total += last as u64 + 1;
        if buffer[last] == END {
            write_all(stream, &(total - 1).to_be_bytes())?;
            total = 0;
        }
    }
    Ok(())
}

/// Returns a message, and room for one.
fn prepare(stream: &TcpStream, trial: Trial) -> Result<(Vec<u8>, Vec<u8>)> {
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    let mut message = vec![0; trial.size as usize];
    trial::fill(&mut message);
    Ok((message, vec![0; trial.size as usize]))
}

fn unless_blocked(outcome: io::Result<usize>) -> Result<Option<usize>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

fn read(mut stream: &TcpStream, buffer: &mut [u8]) -> Result<usize> {
    spin(|| unless_blocked(stream.read(buffer)))
}

/// Returns false if the stream ends first.
fn read_all(stream: &TcpStream, mut buffer: &mut [u8]) -> Result<bool> {
    while !buffer.is_empty() {
        match read(stream, buffer)? {
            0 => return Ok(false),
            len => buffer = &mut buffer[len..],
        }
    }
    Ok(true)
}

fn write_all(mut stream: &TcpStream, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[spin(|| unless_blocked(stream.write(bytes)))?..];
    }
    Ok(())
}
