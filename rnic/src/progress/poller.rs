//! Progress in the threads that poll a CQ, and the worker's checks that they keep polling.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use arrayvec::ArrayVec;

use crate::{
    lock_order,
    os::{clock, thread},
    progress::{
        handover::Handover,
        policy::{self, CONNECTIONS_PER_POLL, DENSE_GAP, EMPTY_POLLS, EMPTY_POLLS_PER_YIELD},
        poll_set::{PollSet, Ready, Sleep, Token},
        watch::{Pollable, Watch},
        worker::{Handler, Workers},
    },
    sync::Mutex,
};

/// In place of a time, during a poll. It lies so far ahead that no gap is seen.
const POLLING: u64 = u64::MAX / 2;

/// A connection, as its CQs see it. Each call is made with no lock held.
pub(crate) trait Member: Send + Sync {
    /// Sends and receives, unless another thread is at it. Returns whether there was input.
    fn poll(&self, may_park: bool) -> bool;

    /// Spins for a Write that the caller is about to watch memory for.
    fn spin_for_write(&self);

    /// Hands the connection back to the worker.
    fn unpark(&self);

    /// The same, in the worker's thread. Returns whether input was waiting.
    fn take_over(&self) -> bool;
}

/// Drives the connections that complete into one CQ. Racing pollers may get its counts and times
/// slightly wrong, which does no harm.
pub(crate) struct Poller {
    state: Mutex<lock_order::Poller, State>,
    handover: Handover,
    workers: Arc<Workers>,
    /// Consecutive polls that have found nothing, and how many of the last ones were dense.
    empty_polls: AtomicU32,
    dense_polls: AtomicU32,
    /// The origin of the times below, which are in nanoseconds.
    epoch: Instant,
    /// When the last poll ended, or [`POLLING`].
    last_poll: AtomicU64,
    /// The sum of the gaps between polls that were not dense, since the worker's last check.
    time_away: AtomicU64,
    /// Whether a poll has begun since that check.
    has_polled: AtomicBool,
    /// Whether input was found at the end of a gap that was not dense.
    has_left_input: AtomicBool,
    /// Whether the taker of the last completion is likely to watch memory next.
    expects_write: AtomicBool,
    /// Whether the program has shown that it would rather sleep than spin.
    sleeps: AtomicBool,
    has_one_member: AtomicBool,
}

#[derive(Default)]
struct State {
    members: HashMap<Token, Entry>,
    /// Opened when there is more than one member to choose from.
    poll_set: Option<PollSet>,
    /// The only member, or the only one that was ready when the poll set was last asked.
    hot: Option<Weak<dyn Member>>,
    direct_reads_left: u32,
    /// The worker's next check, and the time since its previous one.
    check: Option<Watch>,
    interval: Duration,
    backoff: Duration,
    backoff_ends: Option<Instant>,
}

struct Entry {
    member: Weak<dyn Member>,
    source: Pollable,
    interest: Ready,
}

type Due = ArrayVec<Arc<dyn Member>, CONNECTIONS_PER_POLL>;

impl Poller {
    pub(crate) fn new(workers: Arc<Workers>) -> Self {
        Self {
            state: Mutex::default(),
            handover: Handover::default(),
            workers,
            empty_polls: 0.into(),
            dense_polls: 0.into(),
            epoch: clock::now(),
            last_poll: 0.into(),
            time_away: 0.into(),
            has_polled: false.into(),
            has_left_input: false.into(),
            expects_write: false.into(),
            sleeps: false.into(),
            has_one_member: false.into(),
        }
    }

    pub(crate) fn handover(&self) -> &Handover {
        &self.handover
    }

    pub(crate) fn join(
        &self,
        token: Token,
        member: Weak<dyn Member>,
        source: Pollable,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        if let Some(poll_set) = &state.poll_set {
            poll_set.update(&source, token, Ready::empty(), Ready::INPUT)?;
        }
        state.members.insert(token, Entry { member, source, interest: Ready::INPUT });
        self.membership_changed(&mut state);
        Ok(())
    }

    pub(crate) fn leave(&self, token: Token) {
        self.handover.forget(token);
        let _ = self.set_interest(token, Ready::empty());
        let mut state = self.state.lock();
        state.members.remove(&token);
        self.membership_changed(&mut state);
    }

