//! The connections that complete into one CQ, and which of them a poll should give a turn.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Weak},
};

use arrayvec::ArrayVec;

use crate::{
    carrier::Carrier,
    progress::{
        policy::{CONNECTIONS_PER_POLL, DIRECT_READS, SCANNED_PER_CQ},
        poll_set::{PollSet, Ready, Sleep, Token},
        watch::Pollable,
    },
};

/// What a poll has done for a member.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Turn {
    pub(crate) has_received: bool,
    /// Whether it may have made a system call, or copied much.
    pub(crate) took_time: bool,
}

/// A connection, as its CQs see it. Each call is made with no lock held.
pub(crate) trait Member: Send + Sync {
    /// Sends and receives, unless another thread is at it.
    fn poll(&self, may_park: bool) -> Turn;

    /// Spins for a Write that the caller is about to watch memory for.
    fn spin_for_write(&self);

    /// Hands the connection back to the worker.
    fn unpark(&self);

    /// The same, in the worker's thread. Returns whether input was waiting.
    fn take_over(&self) -> bool;
}

pub(super) type Due = ArrayVec<Arc<dyn Member>, CONNECTIONS_PER_POLL>;

#[derive(Default)]
pub(super) struct Members {
    /// Those whose descriptors tell when they are ready.
    watched: HashMap<Token, Entry>,
    /// Opened when there is more than one of those to choose from.
    poll_set: Option<PollSet>,
    /// The only one of them, or the only one that was ready when the poll set was last asked.
    hot: Option<Weak<dyn Member>>,
    direct_reads_left: u32,
    /// Those whose rings tell, and the first of them to look at.
    scanned: Vec<Scanned>,
    next_scanned: usize,
}

struct Entry {
    member: Weak<dyn Member>,
    source: Pollable,
    interest: Ready,
}

struct Scanned {
    token: Token,
    entry: Entry,
    carrier: Arc<Carrier>,
}

impl Scanned {
    #[inline]
    fn is_due(&self) -> bool {
        let interest = self.entry.interest;
        interest.contains(Ready::OUTPUT)
            || !interest.is_empty() && self.carrier.rings().is_some_and(|rings| rings.is_ready())
    }
}

impl Members {
    pub(super) fn insert(
        &mut self,
        token: Token,
        member: Weak<dyn Member>,
        source: Pollable,
    ) -> io::Result<()> {
        let entry = Entry { member, source, interest: Ready::INPUT };
        self.update_poll_set(token, &entry, Ready::empty(), entry.interest)?;
        self.watched.insert(token, entry);
        self.forget_hot();
        Ok(())
    }

    pub(super) fn remove(&mut self, token: Token) {
        self.unwatch(token);
        self.scanned.retain(|scanned| scanned.token != token);
    }

    fn unwatch(&mut self, token: Token) -> Option<Entry> {
        let entry = self.watched.remove(&token)?;
        let _ = self.update_poll_set(token, &entry, entry.interest, Ready::empty());
        self.forget_hot();
        Some(entry)
    }

    fn forget_hot(&mut self) {
        let only = self.watched.values().next().filter(|_| self.watched.len() == 1);
        (self.hot, self.direct_reads_left) = (only.map(|entry| entry.member.clone()), 0);
    }

    fn update_poll_set(&self, token: Token, of: &Entry, old: Ready, new: Ready) -> io::Result<()> {
        self.poll_set.as_ref().map_or(Ok(()), |set| set.update(&of.source, token, old, new))
    }

    /// Has polls look at the rings of a member's `carrier`, and returns whether they will.
    pub(super) fn start_scanning(&mut self, token: Token, carrier: Arc<Carrier>) -> bool {
        let entry = (self.scanned.len() < SCANNED_PER_CQ).then(|| self.unwatch(token)).flatten();
        entry.map(|entry| self.scanned.push(Scanned { token, entry, carrier })).is_some()
    }

