//! Many connections on one completion queue, between two pinned processes. Prints JSON.
//!
//! `interop/bench scale` runs it, and compares the figures with those of one connection.
#![allow(unsafe_code)]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    env, fs,
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::{self, Child, ChildStdout, Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use iwarp::{
    Access, Buffer, Capacity, Completion, CompletionQueue, Device, ProtectionDomain, QueuePair,
    RemoteRegion, Work, config_from_env,
};
use rustix::{
    process::{Resource, Signal, getrlimit, set_parent_process_death_signal, setrlimit},
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};
use serde_json::{Value, json};

const TRIAL: Duration = Duration::from_millis(400);
const WARM_UP: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(30);
const MESSAGE: [u8; 64] = [1; 64];
const WRITE_LEN: usize = 256 << 10;
/// Unconfirmed Writes over all connections, though each has at least one.
const WRITES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Measure {
    /// Writes of 256 KiB on every connection
    Bandwidth,
    /// Sends of 64 bytes on one connection, while the others are idle
    Latency,
    /// Wake-ups and memory, after one message each way on every connection
    Idle,
    /// The time that `iwarp stat`, from the same folder, takes for the server
    Stat,
}

#[derive(Debug, Parser)]
struct Options {
    measure: Measure,
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    connections: u32,
    #[arg(long, hide = true)]
    serve: bool,
}

static HEAP: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the layout has a size, as `GlobalAlloc::alloc` requires of our caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: `alloc` above got this block from `System`, with this layout.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() -> Result<()> {
    let options = Options::parse();
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    setrlimit(Resource::Nofile, descriptors)?;
    if options.serve {
        return serve(&options);
    }
    let mut server = Server::spawn()?;
    pin_to(0)?;
    let (address, target): (SocketAddr, Vec<u8>) = serde_json::from_str(&server.line()?)?;
    let target = RemoteRegion::from_bytes(&target)?;
    let client =
        Side::new(&options, |pair| Ok(pair.connect(address, &config_from_env()?, &[])?))?;
    let report = match options.measure {
        Measure::Bandwidth => client.bandwidth(target, &server)?,
        Measure::Latency => client.latency()?,
        Measure::Idle => client.idle(&mut server)?,
        Measure::Stat => server.stat(options.connections)?,
    };
    println!("{report}");
    // It would take the end of its connections for a failure.
    drop(server);
    Ok(())
}

/// Answers each message, until it is killed.
fn serve(options: &Options) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    pin_to(1)?;
    let device = Device::software();
    let listener = device.listen(([127, 0, 0, 1], 0).into(), &config_from_env()?)?;
    let domain = device.protection_domain()?;
    let region = domain.region(WRITE_LEN, Access::REMOTE_READ | Access::REMOTE_WRITE)?;
    println!("{}", json!([listener.address(), region.remote().to_bytes()[..]]));
    let server = Side::in_domain(domain, options, |pair| {
        let mut request = listener.requests().next_timeout(PATIENCE).context("no client")?;
        Ok(pair.accept(&mut request, &[])?)
    })?;
    for answers in 1.. {
        let message = server.next(Duration::MAX)?;
        server.pairs[message.id as usize].post(Work::send(&MESSAGE).unsignaled())?;
        server.repost(message)?;
        if options.measure == Measure::Idle && answers == server.pairs.len() {
            println!("{}", server.heap_per_connection());
        }
    }
    Ok(())
}

/// Keeps this thread, and those that it starts, on the `rank`th of its CPUs.
fn pin_to(rank: usize) -> Result<()> {
    let allowed = sched_getaffinity(None)?;
    let cpu = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).nth(rank);
    let mut only = CpuSet::new();
    only.set(cpu.context("two CPUs are needed")?);
    Ok(sched_setaffinity(None, &only)?)
}

/// The other process.
struct Server {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Server {
    fn spawn() -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg("--serve").args(env::args_os().skip(1)).stdout(Stdio::piped());
        let mut process = command.spawn()?;
        Ok(Self { output: BufReader::new(process.stdout.take().context("no pipe")?), process })
    }

