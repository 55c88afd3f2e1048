//! Connections that no QP owns any more, kept until their last bytes are out.

use std::{
    io,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use iwarp_cm::Linger;

use crate::{
    carrier::{
        Carrier,
        stream::{Shutdown, Stream, would_block},
    },
    lock_order, log,
    os::{
        clock,
        vectored::{Sink, Source},
    },
    pool::STAGINGS,
    progress::{
        exit,
        poll_set::{Ready, Token},
        watch::Watch,
        worker::{Handler, Next, Worker},
    },
    sync::Mutex,
};

/// How long an exit waits for a Reply, in order to answer it with an RTR. A server's program may
/// take any time to decide.
const REPLY_AT_EXIT: Duration = Duration::from_millis(250);

/// Who has ended the connection.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Closer {
    /// The application, which counts on its completed sends. It gets the `linger` anew while they
    /// make progress, or if it `awaits_live_peer` while the peer's host answers.
    Application { linger: Duration, awaits_live_peer: bool },
    /// The peer, a failure or a rejection. Peers can cause any number of these, so they give way
    /// when there is no room.
    Other,
}

struct Lingering(Mutex<lock_order::Linger, Option<State>>);

struct State {
    carrier: Arc<Carrier>,
    rest: Linger,
    closer: Closer,
    deadline: Instant,
    is_half_closed: bool,
    /// What was [undelivered](Self::undelivered) at the last look.
    last_undelivered: usize,
    /// When it was first seen that the process is exiting.
    exit_began: Option<Instant>,
    watch: Watch,
    /// Nobody else keeps it alive.
    _itself: Arc<Lingering>,
}

pub(crate) fn start(worker: Arc<Worker>, carrier: Arc<Carrier>, rest: Linger, closer: Closer) {
    let lingering = Arc::new(Lingering(Mutex::new(None)));
    let handler: Weak<Lingering> = Arc::downgrade(&lingering);
    let mut watch = Watch::new(worker, handler, Some(carrier.clone()));
    watch.delay_exit();
    *lingering.0.lock() = Some(State {
        last_undelivered: rest.output().len() + carrier.path().undelivered(),
        carrier,
        deadline: rest.deadline(),
        rest,
        closer,
        is_half_closed: false,
        exit_began: None,
        watch,
        _itself: lingering.clone(),
    });
    lingering.advance(false);
    if let Closer::Other = closer {
        lingering.make_expendable();
    }
}

impl Lingering {
    fn advance(&self, is_due: bool) {
        self.0.lock().take_if(|state| !state.advance(is_due).unwrap_or(false));
    }

    fn make_expendable(&self) {
        let crowded = self.0.lock().as_ref().and_then(|State { watch, .. }| {
            watch.make_expendable().then(|| watch.worker().clone())
        });
        crowded.map(|worker| worker.make_room());
    }
}

impl State {
    /// Returns whether there is more to do.
    fn advance(&mut self, is_due: bool) -> io::Result<bool> {
        self.transfer()?;
        let (now, is_exiting) = (clock::now(), self.watch.worker().is_exiting());
        let has_sent_all = self.rest.has_sent_all();
        if has_sent_all && !self.rest.wants_input() {
            return Ok(false);
        }
        let not_before = self.rest.not_before().filter(|time| *time > now);
        if has_sent_all && !self.is_half_closed && not_before.is_none() {
            self.is_half_closed = true;
            self.carrier.shut_down(Shutdown::Output)?;
        }
        if is_exiting && is_due && !self.delays_exit(now)
            || now >= self.deadline && !self.renew(now)
        {
            return Ok(false);
        }
        let wanted = Ready::of(self.rest.wants_input(), !self.rest.output().is_empty());
        self.watch.set_interest(self.carrier.prepare_to_wait(wanted))?;
        let deadlines = [not_before, is_exiting.then(|| now + exit::PERIOD)].into_iter().flatten();
        self.watch.wake_by(deadlines.fold(self.deadline, Instant::min));
        Ok(true)
    }

    fn transfer(&mut self) -> io::Result<()> {
        let unless_blocked =
            |error: io::Error| if would_block(&error) { Ok(0) } else { Err(error) };
        self.carrier.woken(Ready::INPUT);
        let mut staging = STAGINGS.take();
        let received = self.carrier.receive(&mut [Sink::new(&mut staging.0)]);
        match received {
            Ok(0) => self.rest.input_closed(),
            Ok(len) => self.rest.receive(&staging.0[..len]),
            Err(_) => {}
        }
        STAGINGS.give_back(staging);
        received.or_else(unless_blocked)?;
        if !self.rest.output().is_empty() {
            let sent = self.carrier.send(&[Source::new(self.rest.output())]);
            self.rest.written(sent.or_else(unless_blocked)?);
        }
        Ok(())
    }

    /// The bytes that the peer's host does not have.
    fn undelivered(&self) -> usize {
        self.rest.output().len() + self.carrier.path().undelivered()
    }

    /// The same, and puts the deadline off if the application's bytes have made progress.
    fn check_progress(&mut self, now: Instant) -> usize {
        let undelivered = self.undelivered();
        if let Closer::Application { linger, .. } = self.closer
            && undelivered < self.last_undelivered
        {
            self.last_undelivered = undelivered;
            self.deadline = now.checked_add(linger).unwrap_or(self.deadline);
        }
        undelivered
    }

    /// An exit waits for the peer's host, and not for its program, which may be stopped.
    fn delays_exit(&mut self, now: Instant) -> bool {
        let began = *self.exit_began.get_or_insert(now);
        self.check_progress(now) > 0
            || !self.is_half_closed && (self.rest.has_sent_all() || now - began < REPLY_AT_EXIT)
    }

    /// Returns whether the connection outlasts its deadline.
    fn renew(&mut self, now: Instant) -> bool {
        let Closer::Application { linger, awaits_live_peer } = self.closer else { return false };
        if self.check_progress(now) == 0 {
            return false;
        }
        if now < self.deadline {
            return true;
        }
        if awaits_live_peer
            && !self.watch.worker().is_exiting()
            && self.carrier.path().check_peer(None).is_ok()
        {
            self.deadline = now + linger;
            return true;
        }
        log::warn(
            Some(self.carrier.path().addresses().peer),
            "the connection was closed before the peer had taken all that was sent, which only the \
             kernel now retries; if the peer is just slow, raise --linger",
        );
        false
    }
}

impl Handler for Lingering {
    fn ready(&self, _: Token, _: Ready) -> Next {
        self.advance(false);
        Next::Unknown
    }

    fn timed_out(&self, _: Token, now: Instant) {
        let is_overdue = self.0.lock().as_mut().is_some_and(|state| {
            state.watch.clear_deadline();
            now >= state.rest.deadline()
        });
        self.advance(true);
        if is_overdue {
            self.make_expendable();
        }
    }

    fn evict(&self) {
        *self.0.lock() = None;
    }

    fn exiting(&self) {
        self.advance(false);
    }
}