    fn membership_changed(&self, state: &mut State) {
        (state.hot, state.direct_reads_left) = (state.only_member().cloned(), 0);
        self.has_one_member.store(state.hot.is_some(), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn has_one_member(&self) -> bool {
        self.has_one_member.load(Ordering::Relaxed)
    }

    pub(crate) fn set_interest(&self, token: Token, interest: Ready) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let Some(entry) = state.members.get_mut(&token) else { return Ok(()) };
        if let Some(poll_set) = &state.poll_set {
            poll_set.update(&entry.source, token, entry.interest, interest)?;
        }
        entry.interest = interest;
        Ok(())
    }

    /// Gives a turn to the members that may have something to do, and returns whether the CQ then
    /// `has_completions`.
    #[inline]
    pub(crate) fn poll(self: &Arc<Self>, has_completions: impl FnOnce() -> bool) -> bool {
        let mut due = Due::new();
        // If the state stays locked or the poll set fails, the next check has the worker return.
        let Some(Ok(())) = self.state.try_lock().map(|mut state| state.choose(&mut due)) else {
            thread::yield_now();
            return has_completions();
        };
        let may_park = self.handover.stands_aside();
        let was_away = self.begin_poll();
        for member in &due {
            if member.poll(may_park) && was_away && may_park {
                self.has_left_input.store(true, Ordering::Relaxed);
            }
        }
        let has_found = has_completions();
        let count =
            if has_found { 0 } else { self.empty_polls.load(Ordering::Relaxed).wrapping_add(1) };
        self.empty_polls.store(count, Ordering::Relaxed);
        if !has_found && count.is_multiple_of(EMPTY_POLLS_PER_YIELD) {
            thread::yield_now();
        }
        let now = self.end_poll();
        let dense = if was_away { 1 } else { self.dense_polls.load(Ordering::Relaxed) + 1 };
        let dense = dense.min(count).min(EMPTY_POLLS);
        self.dense_polls.store(dense % EMPTY_POLLS, Ordering::Relaxed);
        if dense == EMPTY_POLLS && !may_park && !self.handover.is_armed() {
            self.stand_aside(self.epoch + Duration::from_nanos(now));
        }
        has_found
    }

    /// Returns whether the caller has been away.
    #[inline]
    fn begin_poll(&self) -> bool {
        let now = self.since_epoch(clock::now());
        let gap = self.long_gap(now);
        self.has_polled.store(true, Ordering::Relaxed);
        self.last_poll.store(POLLING, Ordering::Relaxed);
        gap.map(|gap| self.time_away.fetch_add(gap, Ordering::Relaxed)).is_some()
    }

    /// The time since the last poll ended, if that is too long for dense polling.
    #[inline]
    fn long_gap(&self, now: u64) -> Option<u64> {
        let gap = now.saturating_sub(self.last_poll.load(Ordering::Relaxed));
        (gap > DENSE_GAP.as_nanos() as u64).then_some(gap)
    }

    #[inline]
    fn end_poll(&self) -> u64 {
        let now = self.since_epoch(clock::now());
        self.last_poll.store(now, Ordering::Relaxed);
        now
    }

    #[inline]
    fn since_epoch(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.epoch).as_nanos() as u64
    }

    /// Leaves the time that a post has spent sending out of the gap between two polls. The worker
    /// could not have served that connection meanwhile.
    #[inline]
    pub(crate) fn discount(&self, sending: Duration) {
        if self.handover.stands_aside() {
            self.last_poll.fetch_add(sending.as_nanos() as u64, Ordering::Relaxed);
        }
    }

    /// Notes a poll that has found completions without driving anything.
    #[inline]
    pub(crate) fn found_completions(&self) {
        self.empty_polls.store(0, Ordering::Relaxed);
    }

    fn stand_aside(self: &Arc<Self>, now: Instant) {
        let state = &mut *self.state.lock();
        if state.members.is_empty() || state.backoff_ends.is_some_and(|end| now < end) {
            return;
        }
        if state.check.as_ref().is_none_or(|check| !check.worker().is_ours()) {
            let handler: Weak<Self> = Arc::downgrade(self);
            state.check = self.workers.get().ok().map(|worker| Watch::new(worker, handler, None));
        }
        if let Some(check) = &mut state.check
            && self.handover.stand_aside()
        {
            self.time_away.store(0, Ordering::Relaxed);
            self.has_polled.store(false, Ordering::Relaxed);
            self.has_left_input.store(false, Ordering::Relaxed);
            state.interval = policy::FIRST_CHECK;
            check.wake_by(now + state.interval);
        }
    }

    /// Hands the parked members back to the worker, after [`Handover::arm`].
    pub(crate) fn unpark_all(&self) {
        self.for_each_to_unpark(|member| member.unpark());
    }

