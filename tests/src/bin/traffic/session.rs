//! One end of a connection. Both ends post random requests, and check all that completes.

use std::{
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use iwarp::{
    Access, Buffer, Buffers, Capacity, Completion, CompletionQueue, Config, ConnectRequest, Device,
    End, Kind, Pool, QueuePair, Region, RemoteRegion, Stag, Window, Work,
};
use iwarp_rnic::Role;

use crate::{
    Result, ensure,
    ledger::{Ledger, Totals},
    plan::{self, Ending, LONGEST, Plan},
};

/// No completion for this long is a hang, or a lost wake-up.
pub const PATIENCE: Duration = Duration::from_secs(90);
/// After this many requests, traffic is in full flow.
const BUSY: u64 = 100;

// The layout of each side's region.
/// A word for the peer's atomics.
const COUNTER: usize = 0;
/// How many messages this side has checked, so that the peer knows which mailboxes are free.
const CHECKED: usize = 8;
/// Where the peer writes, and reads back.
const SCRATCH: usize = 16;
/// Where Writes with Immediate Data go, in turn.
const MAILBOX: usize = SCRATCH + LONGEST;
const MAILBOXES: u64 = 8;

// Immediate Data is the number of a message that is in its mailbox, or one of these.
/// With the key of a window on the scratch area.
const OFFER: u64 = 1 << 63;
const LAST: u64 = u64::MAX;

/// What a request brings back.
#[derive(Debug)]
enum Answer {
    Nothing,
    Bytes(Vec<u8>),
    Checked,
}

#[derive(Debug)]
pub struct Outcome {
    pub end: End,
    /// Whether every request of both sides was carried out.
    pub is_complete: bool,
    pub totals: Totals,
}

/// What this side knows of the other.
#[derive(Debug, Default)]
struct Peer {
    memory: Option<RemoteRegion>,
    scratch: Vec<u8>,
    counter: u64,
    checked: u64,
    offer: Option<Stag>,
    has_finished: bool,
}

#[derive(Debug)]
pub struct Session {
    plan: Plan,
    role: Role,
    rng: Rng,
    pair: QueuePair,
    completions: CompletionQueue,
    depth: usize,
    pool: Pool,
    region: Region,
    window: Window,
    /// The window's key, while the peer has it.
    lent: Option<Stag>,
    sends: Ledger<Answer>,
    receives: Ledger<()>,
    messages_sent: u64,
    messages_received: u64,
    has_finished: bool,
    peer: Peer,
}

impl Session {
    pub fn connect(address: SocketAddr, config: &Config, plan: Plan) -> Result<Self> {
        let session = Self::new(plan, Role::Initiator)?;
        session.pair.connect(address, config, &plan.to_bytes(session.region.remote()))?;
        Ok(session)
    }

    pub fn accept(mut request: ConnectRequest) -> Result<Self> {
        let (plan, memory) = Plan::from_bytes(request.private_data())?;
        let mut session = Self::new(Plan { seed: !plan.seed, ..plan }, Role::Responder)?;
        session.peer.memory = Some(memory);
        session.pair.accept(&mut request, &session.region.remote().to_bytes())?;
        Ok(session)
    }

    fn new(plan: Plan, role: Role) -> Result<Self> {
        let (device, mut rng) = (Device::software(), Rng::with_seed(plan.seed));
        let (depth, receives) = (rng.u32(4..=32), rng.u32(1..=16));
        let domain = device.protection_domain()?;
        let completions = device.completion_queue(depth + receives)?;
        let access = Access::all() - Access::INVALIDATE;
        let mut session = Self {
            plan,
            role,
            rng,
            pair: domain.queue_pair(&completions, &completions, Capacity::new(depth, receives))?,
            completions,
            depth: depth as usize,
            pool: domain.pool((2 * depth + receives) as usize, LONGEST)?,
            region: domain.region(MAILBOX + MAILBOXES as usize * LONGEST, access)?,
            window: domain.window()?,
            lent: None,
            sends: Ledger::new(),
            receives: Ledger::new(),
            messages_sent: 0,
            messages_received: 0,
            has_finished: false,
            peer: Peer { scratch: vec![0; LONGEST], ..Peer::default() },
        };
        (0..receives).try_for_each(|_| session.post_receive())?;
        // These are held during the handshake, and flushed if it fails.
        (0..2).try_for_each(|_| session.send(None))?;
        Ok(session)
    }

    /// Runs until the connection has ended, and names its milestones on the way.
    pub fn run(&mut self, mut milestone: impl FnMut(&str)) -> Result<Outcome> {
        if let Ok(info) = self.pair.wait_established() {
            if self.role == Role::Initiator {
                self.peer.memory = Some(RemoteRegion::from_bytes(&info.private_data)?);
            }
            milestone("established");
            let (mut was_busy, mut was_idle) = (false, false);
            while self.sends.totals.failed + self.receives.totals.failed == 0 {
                self.advance()?;
                if !was_busy && self.sends.totals.posted >= BUSY {
                    was_busy = true;
                    milestone("busy");
                }
                if !was_idle && self.is_complete() {
                    was_idle = true;
                    milestone("idle");
                }
                let done = self.next_completion()?;
                self.check(done)?;
            }
        }
        let end = self.pair.wait_ended();
        while let Some(done) = self.completions.poll() {
            self.check(done)?;
        }
        self.sends.close()?;
        self.receives.close()?;
        let mut totals = self.sends.totals;
        totals += self.receives.totals;
        Ok(Outcome { end, is_complete: self.is_complete(), totals })
    }

    fn is_complete(&self) -> bool {
        let all_sent = self.has_finished && self.sends.open() == 0 && self.sends.totals.failed == 0;
        all_sent && self.peer.has_finished
    }

    /// Fills the send queue, or takes the next step of the ending.
    fn advance(&mut self) -> Result {
        let is_early = self.plan.ending == Ending::Early;
        let is_endless = is_early && self.role == Role::Responder;
        // Topping up after every completion would leave no room for unsignaled requests.
        let is_due = self.sends.open() <= self.depth / 2;
        while is_due && !self.has_finished && self.sends.open() + 2 <= self.depth {
            if is_endless || self.sends.totals.posted < self.plan.requests {
                self.post_something()?;
                continue;
            }
            self.has_finished = true;
            let last = Work::immediate(LAST.to_be_bytes()).fenced();
            self.post(last, Kind::Write, Answer::Bytes(Vec::new()))?;
            if is_early {
                self.pair.disconnect();
            }
        }
        if self.plan.ending == Ending::Agreed && self.is_complete() {
            self.pair.disconnect();
        }
        Ok(())
    }

    /// Polls for a while or not at all, and then sleeps.
    fn next_completion(&mut self) -> Result<Completion> {
        for _ in 0..[0, 0, 4, 64][self.rng.usize(..4)] {
            if let Some(done) = self.completions.poll() {
                return Ok(done);
            }
        }
        if self.rng.u32(..256) == 0 {
            // Neither polling nor armed: the worker must take over by itself.
            thread::sleep(Duration::from_millis(2));
        }
        let started = Instant::now();
        let done = self.completions.wait_timeout(PATIENCE)?;
        let in_time = done.filter(|_| started.elapsed() < PATIENCE);
        Ok(in_time.ok_or_else(|| format!("nothing woke the {:?} for {PATIENCE:?}", self.role))?)
    }

    /// Posts one request, or two.
    fn post_something(&mut self) -> Result {
        match self.rng.u32(..16) {
            0..3 => self.write(),
            3..6 => self.read(None),
            6 | 7 => self.atomic(),
            8 => {
                let ask = Work::fetch_add(self.buffer(8)?, self.remote(CHECKED)?, 0);
                self.post(ask, Kind::FetchAdd, Answer::Checked)
            }
            9..12 if self.messages_sent < self.peer.checked + MAILBOXES => self.write_message(),
            12 if self.lent.is_none() => self.bind(),
            13 if self.peer.offer.is_some() => {
                let key = self.peer.offer.take();
                self.read(key)?;
                self.send(key)
            }
            _ => self.send(None),
        }
    }

    fn send(&mut self, invalidate: Option<Stag>) -> Result {
        let bytes = plan::message(self.plan.seed, self.messages_sent);
        self.messages_sent += 1;
        let work = match invalidate {
            Some(key) => Work::send_and_invalidate(self.gather(bytes)?, key).fenced(),
            None if bytes.len() <= Capacity::default().inline as usize => Work::send(bytes),
            None => Work::send(self.gather(bytes)?),
        };
        let work = if self.rng.bool() { work.solicited() } else { work };
        self.post(work, Kind::Send, Answer::Nothing)
    }

    fn write_message(&mut self) -> Result {
        let number = self.messages_sent;
        self.messages_sent += 1;
        let source = self.gather(plan::message(self.plan.seed, number))?;
        let target = self.remote(mailbox(number))?;
        let work = Work::write_with_immediate(source, target, number.to_be_bytes());
        self.post(work, Kind::Write, Answer::Nothing)
    }

    fn write(&mut self) -> Result {
        let bytes = plan::noise(&mut self.rng);
        let offset = self.rng.usize(..=LONGEST - bytes.len());
        self.peer.scratch[offset..][..bytes.len()].copy_from_slice(bytes);
        // Unfenced, it could overtake an earlier Read (RFC 5040 §5.5).
        let work = Work::write(self.gather(bytes)?, self.remote(SCRATCH + offset)?).fenced();
        self.post(work, Kind::Write, Answer::Nothing)
    }

    fn read(&mut self, window: Option<Stag>) -> Result {
        let len = plan::noise(&mut self.rng).len();
        let offset = self.rng.usize(..=LONGEST - len);
        let mut source = self.remote(SCRATCH + offset)?;
        source.key = window.unwrap_or(source.key);
        let expected = self.peer.scratch[offset..][..len].to_vec();
        self.post(Work::read(self.buffer(len)?, source), Kind::Read, Answer::Bytes(expected))
    }

    fn atomic(&mut self) -> Result {
        let (result, target) = (self.buffer(8)?, self.remote(COUNTER)?);
        let (old, value) = (self.peer.counter, self.rng.u64(..));
        let (work, kind, new) = match self.rng.u32(..3) {
            0 => (Work::fetch_add(result, target, value), Kind::FetchAdd, old.wrapping_add(value)),
            1 => (Work::compare_swap(result, target, old, value), Kind::CompareSwap, value),
            _ => (Work::compare_swap(result, target, !old, value), Kind::CompareSwap, old),
        };
        self.peer.counter = new;
        self.post(work, kind, Answer::Bytes(old.to_ne_bytes().into()))
    }

    /// Binds the window, and either offers it to the peer or takes it back at once.
    fn bind(&mut self) -> Result {
        let scratch = self.region.slice(SCRATCH..MAILBOX)?;
        let (bind, RemoteRegion { key, .. }) =
            Work::bind(&self.window, &scratch, Access::REMOTE_READ);
        self.pair.post(bind.id(self.sends.enter(Kind::Bind, true, Answer::Nothing)))?;
        if self.rng.bool() {
            return self.post(Work::invalidate(key), Kind::Invalidate, Answer::Nothing);
        }
        self.lent = Some(key);
        let offer = Work::immediate((OFFER | u64::from(key.0)).to_be_bytes());
        self.post(offer, Kind::Write, Answer::Nothing)
    }

    fn post(&mut self, work: Work<'_>, kind: Kind, answer: Answer) -> Result {
        // Only a completion shows that a full queue has room again.
        let fills_queue = self.sends.open() + 2 >= self.depth;
        let signaled = fills_queue || !matches!(answer, Answer::Nothing) || self.rng.bool();
        let work = work.id(self.sends.enter(kind, signaled, answer));
        Ok(self.pair.post(if signaled { work } else { work.unsignaled() })?)
    }

    fn post_receive(&mut self) -> Result {
        let id = self.receives.enter(Kind::Receive, true, ());
        Ok(self.pair.post_receive(id, self.buffer(LONGEST)?)?)
    }

    fn check(&mut self, done: Completion) -> Result {
        if done.kind == Kind::Receive {
            if self.receives.settle(&done)?.is_some() {
                self.check_arrival(done)?;
                self.post_receive()?;
            }
            return Ok(());
        }
        let answer = self.sends.settle(&done)?;
        let bytes = done.buffers.iter().next().map_or(&[][..], |buffer| &buffer[..]);
        match answer {
            Some(Answer::Bytes(expected)) => {
                ensure!(bytes == expected, "{done:?} brought the wrong bytes");
                self.sends.totals.checked_bytes += bytes.len() as u64;
            }
            Some(Answer::Checked) => self.peer.checked = u64::from_ne_bytes(bytes.try_into()?),
            Some(Answer::Nothing) | None => {}
        }
        Ok(())
    }

    fn check_arrival(&mut self, done: Completion) -> Result {
        ensure!(!self.peer.has_finished, "{done:?} follows the peer's last message");
        if done.invalidated.is_some() {
            ensure!(done.invalidated == self.lent.take(), "{done:?} revoked the wrong key");
        }
        match done.immediate.map(u64::from_be_bytes) {
            Some(LAST) => self.peer.has_finished = true,
            Some(offer @ OFFER..) => self.peer.offer = Some(Stag(offer as u32)),
            Some(number) => {
                ensure!(number == self.messages_received, "{done:?} is out of order");
                let mut bytes = vec![0; done.len as usize];
                self.region.read(mailbox(number), &mut bytes)?;
                self.check_message(&bytes)?;
            }
            None => self.check_message(&done.into_buffer()?)?,
        }
        Ok(())
    }

    fn check_message(&mut self, bytes: &[u8]) -> Result {
        let number = self.messages_received;
        ensure!(bytes == plan::message(!self.plan.seed, number), "message {number} is wrong");
        self.messages_received += 1;
        self.receives.totals.checked_bytes += bytes.len() as u64;
        Ok(self.region.store_u64(CHECKED, self.messages_received)?)
    }

    fn remote(&self, offset: usize) -> Result<RemoteRegion> {
        Ok(self.peer.memory.ok_or("the peer has not told its key")?.slice(offset as u64..)?)
    }

    fn buffer(&self, len: usize) -> Result<Buffer> {
        let mut buffer = self.pool.take().ok_or("a finished request has kept its buffer")?;
        buffer.set_len(len)?;
        Ok(buffer)
    }

    /// A copy of `bytes`, in one buffer or two.
    fn gather(&mut self, bytes: &[u8]) -> Result<Buffers> {
        let parts = <[_; 2]>::from(bytes.split_at(self.rng.usize(..=bytes.len())));
        let parts = if self.rng.bool() { &parts[..] } else { &[bytes] };
        let copy = |part: &&[u8]| {
            let mut buffer = self.buffer(part.len())?;
            buffer.copy_from_slice(part);
            Ok(buffer)
        };
        parts.iter().map(copy).collect()
    }
}

fn mailbox(message: u64) -> usize {
    MAILBOX + (message % MAILBOXES) as usize * LONGEST
}
