//! A server whose clients are killed and stalled at random. They check every value.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use crate::{client::Client, protocol::MAX_VALUE};

const CLIENTS: usize = 8;
/// Their values come to twice the server's capacity.
const KEYS: u8 = 255;
const TICK: Duration = Duration::from_millis(100);
/// A client prints a line for so many values that it has checked.
const BATCH: usize = 16;
const PERIODS: u32 = 10;

/// Each value starts with the seed from which, with its key, the rest follows.
fn value(key: u8, seed: u64) -> Vec<u8> {
    let mut rng = Rng::with_seed(seed ^ u64::from(key));
    let longest = if rng.bool() { MAX_VALUE } else { 200 };
    let mut value = vec![0; rng.usize(8..=longest)];
    rng.fill(&mut value);
    value[..8].copy_from_slice(&seed.to_be_bytes());
    value
}

/// Runs until it is killed, or finds a wrong value.
pub async fn client(address: &str, seed: u64) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let (mut rng, mut checked) = (Rng::with_seed(seed), 0_usize);
    loop {
        // A stall costs a client its connection, if it falls in a Read or a handshake.
        let Ok(mut client) = Client::connect(address).await else { continue };
        loop {
            let key = rng.u8(..KEYS);
            let wants_put = match client.get(&[key]).await {
                Err(_) => break,
                Ok(None) => true,
                Ok(Some(found)) => {
                    let seed = found.first_chunk().map(|seed| u64::from_be_bytes(*seed));
                    ensure!(seed.is_some_and(|seed| found == value(key, seed)), "a value is wrong");
                    checked += 1;
                    checked.is_multiple_of(BATCH).then(|| println!());
                    rng.u8(..20) == 0
                }
            };
            if wants_put && client.put(&[key], &value(key, rng.u64(..))).await.is_err() {
                break;
            }
        }
    }
}

/// A process of this program's, which is killed when dropped.
struct Process(Child);

impl Process {
    fn spawn(arguments: &[&str], errors: Stdio) -> Result<(Self, BufReader<ChildStdout>)> {
        let mut command = Command::new(env::current_exe()?);
        let mut child = command.args(arguments).stdout(Stdio::piped()).stderr(errors).spawn()?;
        let output = BufReader::new(child.stdout.take().context("it has no output")?);
        Ok((Self(child), output))
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), signal)?)
    }

    fn resident_mib(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        Ok(line.context("the server has died")?.trim_end_matches("kB").trim().parse::<u64>()? >> 10)
    }

    fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.0.id()))?.count())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Prints, as JSON, the most that the server has held in each tenth of the time.
pub fn run(time: Duration, seed: u64) -> Result<()> {
    let (mut server, output) = Process::spawn(&["serve", "iwarp", "127.0.0.1:0"], Stdio::null())?;
    let address = output.lines().next().context("the server has not started")??;
    let (mut rng, mut counters, mut stalls) = (Rng::with_seed(seed), Vec::new(), 0);
    let mut start = |seed: u64| {
        let arguments = ["soak-client", &address, &seed.to_string()];
        let (client, output) = Process::spawn(&arguments, Stdio::inherit())?;
        counters.push(thread::spawn(|| output.lines().count() * BATCH));
        anyhow::Ok(client)
    };
    let mut clients = (0..CLIENTS).map(|_| start(rng.u64(..))).collect::<Result<Vec<_>>>()?;
    let (mut resident, mut descriptors) = (Vec::new(), Vec::new());
    for _ in 0..PERIODS {
        let (began, mut most) = (Instant::now(), (0, 0));
        while began.elapsed() < time / PERIODS {
            thread::sleep(TICK);
            for client in &mut clients {
                ensure!(client.0.try_wait()?.is_none(), "a client has failed");
            }
            let client = &mut clients[rng.usize(..CLIENTS)];
            match rng.u8(..4) {
                0 => *client = start(rng.u64(..))?,
                1 => stalls += client.signal(Signal::STOP).map(|()| 1)?,
                _ => client.signal(Signal::CONT)?,
            }
            most = (most.0.max(server.resident_mib()?), most.1.max(server.descriptors()?));
        }
        resident.push(most.0);
        descriptors.push(most.1);
    }
    drop(clients);
    server.signal(Signal::TERM)?;
    ensure!(server.0.wait()?.success(), "the server has not shut down gracefully");
    let kills = counters.len() - CLIENTS;
    let checked: usize = counters.into_iter().filter_map(|counter| counter.join().ok()).sum();
    ensure!(checked > 0, "no value has been checked");
    let figures = serde_json::json!({
        "checked": checked, "kills": kills, "stalls": stalls,
        "resident_mib": resident, "descriptors": descriptors,
    });
    println!("{figures}");
    Ok(())
}