    fn for_each_to_unpark(&self, mut unpark: impl FnMut(&dyn Member)) {
        while let Some(token) = self.handover.next_to_unpark() {
            let member = self.state.lock().members.get(&token).and_then(|it| it.member.upgrade());
            member.inspect(|member| unpark(&**member));
        }
    }

    pub(crate) fn forbid_spinning(&self) {
        self.sleeps.store(true, Ordering::Relaxed);
    }

    pub(crate) fn may_spin(&self) -> bool {
        !self.sleeps.load(Ordering::Relaxed)
    }

    /// Asks for a [spin](Self::spin_for_write) once the completions have been taken.
    #[inline]
    pub(crate) fn expect_write(&self) {
        self.expects_write.store(self.may_spin(), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn expects_write(&self) -> bool {
        self.expects_write.load(Ordering::Relaxed)
    }

    /// Spinning for one of several members would keep the caller from the others' completions.
    pub(crate) fn spin_for_write(&self) {
        self.expects_write.store(false, Ordering::Relaxed);
        let only = self.state.lock().only_member().and_then(Weak::upgrade);
        if let Some(member) = only {
            self.begin_poll();
            member.spin_for_write();
            self.end_poll();
        }
    }
}

impl State {
    fn only_member(&self) -> Option<&Weak<dyn Member>> {
        self.members.values().next().filter(|_| self.members.len() == 1).map(|entry| &entry.member)
    }

    #[inline]
    fn choose(&mut self, due: &mut Due) -> io::Result<()> {
        if self.members.len() <= 1 || self.direct_reads_left > 0 {
            self.direct_reads_left = self.direct_reads_left.saturating_sub(1);
            due.extend(self.hot.as_ref().and_then(Weak::upgrade));
            return Ok(());
        }
        let poll_set = match &mut self.poll_set {
            Some(poll_set) => poll_set,
            none => {
                let poll_set = PollSet::new()?;
                for (token, entry) in &self.members {
                    poll_set.update(&entry.source, *token, Ready::empty(), entry.interest)?;
                }
                none.insert(poll_set)
            }
        };
        let ready = poll_set.wait::<CONNECTIONS_PER_POLL>(Sleep::No)?;
        due.extend(ready.iter().filter_map(|(token, _)| self.members.get(token)?.member.upgrade()));
        // A member counts as the only busy one once it is the only ready one twice running.
        let was_hot = self.hot.as_ref().map(Weak::as_ptr);
        match due.as_slice() {
            [] if was_hot.is_none() => {}
            [] => self.direct_reads_left = policy::DIRECT_READS,
            [only] if was_hot.is_some_and(|hot| std::ptr::addr_eq(hot, Arc::as_ptr(only))) => {
                self.direct_reads_left = policy::DIRECT_READS;
            }
            [only] => self.hot = Some(Arc::downgrade(only)),
            _ => self.hot = None,
        }
        Ok(())
    }
}

impl Handler for Poller {
    /// The worker's check that polling has been dense for most of the interval.
    fn timed_out(&self, _: Token, now: Instant) {
        let current_gap = self.long_gap(self.since_epoch(now)).unwrap_or(0);
        let time_away =
            Duration::from_nanos(self.time_away.swap(0, Ordering::Relaxed) + current_gap);
        let has_polled = self.has_polled.swap(false, Ordering::Relaxed);
        let has_left_input = self.has_left_input.swap(false, Ordering::Relaxed);
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let Some(check) = &mut state.check else { return };
        check.clear_deadline();
        let is_sparse = time_away > state.interval / 2;
        if self.handover.stands_aside() && has_polled && !is_sparse {
            state.interval = policy::LONGEST_CHECK.min(state.interval * 2);
            state.backoff /= 2;
            return check.wake_by(now + state.interval);
        }
        self.handover.end();
        drop(guard);
        self.empty_polls.store(0, Ordering::Relaxed);
        let mut was_input_waiting = false;
        self.for_each_to_unpark(|member| was_input_waiting |= member.take_over());
        // A poll that outlasts the interval is slow or stuck, but not sparse.
        if is_sparse && (has_left_input || was_input_waiting) {
            let mut state = self.state.lock();
            let grown = state.backoff * policy::BACKOFF_GROWTH;
            state.backoff = grown.clamp(policy::FIRST_BACKOFF, policy::LONGEST_BACKOFF);
            state.backoff_ends = Some(now + state.backoff);
        }
    }
}