    fn line(&mut self) -> Result<String> {
        Ok((&mut self.output).lines().next().context("the server has ended")??)
    }

    /// Sums what `count` finds in a file of /proc, over the threads of both processes but `skip`.
    fn sum(&self, file: &str, skip: Option<u32>, count: fn(&str) -> Option<u64>) -> Result<u64> {
        let mut sum = 0;
        for process in [process::id(), self.process.id()] {
            for thread in fs::read_dir(format!("/proc/{process}/task"))? {
                let path = thread?.path();
                if !skip.is_some_and(|id| path.ends_with(id.to_string())) {
                    let text = fs::read_to_string(path.join(file))?;
                    sum += count(&text).with_context(|| format!("cannot parse {file}"))?;
                }
            }
        }
        Ok(sum)
    }

    fn stat(&self, connections: u32) -> Result<Value> {
        let mut command = Command::new(env::current_exe()?.with_file_name("iwarp"));
        let started = Instant::now();
        let output = command.args(["stat", "--json", &self.process.id().to_string()]).output()?;
        let (time, report) = (started.elapsed(), serde_json::from_slice::<Value>(&output.stdout)?);
        let listed = report["processes"][0]["connections"].as_array().map(Vec::len);
        ensure!(listed == Some(connections as usize), "it lists {listed:?} connections");
        Ok(json!({ "seconds": time.as_secs_f64() }))
    }

    fn cpu_nanoseconds(&self) -> Result<u64> {
        self.sum("schedstat", None, |text| text.split(' ').next()?.parse().ok())
    }