    pub(super) fn stop_scanning(&mut self, token: Token) {
        if let Some(at) = self.scanned.iter().position(|scanned| scanned.token == token) {
            let entry = self.scanned.swap_remove(at).entry;
            // If this fails, the worker alone serves it.
            let _ = self.update_poll_set(token, &entry, Ready::empty(), entry.interest);
            self.watched.insert(token, entry);
            self.forget_hot();
        }
    }

    /// Those that are scanned, if no other can be.
    pub(super) fn crowd(&self) -> Vec<Arc<dyn Member>> {
        let crowd = self.scanned.iter().filter(|_| self.scanned.len() == SCANNED_PER_CQ);
        crowd.filter_map(|scanned| scanned.entry.member.upgrade()).collect()
    }

    pub(super) fn set_interest(&mut self, token: Token, interest: Ready) -> io::Result<()> {
        if let Some(scanned) = self.scanned.iter_mut().find(|scanned| scanned.token == token) {
            scanned.entry.interest = interest;
        } else if let Some(entry) = self.watched.get(&token) {
            self.update_poll_set(token, entry, entry.interest, interest)?;
            self.watched.entry(token).and_modify(|entry| entry.interest = interest);
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.watched.is_empty() && self.scanned.is_empty()
    }

    pub(super) fn get(&self, token: Token) -> Option<Arc<dyn Member>> {
        let scanned = || self.scanned.iter().find(|it| it.token == token).map(|it| &it.entry);
        self.watched.get(&token).or_else(scanned)?.member.upgrade()
    }

    #[inline]
    pub(super) fn only(&self) -> Option<&Weak<dyn Member>> {
        match (self.watched.len(), &self.scanned[..]) {
            (0, [only]) => Some(&only.entry.member),
            (1, []) => self.hot.as_ref(),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn choose(&mut self, due: &mut Due) -> io::Result<()> {
        if let Some(only) = self.only() {
            due.extend(only.upgrade());
            return Ok(());
        }
        if self.watched.len() <= 1 || self.direct_reads_left > 0 {
            self.direct_reads_left = self.direct_reads_left.saturating_sub(1);
            due.extend(self.hot.as_ref().and_then(Weak::upgrade));
        } else {
            self.ask_poll_set(due)?;
        }
        self.scan(due);
        Ok(())
    }

    /// Each scan begins behind the last that was due, so that none starves.
    #[inline]
    fn scan(&mut self, due: &mut Due) {
        let count = self.scanned.len();
        let first = self.next_scanned.min(count);
        for at in (first..count).chain(0..first) {
            let scanned = &self.scanned[at];
            if !due.is_full() && scanned.is_due() {
                due.extend(scanned.entry.member.upgrade());
                self.next_scanned = at + 1;
            }
        }
    }

    fn ask_poll_set(&mut self, due: &mut Due) -> io::Result<()> {
        let poll_set = match &mut self.poll_set {
            Some(poll_set) => poll_set,
            none => {
                let poll_set = PollSet::new()?;
                for (token, entry) in &self.watched {
                    poll_set.update(&entry.source, *token, Ready::empty(), entry.interest)?;
                }
                none.insert(poll_set)
            }
        };
        // Half of the turns are left for those that are scanned.
        let ready = match self.scanned.is_empty() {
            true => poll_set.wait::<CONNECTIONS_PER_POLL>(Sleep::No)?,
            false => {
                poll_set.wait::<{ CONNECTIONS_PER_POLL / 2 }>(Sleep::No)?.into_iter().collect()
            }
        };
        due.extend(ready.iter().filter_map(|(token, _)| self.watched.get(token)?.member.upgrade()));
        // A member counts as the only busy one once it is the only ready one twice running.
        let was_hot = self.hot.as_ref().map(Weak::as_ptr);
        match due.as_slice() {
            [] if was_hot.is_none() && self.scanned.is_empty() => {}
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
