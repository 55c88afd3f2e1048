//! The background thread, which sleeps until a socket is ready or a timer runs out, except during
//! a [vigil].
//!
//! It uses epoll directly, level-triggered, so that a turn may stop at its budget and a socket may
//! pass between this thread and a polling one without anybody remembering its readiness.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    mem::MaybeUninit,
    os::fd::OwnedFd,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use rustix::{
    event::epoll::{self, EventData, EventFlags},
    time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec},
};

use crate::{
    exit::{self, Exit},
    limits, log,
    os::{self, descriptor::Private, process::Generation},
    socket::Socket,
    sync::Mutex,
    vigil::{self, Vigil},
};

/// The engine of this process, once something has needed one.
pub(crate) static CURRENT: Mutex<Option<&'static Engine>> = Mutex::new(None);

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Less than a busy thread keeps a core for, and more than one that only wakes briefly.
const TIME_SLICE: Duration = Duration::from_micros(600);
const TIMER: Token = Token(0);
const ZERO: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// When a socket that has been served will be ready again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    /// It has been sent an answer, and its peer may have the next request at hand.
    Soon,
    Unknown,
}

/// Names a [`Watch`]. None is ever reused, and later ones are greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Token(u64);

/// Something that the background thread serves. A call may come when there is nothing to do.
pub(crate) trait Source: Send + Sync {
    /// The socket of a watch may be ready.
    fn ready(&self, _token: Token, _events: EventFlags) -> Next {
        Next::Unknown
    }

    /// The deadline of a watch has passed. This has to call [`Watch::expired`].
    fn timed_out(&self, token: Token, now: Instant);

    /// The watch is [expendable](Watch::make_expendable), and has to give way.
    fn evict(&self) {}

    /// The process is exiting.
    fn exiting(&self) {}
}

#[derive(Debug)]
pub(crate) struct Engine {
    epoll: Private<OwnedFd>,
    timer: Private<OwnedFd>,
    last_token: AtomicU64,
    sources: Mutex<HashMap<Token, Weak<dyn Source>>>,
    deadlines: Mutex<BTreeSet<(Instant, Token)>>,
    /// The watches whose time may be cut short, the oldest first.
    expendable: Mutex<BTreeSet<Token>>,
    /// The sockets of responders that await their first FPDU, and how many they are.
    awaited: (Private<OwnedFd>, AtomicUsize),
    exit: Exit,
    /// Whether every source has been told of the exit.
    exit_announced: AtomicBool,
    /// How many watches an exit waits for.
    delaying_exit: AtomicUsize,
    generation: Generation,
}

pub(crate) fn has_ever_started() -> bool {
    HAS_STARTED.load(Ordering::Relaxed)
}

/// The engine of this process, if it has one.
fn running() -> Option<&'static Engine> {
    CURRENT.lock().filter(|engine| engine.is_ours())
}