    /// All that the larger process has in memory, with its page tables and all shared pages.
    fn resident_bytes(&self) -> Result<u64> {
        let of = |process| {
            let status = fs::read_to_string(format!("/proc/{process}/status"))?;
            let sizes =
                status.lines().filter(|it| it.starts_with("VmRSS") || it.starts_with("VmPTE"));
            let kib = sizes.map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok());
            kib.sum::<Option<u64>>().context("cannot parse status")
        };
        Ok(of(process::id())?.max(of(self.process.id())?) * 1024)
    }

    /// Leaves out the thread that asks.
    fn context_switches(&self) -> Result<u64> {
        self.sum("status", Some(process::id()), |text| {
            let counts = text.lines().filter_map(|line| line.split_once("ctxt_switches:"));
            counts.map(|(_, count)| count.trim().parse::<u64>().ok()).sum()
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// One process's connections. The id of a request is the index of its queue pair.
struct Side {
    domain: ProtectionDomain,
    queue: CompletionQueue,
    pairs: Vec<QueuePair>,
    spins: bool,
    heap_before: usize,
}

impl Side {
    fn new(options: &Options, connect: impl Fn(&QueuePair) -> Result<()>) -> Result<Self> {
        Self::in_domain(Device::software().protection_domain()?, options, connect)
    }

    fn in_domain(
        domain: ProtectionDomain,
        options: &Options,
        connect: impl Fn(&QueuePair) -> Result<()>,
    ) -> Result<Self> {
        let count = options.connections;
        let sends = match options.measure {
            Measure::Bandwidth => 2 * WRITES.div_ceil(count as usize) as u32,
            _ => 1,
        };
        let queue = domain.device().completion_queue(count * (sends + 1))?;
        let buffers = domain.pool(count as usize, MESSAGE.len())?;
        let heap_before = HEAP.load(Ordering::Relaxed);
        let pairs = (0..count).map(|index| {
            let pair = domain.queue_pair(&queue, &queue, Capacity::new(sends, 1))?;
            pair.post_receive(index.into(), buffers.take().context("no buffer")?)?;
            connect(&pair)?;
            pair.wait_established()?;
            Ok(pair)
        });
        let pairs = pairs.collect::<Result<_>>()?;
        Ok(Self {
            domain,
            queue,
            pairs,
            spins: matches!(options.measure, Measure::Bandwidth | Measure::Latency),
            heap_before,
        })
    }

    fn next(&self, patience: Duration) -> Result<Completion> {
        let started = Instant::now();
        let completion = loop {
            let polled = if self.spins { self.queue.poll() } else { Some(self.queue.wait()?) };
            match polled {
                Some(completion) => break completion,
                None => ensure!(started.elapsed() < patience, "the other end does nothing"),
            }
        };
        completion.check()?;
        Ok(completion)
    }

    fn repost(&self, message: Completion) -> Result<()> {
        Ok(self.pairs[message.id as usize].post_receive(message.id, message.buffers)?)
    }

    fn round_trip(&self, pair: &QueuePair) -> Result<()> {
        pair.post(Work::send(&MESSAGE).unsignaled())?;
        self.repost(self.next(PATIENCE)?)
    }

    /// An upper bound: it includes queues of one entry, and a share of what all connections use.
    fn heap_per_connection(&self) -> usize {
        HEAP.load(Ordering::Relaxed).saturating_sub(self.heap_before) / self.pairs.len()
    }

    fn bandwidth(&self, target: RemoteRegion, server: &Server) -> Result<Value> {
        self.write_for(WARM_UP, target)?;
        let (cpu, started) = (server.cpu_nanoseconds()?, Instant::now());
        let bytes = self.write_for(TRIAL, target)? as f64;
        Ok(json!({
            "bytes_per_second": bytes / started.elapsed().as_secs_f64(),
            "cpu_ns_per_byte": (server.cpu_nanoseconds()? - cpu) as f64 / bytes,
        }))
    }

    /// Returns the bytes that have arrived: a Read of one byte confirms each Write.
    fn write_for(&self, time: Duration, target: RemoteRegion) -> Result<usize> {
        let data = self.domain.buffer_from(&vec![1; WRITE_LEN])?.freeze();
        let post = |id: u64, sink: Buffer| -> Result<()> {
            let write = Work::write(data.clone(), target).unsignaled();
            let read = Work::read(sink, target.slice(..1)?).id(id);
            Ok(self.pairs[id as usize].post_all([write, read])?)
        };
        let mut outstanding = WRITES.max(self.pairs.len());
        let sinks = self.domain.pool(outstanding, 1)?;
        let (deadline, mut bytes) = (Instant::now() + time, 0);
        for id in (0..self.pairs.len() as u64).cycle().take(outstanding) {
            post(id, sinks.take().context("no buffer")?)?;
        }
        while outstanding > 0 {
            let read = self.next(PATIENCE)?;
            bytes += WRITE_LEN;
            if Instant::now() < deadline {
                post(read.id, read.into_buffer()?)?;
            } else {
                outstanding -= 1;
            }
        }
        Ok(bytes)
    }

    fn latency(&self) -> Result<Value> {
        let (mut times, warm) = (Vec::new(), Instant::now() + WARM_UP);
        while times.is_empty() || warm.elapsed() < TRIAL {
            let started = Instant::now();
            self.round_trip(&self.pairs[0])?;
            if started > warm {
                times.push(started.elapsed().as_secs_f64() * 1e6 / 2.0);
            }
        }
        times.sort_by(f64::total_cmp);
        Ok(json!({ "median_us": times[times.len() / 2], "p99_us": times[times.len() * 99 / 100] }))
    }

    fn idle(&self, server: &mut Server) -> Result<Value> {
        self.pairs.iter().try_for_each(|pair| self.round_trip(pair))?;
        let heap = self.heap_per_connection().max(server.line()?.parse()?);
        // The timers that the last message set run out.
        thread::sleep(Duration::from_millis(600));
        let before = server.context_switches()?;
        thread::sleep(Duration::from_secs(1));
        let wake_ups = server.context_switches()? - before;
        let resident = server.resident_bytes()? / self.pairs.len() as u64;
        Ok(json!({ "wake_ups": wake_ups, "heap_bytes": heap, "resident_bytes": resident }))
    }
}
