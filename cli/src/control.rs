//! Finding the processes that have the device open, and asking them.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use iwarp_rnic::control::{self, Answer, PREFIX, Request};
use rustix::{
    io::Errno,
    net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

/// How long a process has to say that it is there.
const GREETING: Duration = Duration::from_millis(700);
/// How long one that has said so may then stay silent.
const PATIENCE: Duration = Duration::from_secs(10);
/// Several times the figures of the most QPs that a process can have.
const MAX_ANSWER: u64 = 1 << 30;
const NOT_ANSWERING: &str = "not answering; it may be stopped, or in a debugger";

/// A control socket, and the process whose id is in its name.
#[derive(Debug)]
pub struct Target {
    pub pid: u32,
    pub program: String,
    socket: String,
    is_in_another_network: bool,
}

/// The sockets of one process, or of all that this user may ask.
pub fn find(pid: Option<u32>) -> Result<Vec<Target>> {
    let mut sockets = Sockets::default();
    if let Some(pid) = pid {
        let process = Process::read(pid).with_context(|| format!("there is no process {pid}"))?;
        let targets = sockets.of(&process);
        ensure!(
            !targets.is_empty(),
            "process {pid} does not have the device open, or runs with --control off"
        );
        return Ok(targets);
    }
    let user = rustix::process::geteuid();
    let entries = fs::read_dir("/proc").context("cannot read /proc")?.flatten();
    let pids: BTreeSet<u32> =
        entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    let processes = pids.into_iter().filter_map(Process::read);
    let allowed = processes.filter(|process| user.is_root() || process.user == user.as_raw());
    Ok(allowed.flat_map(|process| sockets.of(&process)).collect())
}

/// Asks all at once, so that stopped ones cost one wait between them.
pub fn ask_all(targets: Vec<Target>, request: &Request) -> Vec<(Target, Result<Answer>)> {
    let answers: Vec<_> = thread::scope(|scope| {
        let start = |target| {
            thread::Builder::new().spawn_scoped(scope, move || Target::ask(target, request))
        };
        let threads: Vec<_> = targets.iter().map(start).collect();
        threads.into_iter().map(|thread| thread?.join().expect("asking does not panic")).collect()
    });
    let answered = targets.into_iter().zip(answers);
    let mut answered: Vec<_> =
        answered.filter_map(|(target, answer)| Some((target, answer.transpose()?))).collect();
    // A process has one socket, so another with its id in the name is a stranger's.
    let heard: BTreeSet<_> = answered.iter().filter(|it| it.1.is_ok()).map(|it| it.0.pid).collect();
    answered.retain(|(target, answer)| answer.is_ok() || !heard.contains(&target.pid));
    answered
}

impl Target {
    /// Gives nothing if the socket is not that process's, or no longer there. It may move the
    /// calling thread into another network namespace.
    fn ask(&self, request: &Request) -> Result<Option<Answer>> {
        if self.is_in_another_network {
            let enter = || {
                let namespace = File::open(format!("/proc/{}/ns/net", self.pid))?;
                io::Result::Ok(move_into_link_name_space(
                    namespace.as_fd(),
                    Some(LinkNameSpaceType::Network),
                )?)
            };
            enter().context("it is in another network namespace; ask from there, or as root")?;
        }
        let Some(stream) = self.connect()? else { return Ok(None) };
        let receive = |patience| {
            stream.set_read_timeout(Some(patience))?;
            match control::receive(&stream, MAX_ANSWER) {
                Ok(Answer::Refused(why)) => Err(anyhow!(why)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => bail!(NOT_ANSWERING),
                other => other.context("its answer cannot be read"),
            }
        };
        receive(GREETING)?;
        control::send(&stream, request).context("it has stopped listening")?;
        receive(PATIENCE).map(Some)
    }

    fn connect(&self) -> Result<Option<UnixStream>> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        match net::connect(&socket, &SocketAddrUnix::new_abstract_name(self.socket.as_bytes())?) {
            Err(Errno::CONNREFUSED) => return Ok(None),
            Err(Errno::AGAIN) => bail!(NOT_ANSWERING),
            other => other.context("cannot reach it")?,
        }
        // Anybody can take any name.
        let owner = iwarp_rnic::peer_credentials(&socket)?.pid;
        let stream = UnixStream::from(socket);
        stream.set_nonblocking(false)?;
        Ok((u32::try_from(owner) == Ok(self.pid)).then_some(stream))
    }
}

/// See proc_pid_status(5).
struct Process {
    pid: u32,
    /// Its id as it knows it, which differs in a container.
    own_pid: String,
    program: String,
    user: u32,
}

impl Process {
    fn read(pid: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let own_pid = field("NSpid:").and_then(|pids| pids.split_whitespace().last());
        Some(Self {
            pid,
            own_pid: own_pid.map_or(pid.to_string(), Into::into),
            program: field("Name:")?.into(),
            user: field("Uid:")?.split_whitespace().nth(1)?.parse().ok()?,
        })
    }
}

/// The names of the control sockets in each network namespace that has been looked at.
#[derive(Default)]
struct Sockets(HashMap<Option<PathBuf>, BTreeSet<String>>);

impl Sockets {
    fn of(&mut self, process: &Process) -> Vec<Target> {
        let folder = PathBuf::from(format!("/proc/{}", process.pid));
        let own = fs::read_link("/proc/self/ns/net").ok();
        // A process that hides its namespace is looked for in ours.
        let other = fs::read_link(folder.join("ns/net")).ok().filter(|it| own.as_ref() != Some(it));
        let is_in_another_network = other.is_some();
        let names = self.0.entry(other).or_insert_with(|| {
            names_in(if is_in_another_network { &folder } else { Path::new("/proc/self") })
        });
        let start = format!("{PREFIX}{}/", process.own_pid);
        let target = |socket: &String| Target {
            pid: process.pid,
            program: process.program.clone(),
            socket: socket.clone(),
            is_in_another_network,
        };
        names.iter().filter(|name| name.starts_with(&start)).map(target).collect()
    }
}

/// See proc_net(5). An abstract name begins with `@` there.
fn names_in(process: &Path) -> BTreeSet<String> {
    let table = fs::read(process.join("net/unix")).unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let names = table.lines().filter_map(|row| Some(row.split_once(" @")?.1));
    names.filter(|name| name.starts_with(PREFIX)).map(Into::into).collect()
}