impl Engine {
    fn current() -> io::Result<&'static Self> {
        os::process::install_hooks();
        let mut current = CURRENT.lock();
        if let Some(engine) = current.filter(|engine| engine.is_ours()) {
            return Ok(engine);
        }
        let (epoll, awaited) = (new_epoll()?, new_epoll()?);
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = Private::open(|| Ok(time::timerfd_create(TimerfdClockId::Monotonic, flags)?))?;
        epoll::add(&epoll, &timer, EventData::new_u64(TIMER.0), EventFlags::IN)?;
        let (hand_over, handed) = std::sync::mpsc::channel::<&Self>();
        os::thread::spawn("iwarp", move || handed.into_iter().for_each(Self::run))?;
        let engine = Box::leak(Box::new(Self {
            epoll,
            timer,
            last_token: AtomicU64::new(TIMER.0),
            sources: Mutex::default(),
            deadlines: Mutex::default(),
            expendable: Mutex::default(),
            awaited: (awaited, AtomicUsize::new(0)),
            exit: Exit::default(),
            exit_announced: AtomicBool::new(false),
            delaying_exit: AtomicUsize::new(0),
            generation: Generation::current(),
        }));
        HAS_STARTED.store(true, Ordering::Relaxed);
        hand_over.send(engine).map_err(|_| io::Error::other("the background thread has ended"))?;
        Ok(current.insert(engine))
    }

    /// The engine that a child has inherited has no thread, and its locks may be held for ever.
    pub(crate) fn is_ours(&self) -> bool {
        self.generation.is_current()
    }

    fn run(&self) {
        // A real-time thread would keep the application off its core, and never notice.
        let (mut vigil, may_spin) = (Vigil::default(), os::thread::can_be_preempted());
        loop {
            match self.serve(None) {
                Ok(true) if may_spin => vigil.missed(),
                Ok(_) => continue,
                Err(error) => return tracing::error!("the background thread cannot wait: {error}"),
            }
            self.keep_vigil(&mut vigil);
        }
    }

    /// Stays awake while the peers' requests follow each other closely.
    fn keep_vigil(&self, vigil: &mut Vigil) {
        while vigil.is_worthwhile() {
            let (started, preemptions) = (Instant::now(), os::thread::preemptions());
            let has_come = (0..vigil::LOOKS).any(|_| self.serve(Some(&ZERO)) == Ok(true));
            if started.elapsed() > TIME_SLICE && os::thread::preemptions() != preemptions {
                return vigil.backfired();
            }
            if !has_come {
                return vigil.failed();
            }
            vigil.succeeded();
        }
    }

    /// Serves whatever becomes ready in time, and returns whether a request was answered.
    fn serve(&self, timeout: Option<&Timespec>) -> rustix::io::Result<bool> {
        let (mut events, mut answered) = ([MaybeUninit::uninit(); 64], false);
        let ready = match epoll::wait(&self.epoll, &mut events, timeout) {
            Err(rustix::io::Errno::INTR) => return Ok(false),
            waited => waited?.0,
        };
        for event in ready {
            match Token(event.data.u64()) {
                TIMER => self.run_timers(),
                token => self.call(token, |source| {
                    answered |= source.ready(token, event.flags) == Next::Soon
                }),
            }
        }
        if self.exit.has_begun() {
            self.serve_exit();
        }
        Ok(answered)
    }

    fn call(&self, token: Token, call: impl FnOnce(&dyn Source)) {
        let source = self.sources.lock().get(&token).and_then(Weak::upgrade);
        if let Some(source) = source
            && panic::catch_unwind(AssertUnwindSafe(|| call(&*source))).is_err()
        {
            tracing::error!("the background thread panicked while serving a connection");
        }
    }

    fn run_timers(&self) {
        let now = Instant::now();
        loop {
            let mut deadlines = self.deadlines.lock();
            let Some(&(_, token)) = deadlines.first().filter(|(deadline, _)| *deadline <= now)
            else {
                self.set_timer(deadlines.first().map(|(deadline, _)| *deadline));
                break;
            };
            deadlines.pop_first();
            drop(deadlines);
            self.call(token, |source| source.timed_out(token, now));
        }
    }

    fn serve_exit(&self) {
        self.exit.step();
        if !self.exit_announced.swap(true, Ordering::SeqCst) {
            let tokens: Vec<_> = self.sources.lock().keys().copied().collect();
            for token in tokens {
                self.call(token, |source| source.exiting());
                self.exit.step();
            }
            log::print_counts();
        }
        if self.delaying_exit.load(Ordering::Relaxed) == 0 {
            self.exit.finish();
        } else {
            self.reschedule(TIMER, None, Some(Instant::now() + exit::PERIOD));
        }
    }

    /// Setting the timer also clears its readiness.
    fn set_timer(&self, deadline: Option<Instant>) {
        let wait = deadline.map(|deadline| {
            deadline.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1))
        });
        let it_value = wait.and_then(|wait| wait.try_into().ok()).unwrap_or(ZERO);
        let setting = Itimerspec { it_interval: ZERO, it_value };
        // This fails only for the engine that a child has inherited, which has no thread.
        let _ = time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting);
        // That may have undone the call of an exiting thread, which cannot wait for our lock.
        if self.exit.has_begun() && !self.exit_announced.load(Ordering::SeqCst) {
            self.wake_now();
        }
    }

    fn wake_now(&self) {
        let setting =
            Itimerspec { it_interval: ZERO, it_value: Timespec { tv_sec: 0, tv_nsec: 1 } };
        let _ = time::timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting);
    }

    fn reschedule(&self, token: Token, old: Option<Instant>, new: Option<Instant>) {
        let mut deadlines = self.deadlines.lock();
        let first = deadlines.first().copied();
        if let Some(old) = old {
            deadlines.remove(&(old, token));
        }
        deadlines.extend(new.map(|new| (new, token)));
        if deadlines.first().copied() != first {
            self.set_timer(deadlines.first().map(|(deadline, _)| *deadline));
        }
    }

    /// Has the background thread end every connection. This takes no lock.
    pub(crate) fn begin_exit(&self) -> &Exit {
        self.exit.begin();
        self.wake_now();
        &self.exit
    }
}

/// Evicts the oldest [expendable](Watch::make_expendable) watch, and returns whether there was one.
pub(crate) fn make_room() -> bool {
    let Some(engine) = running() else { return false };
    let Some(token) = engine.expendable.lock().pop_first() else { return false };
    engine.call(token, |source| source.evict());
    true
}

pub(crate) fn new_epoll() -> io::Result<Private<OwnedFd>> {
    Private::open(|| Ok(epoll::create(epoll::CreateFlags::CLOEXEC)?))
}

/// A source's claim on the background thread: at most one socket, and one deadline.
#[derive(Debug)]
pub(crate) struct Watch {
    engine: &'static Engine,
    token: Token,
    socket: Option<Arc<Socket>>,
    interest: EventFlags,
    deadline: Option<Instant>,
    delays_exit: bool,
    is_expendable: bool,
    is_awaited: bool,
}

