//! The record of a queue's requests, against which each completion is checked.

use std::{collections::VecDeque, fmt, ops::AddAssign};

use iwarp::{Completion, Kind, Status};

use crate::{Result, ensure};

#[derive(Debug)]
struct Entry<T> {
    id: u64,
    kind: Kind,
    signaled: bool,
    note: T,
}

#[derive(Debug)]
pub struct Ledger<T> {
    open: VecDeque<Entry<T>>,
    pub totals: Totals,
}

impl<T> Ledger<T> {
    pub fn new() -> Self {
        Self { open: VecDeque::new(), totals: Totals::default() }
    }

    /// How many requests are not known to have finished.
    pub fn open(&self) -> usize {
        self.open.len()
    }

    /// Records a request, and returns the id to post it with.
    pub fn enter(&mut self, kind: Kind, signaled: bool, note: T) -> u64 {
        let id = self.totals.posted;
        self.totals.posted += 1;
        self.open.push_back(Entry { id, kind, signaled, note });
        id
    }

    /// Strikes off a completion's request, and returns its note if it succeeded.
    pub fn settle(&mut self, done: &Completion) -> Result<Option<T>> {
        let is_healthy = self.totals.failed == 0;
        // Once one request has failed, the unsignaled ones after it are reported too.
        while is_healthy && self.open.front().is_some_and(|it| !it.signaled && it.id < done.id) {
            self.open.pop_front();
        }
        let entry = self.open.pop_front().ok_or_else(|| format!("{done:?} has no request"))?;
        let Entry { id, kind, signaled, note } = entry;
        ensure!((done.id, done.kind) == (id, kind), "{done:?} came in place of {kind:?} {id}");
        if done.status != Status::Success {
            ensure!(done.status == Status::Flushed, "{done:?} failed");
            self.totals.failed += 1;
            return Ok(None);
        }
        ensure!(is_healthy, "{done:?} follows a flushed request");
        ensure!(signaled, "{done:?} was not signaled");
        self.totals.succeeded += 1;
        Ok(Some(note))
    }

    /// Checks that an ended connection owes no completion.
    pub fn close(&self) -> Result {
        let owed = self.open.iter().find(|entry| entry.signaled || self.totals.failed > 0);
        owed.map_or(Ok(()), |it| Err(format!("{:?} {} never completed", it.kind, it.id).into()))
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub posted: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub checked_bytes: u64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, more: Self) {
        self.posted += more.posted;
        self.succeeded += more.succeeded;
        self.failed += more.failed;
        self.checked_bytes += more.checked_bytes;
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { posted, succeeded, failed, checked_bytes } = self;
        write!(f, "{posted} requests, {succeeded} completed, {failed} flushed, ")?;
        write!(f, "{checked_bytes} bytes checked")
    }
}
