//! Progress in the thread that polls a completion queue.

mod lease;

use std::{
    collections::HashMap,
    io,
    mem::MaybeUninit,
    os::fd::OwnedFd,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use arrayvec::ArrayVec;
use rustix::event::{
    Timespec,
    epoll::{self, EventData, EventFlags},
};

pub(crate) use self::lease::{Lease, MemberId};
use crate::{
    engine::{self, Source, Token, Watch},
    os::descriptor::Private,
    socket::Socket,
    sync::Mutex,
};

/// How many polls in a row must find nothing before the caller is trusted to keep polling. A
/// program that polls once and then watches memory depends on the background thread.
const POLLS_TO_EARN_A_LEASE: u32 = 12;
/// Two pollers on one core would otherwise take turns by the time slice.
const POLLS_PER_YIELD: u32 = 64;
/// A lease starts short, for a caller that soon stops, and grows while it is renewed, since each
/// check takes the core from the caller.
const FIRST_TERM: Duration = Duration::from_micros(500);
const LONGEST_TERM: Duration = Duration::from_millis(8);
/// How many times the only busy connection among many is read between two looks at the others.
const DIRECT_READS: u32 = 7;
const MEMBERS_PER_POLL: usize = 16;

/// A connection, as its completion queues see it.
pub(crate) trait Member: Send + Sync {
    /// Sends and receives, unless another thread is at it. With `leased`, also asks the
    /// background thread to stand aside.
    fn drive(&self, leased: bool);

    /// Prepares for a caller that may watch memory next. Returns whether that is likely enough to
    /// end the lease.
    fn await_write(&self, is_alone: bool) -> bool;

    /// Hands the connection back to the background thread.
    fn recall(&self);

    /// The same, unless its lock is held. Returns whether it did.
    fn try_recall(&self) -> bool;
}

/// The connections that complete into one queue.
#[derive(Debug, Default)]
pub(crate) struct PollSet {
    state: Mutex<State>,
    lease: Lease,
    /// Consecutive polls that found nothing. Racing pollers may miscount, which does no harm.
    empty_polls: AtomicU32,
    /// The member of a recent completion, if the caller may watch for its peer's Write; or 0.
    awaited: AtomicU64,
    /// Whether the program has shown that it would rather sleep than spin.
    sleeps: AtomicBool,
}

#[derive(Debug, Default)]
struct State {
    members: HashMap<MemberId, Entry>,
    /// Opened when there is more than one member to choose from.
    epoll: Option<Private<OwnedFd>>,
    /// The only member, or the only one that was ready when epoll was last asked.
    hot: Option<Weak<dyn Member>>,
    direct_reads_left: u32,
    timer: Option<Watch>,
    term: Duration,
}

#[derive(Debug)]
struct Entry {
    member: Weak<dyn Member>,
    socket: Arc<Socket>,
    interest: EventFlags,
}

impl Entry {
    fn add_to(&self, epoll: &OwnedFd, id: MemberId) -> io::Result<()> {
        Ok(epoll::add(epoll, &self.socket, EventData::new_u64(id.0), self.interest)?)
    }
}

impl PollSet {
    pub(crate) fn lease(&self) -> &Lease {
        &self.lease
    }

    pub(crate) fn join(
        &self,
        id: MemberId,
        member: Weak<dyn Member>,
        socket: Arc<Socket>,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        let entry = Entry { member, socket, interest: EventFlags::IN };
        if let Some(epoll) = &state.epoll {
            entry.add_to(epoll, id)?;
        }
        state.members.insert(id, entry);
        state.membership_changed();
        Ok(())
    }

    pub(crate) fn leave(&self, id: MemberId) {
        self.lease.forget(id);
        let mut state = self.state.lock();
        if let (Some(entry), Some(epoll)) = (state.members.remove(&id), &state.epoll) {
            let _ = epoll::delete(epoll, &entry.socket);
        }
        state.membership_changed();
    }

    pub(crate) fn set_interest(&self, id: MemberId, interest: EventFlags) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let Some(entry) = state.members.get_mut(&id) else { return Ok(()) };
        entry.interest = interest;
        if let Some(epoll) = &state.epoll {
            epoll::modify(epoll, &entry.socket, EventData::new_u64(id.0), interest)?;
        }
        Ok(())
    }

    /// Gives a turn to the members that may have something to do.
    #[inline]
    pub(crate) fn drive(&self) {
        let mut due = ArrayVec::new();
        match self.state.try_lock().map(|mut state| state.choose(&mut due)) {
            Some(Ok(())) => self.lease.renew(),
            // The lease runs out, and the background thread does the work.
            Some(Err(_)) | None => return,
        }
        let leased = self.lease.is_held();
        due.iter().for_each(|member| member.drive(leased));
    }

    #[inline]
    pub(crate) fn found_something(&self) {
        self.empty_polls.store(0, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn found_nothing(self: &Arc<Self>) {
        let count = self.empty_polls.load(Ordering::Relaxed).wrapping_add(1);
        self.empty_polls.store(count, Ordering::Relaxed);
        if count.is_multiple_of(POLLS_TO_EARN_A_LEASE) && self.lease.is_available() {
            self.take_lease();
        }
        if count.is_multiple_of(POLLS_PER_YIELD) {
            thread::yield_now();
        }
    }

    pub(crate) fn forbid_spinning(&self) {
        self.sleeps.store(true, Ordering::Relaxed);
    }

    pub(crate) fn may_spin(&self) -> bool {
        !self.sleeps.load(Ordering::Relaxed)
    }

    /// A program that sleeps on the queue is not one that watches memory.
    pub(crate) fn expect_write(&self, id: MemberId) {
        if self.may_spin() {
            self.awaited.store(id.0, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(crate) fn expects_write(&self) -> bool {
        self.awaited.load(Ordering::Relaxed) != 0
    }

    /// Prepares for a caller that has taken the last completion, and may watch memory next.
    pub(crate) fn await_write(&self) {
        let state = self.state.lock();
        let member = state.member(MemberId(self.awaited.swap(0, Ordering::Relaxed)));
        // Spinning for one member would keep the caller from the others' completions.
        let is_alone = state.members.len() == 1;
        drop(state);
        if member.is_some_and(|member| member.await_write(is_alone)) && self.lease.is_held() {
            self.give_up_lease();
        }
    }

    /// A poll waits for no connection's lock: its caller may hold one, while it posts.
    fn give_up_lease(&self) {
        self.lease.give_up();
        while let Some(id) = self.lease.next_due() {
            let member = self.state.lock().member(id);
            if member.is_some_and(|member| !member.try_recall()) {
                self.lease.still_due(id);
                if let Some(timer) = &mut self.state.lock().timer {
                    timer.wake_by(Instant::now());
                }
                return;
            }
        }
    }

    fn take_lease(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        if state.members.is_empty() || state.members.len() > 1 && state.epoll.is_none() {
            return;
        }
        if state.timer.is_none() {
            let source: Weak<Self> = Arc::downgrade(self);
            state.timer = Watch::new(source, None).ok();
        }
        if let Some(timer) = &mut state.timer
            && self.lease.take()
        {
            state.term = FIRST_TERM;
            timer.wake_by(Instant::now() + state.term);
        }
    }

    /// Hands members back to the background thread. No connection's lock may be held.
    pub(crate) fn recall(&self) {
        while let Some(id) = self.lease.next_due() {
            let member = self.state.lock().member(id);
            member.inspect(|member| member.recall());
        }
    }
}

impl State {
    fn member(&self, id: MemberId) -> Option<Arc<dyn Member>> {
        self.members.get(&id)?.member.upgrade()
    }

    fn membership_changed(&mut self) {
        let only = (self.members.len() == 1).then(|| self.members.values().next()).flatten();
        self.hot = only.map(|entry| entry.member.clone());
        self.direct_reads_left = 0;
    }

    #[inline]
    fn choose(&mut self, due: &mut ArrayVec<Arc<dyn Member>, MEMBERS_PER_POLL>) -> io::Result<()> {
        if self.members.len() <= 1 || self.direct_reads_left > 0 {
            self.direct_reads_left = self.direct_reads_left.saturating_sub(1);
            due.extend(self.hot.as_ref().and_then(Weak::upgrade));
            return Ok(());
        }
        let epoll = match &mut self.epoll {
            Some(epoll) => epoll,
            none => {
                let epoll = engine::new_epoll()?;
                self.members.iter().try_for_each(|(id, entry)| entry.add_to(&epoll, *id))?;
                none.insert(epoll)
            }
        };
        let mut events = [MaybeUninit::uninit(); MEMBERS_PER_POLL];
        let (ready, _) = epoll::wait(&*epoll, &mut events, Some(&Timespec::default()))?;
        let entries = ready.iter().filter_map(|it| self.members.get(&MemberId(it.data.u64())));
        due.extend(entries.filter_map(|entry| entry.member.upgrade()));
        // A member counts as the only busy one once it is the only ready one twice running.
        let was_hot = self.hot.as_ref().map(Weak::as_ptr);
        match due.as_slice() {
            [] if was_hot.is_none() => {}
            [] => self.direct_reads_left = DIRECT_READS,
            [only] if was_hot.is_some_and(|hot| std::ptr::addr_eq(hot, Arc::as_ptr(only))) => {
                self.direct_reads_left = DIRECT_READS;
            }
            [only] => self.hot = Some(Arc::downgrade(only)),
            _ => self.hot = None,
        }
        Ok(())
    }
}

impl Source for PollSet {
    fn timed_out(&self, _: Token, now: Instant) {
        let mut state = self.state.lock();
        state.term = LONGEST_TERM.min(state.term * 2);
        let next_check = now + state.term;
        let Some(timer) = &mut state.timer else { return };
        timer.expired();
        if !self.lease.end_unless_renewed() {
            return timer.wake_by(next_check);
        }
        drop(state);
        self.found_something();
        self.recall();
    }
}