impl Watch {
    /// Starts the background thread, if this is the first.
    pub(crate) fn new(source: Weak<dyn Source>, socket: Option<Arc<Socket>>) -> io::Result<Self> {
        let engine = Engine::current()?;
        let token = Token(engine.last_token.fetch_add(1, Ordering::Relaxed) + 1);
        engine.sources.lock().insert(token, source);
        let interest = EventFlags::empty();
        Ok(Self {
            engine,
            token,
            socket,
            interest,
            deadline: None,
            delays_exit: false,
            is_expendable: false,
            is_awaited: false,
        })
    }

    pub(crate) fn token(&self) -> Token {
        self.token
    }

    /// A socket of no interest leaves epoll altogether, or its errors would still be reported.
    #[inline]
    pub(crate) fn set_interest(&mut self, interest: EventFlags) -> io::Result<()> {
        let Some(socket) = self.socket.as_deref().filter(|_| interest != self.interest) else {
            return Ok(());
        };
        let (epoll, data) = (&self.engine.epoll, EventData::new_u64(self.token.0));
        match (self.interest.is_empty(), interest.is_empty()) {
            (true, _) => epoll::add(epoll, socket, data, interest)?,
            (_, true) => epoll::delete(epoll, socket)?,
            _ => epoll::modify(epoll, socket, data, interest)?,
        }
        self.interest = interest;
        Ok(())
    }

    /// Asks to be woken no later than `deadline`. An earlier one stands: waking in vain once
    /// costs less than moving a timer for every message.
    #[inline]
    pub(crate) fn wake_by(&mut self, deadline: Instant) {
        if self.deadline.is_none_or(|current| deadline < current) {
            self.engine.reschedule(self.token, self.deadline.replace(deadline), Some(deadline));
        }
    }

    /// Asks to be woken no later than `latest`, and forgets a deadline before `earliest`.
    pub(crate) fn wake_between(&mut self, earliest: Instant, latest: Instant) {
        if self.deadline.is_none_or(|current| !(earliest..=latest).contains(&current)) {
            self.engine.reschedule(self.token, self.deadline.replace(latest), Some(latest));
        }
    }

    /// Forgets the deadline, whether it has passed or is no longer wanted.
    pub(crate) fn expired(&mut self) {
        if let Some(deadline) = self.deadline.take() {
            self.engine.reschedule(self.token, Some(deadline), None);
        }
    }

    /// Lets this watch be evicted, to make room. Returns whether there are too many such.
    pub(crate) fn make_expendable(&mut self) -> bool {
        self.is_expendable = true;
        let mut expendable = self.engine.expendable.lock();
        expendable.insert(self.token);
        expendable.len() > limits::EXPENDABLE_SOCKETS
    }

    /// Makes an exit of the process wait for this watch to be dropped.
    pub(crate) fn delay_exit(&mut self) {
        self.delays_exit = true;
        self.engine.delaying_exit.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn is_exiting(&self) -> bool {
        self.engine.exit.has_begun()
    }

    /// Says whether the socket is among those that [`Self::serve_awaited`] reads.
    pub(crate) fn set_awaited(&mut self, is_awaited: bool) -> io::Result<()> {
        let Some(socket) = self.socket.as_deref().filter(|_| is_awaited != self.is_awaited) else {
            return Ok(());
        };
        let (epoll, count) = &self.engine.awaited;
        if is_awaited {
            epoll::add(epoll, socket, EventData::new_u64(self.token.0), EventFlags::IN)?;
            count.fetch_add(1, Ordering::SeqCst);
        } else {
            count.fetch_sub(1, Ordering::SeqCst);
            let _ = epoll::delete(epoll, socket);
        }
        self.is_awaited = is_awaited;
        Ok(())
    }

    /// Gives a turn to each responder whose first FPDU may have arrived.
    pub(crate) fn serve_awaited(&self) {
        let (epoll, count) = &self.engine.awaited;
        let mut events = [MaybeUninit::uninit(); 64];
        for _ in 0..count.load(Ordering::SeqCst).div_ceil(events.len()) {
            let Ok((ready, _)) = epoll::wait(epoll, &mut events, Some(&ZERO)) else { return };
            if ready.is_empty() {
                return;
            }
            for token in ready.iter().map(|event| Token(event.data.u64())) {
                self.engine.call(token, |source| _ = source.ready(token, EventFlags::IN));
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if !self.engine.is_ours() {
            return;
        }
        let _ = self.set_interest(EventFlags::empty());
        let _ = self.set_awaited(false);
        self.expired();
        self.engine.sources.lock().remove(&self.token);
        if self.is_expendable {
            self.engine.expendable.lock().remove(&self.token);
        }
        if self.delays_exit {
            self.engine.delaying_exit.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

/// The events to wait for.
#[inline]
pub(crate) fn interest(input: bool, output: bool) -> EventFlags {
    let mut flags = EventFlags::empty();
    flags.set(EventFlags::IN, input);
    flags.set(EventFlags::OUT, output);
    flags
}
