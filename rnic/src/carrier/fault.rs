//! A wrapper that makes a stream slow or silent.
//!
//! It has no thread or timer. Its user asks [what to wait for](Faulty::prepare_to_wait) after each
//! call, and comes back then.

use std::{
    collections::VecDeque,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    carrier::stream::{Path, Shutdown, Stream, would_block},
    lock_order,
    os::{
        clock,
        vectored::{Sink, Source},
    },
    pool::STAGINGS,
    sync::Mutex,
};

/// The bytes that can be under way in each direction, like TCP's window.
const WINDOW: usize = 4 << 20;
const MAX_CHUNK: usize = 256 << 10;
/// What a chunk counts as at least, so that the window bounds memory.
const MIN_CHUNK: usize = 64;
/// At a limited rate, one chunk holds the bytes of this long.
const QUANTUM: Duration = Duration::from_millis(2);
/// How late a wake-up may be without lowering the rate.
const SLACK: Duration = Duration::from_millis(10);

/// What is wrong with the link.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Conditions {
    pub(crate) is_stalled: bool,
    pub(crate) delay: Duration,
    /// Bytes in a second.
    pub(crate) rate: Option<u64>,
    /// The most that one call receives.
    pub(crate) max_read: Option<usize>,
    /// Output is taken, and then kept until this time.
    pub(crate) holds_output_until: Option<Instant>,
}

/// What the user of a stream has to wait for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wait {
    pub(crate) input: bool,
    pub(crate) output: bool,
    pub(crate) deadline: Option<Instant>,
}

#[derive(Debug)]
pub(crate) struct Faulty<S> {
    pub(crate) inner: Arc<S>,
    state: Mutex<lock_order::Delayed, State>,
}

#[derive(Debug, Default)]
struct State {
    conditions: Conditions,
    input: Lane,
    output: Lane,
    /// What has gone wrong with output that had been taken, for the next call to report.
    output_error: Option<io::Error>,
}

/// What is under way in one direction.
#[derive(Debug, Default)]
struct Lane {
    /// Each with the time at which it entered.
    items: VecDeque<(Instant, Item)>,
    size: usize,
    has_ended: bool,
    /// When the rate allows the next chunk to enter.
    free_at: Option<Instant>,
}

#[derive(Debug)]
enum Item {
    /// With the number of them that have left.
    Bytes(Vec<u8>, usize),
    /// The end of the stream, or its failure.
    End(Option<io::Error>),
}

impl Lane {
    /// How many bytes may enter now.
    fn room(&self, conditions: &Conditions, now: Instant) -> usize {
        match conditions.rate {
            _ if !self.is_open() => 0,
            Some(_) if self.free_at.is_some_and(|time| time > now) => 0,
            Some(rate) => ((rate as f64 * QUANTUM.as_secs_f64()) as usize).clamp(1, MAX_CHUNK),
            None => MAX_CHUNK,
        }
    }

    fn is_open(&self) -> bool {
        !self.has_ended && self.size < WINDOW
    }

    fn push(&mut self, bytes: Vec<u8>, conditions: &Conditions, now: Instant) {
        self.free_at = conditions.rate.map(|rate| {
            let start = self.free_at.map_or(now, |time| time.max(now - SLACK));
            start + Duration::from_secs_f64(bytes.len() as f64 / rate as f64)
        });
        self.size += bytes.len().max(MIN_CHUNK);
        self.items.push_back((now, Item::Bytes(bytes, 0)));
    }

    fn end(&mut self, error: Option<io::Error>, now: Instant) {
        self.has_ended = true;
        self.items.push_back((now, Item::End(error)));
    }

    /// Notes that `len` bytes of the first chunk have left.
    fn advance(&mut self, len: usize) {
        if let Some((_, Item::Bytes(bytes, gone))) = self.items.front_mut() {
            *gone += len;
            if *gone == bytes.len() {
                self.size -= bytes.len().max(MIN_CHUNK);
                self.items.pop_front();
            }
        }
    }

    /// When the first item arrives at the other end.
    fn due(&self, conditions: &Conditions) -> Option<Instant> {
        self.items.front().map(|(entered, _)| *entered + conditions.delay)
    }

    /// When more may enter, if only the rate is in the way.
    fn next_room(&self, conditions: &Conditions, now: Instant) -> Option<Instant> {
        self.free_at.filter(|_| self.is_open() && self.room(conditions, now) == 0)
    }

    fn is_clear(&self, conditions: &Conditions) -> bool {
        self.items.is_empty() && conditions.delay.is_zero() && conditions.rate.is_none()
    }
}

impl State {
    fn output_due(&self) -> Option<Instant> {
        let due = self.output.due(&self.conditions)?;
        Some(self.conditions.holds_output_until.map_or(due, |time| time.max(due)))
    }

    fn passes_output(&self) -> bool {
        self.output.is_clear(&self.conditions) && self.conditions.holds_output_until.is_none()
    }
}

impl<S: Stream> Faulty<S> {
    pub(crate) fn new(inner: Arc<S>) -> Self {
        Self { inner, state: Mutex::default() }
    }

    pub(crate) fn set(&self, conditions: Conditions) {
        self.state.lock().conditions = conditions;
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.state.lock().conditions.is_stalled
    }

    /// Passes on the output that is due, and says what a user who wants to do so waits for.
    pub(crate) fn prepare_to_wait(&self, receives: bool, sends: bool) -> Wait {
        let (state, now) = (&mut *self.state.lock(), clock::now());
        if state.conditions.is_stalled {
            return Wait { input: false, output: false, deadline: None };
        }
        self.flush(state, now);
        let (State { conditions, input, output, .. }, due) = (&*state, state.output_due());
        let is_backed_up = due.is_some_and(|due| due <= now);
        let deadlines = [
            input.due(conditions).filter(|_| receives),
            input.next_room(conditions, now).filter(|_| receives),
            due.filter(|_| !is_backed_up),
            output.next_room(conditions, now).filter(|_| sends),
        ];
        Wait {
            input: receives && input.room(conditions, now) > 0,
            output: is_backed_up || sends && output.room(conditions, now) > 0,
            deadline: deadlines.into_iter().flatten().min(),
        }
    }

    /// The output that it has taken and not passed on, for a user who goes on without it.
    pub(crate) fn take_output(&self) -> Vec<u8> {
        let items = std::mem::take(&mut self.state.lock().output).items;
        let chunks = items.iter().map(|(_, item)| match item {
            Item::Bytes(bytes, gone) => &bytes[*gone..],
            Item::End(_) => &[],
        });
        chunks.collect::<Vec<_>>().concat()
    }

    fn flush(&self, state: &mut State, now: Instant) {
        while state.output_due().is_some_and(|due| due <= now) {
            let Some((_, Item::Bytes(bytes, gone))) = state.output.items.front() else {
                state.output.items.pop_front();
                // If this fails, so does the next read.
                let _ = self.inner.shut_down(Shutdown::Output);
                continue;
            };
            match self.inner.send(&[Source::new(&bytes[*gone..])]) {
                Ok(len) => state.output.advance(len),
                Err(error) if would_block(&error) => return,
                Err(error) => (state.output, state.output_error) = (Lane::default(), Some(error)),
            }
        }
    }

    /// Moves what has arrived into the lane, as far as that has room.
    fn fetch(&self, state: &mut State, now: Instant) {
        let State { conditions, input, output_error, .. } = state;
        while let room @ 1.. = input.room(conditions, now) {
            let mut staging = STAGINGS.take();
            let room = room.min(staging.0.len());
            let received = self.inner.receive(&mut [Sink::new(&mut staging.0[..room])]);
            let received = received.map(|len| staging.0[..len].to_vec());
            STAGINGS.give_back(staging);
            match received {
                // The kernel reports an error once, and may have done so to a send.
                Ok(bytes) if bytes.is_empty() => input.end(take_failure(output_error), now),
                Ok(bytes) => input.push(bytes, conditions, now),
                Err(error) if would_block(&error) => return,
                Err(error) => input.end(Some(error), now),
            }
        }
    }
}

/// A send fails with `BrokenPipe` when the peer had closed in an orderly way before.
fn take_failure(error: &mut Option<io::Error>) -> Option<io::Error> {
    error.take().filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
}

impl<S: Stream> Stream for Faulty<S> {
    #[inline(never)]
    fn send(&self, sources: &[Source<'_>]) -> io::Result<usize> {
        let (state, now) = (&mut *self.state.lock(), clock::now());
        if state.conditions.is_stalled {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.flush(state, now);
        state.output_error.take().map_or(Ok(()), Err)?;
        if state.passes_output() {
            return self.inner.send(sources);
        }
        // What is taken counts as sent, and is lost if the process is killed. So none piles up.
        if state.output_due().is_some_and(|due| due <= now) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let (room, mut bytes) = (state.output.room(&state.conditions, now), Vec::new());
        sources.iter().for_each(|source| _ = source.append_to(room - bytes.len(), &mut bytes));
        let len @ 1.. = bytes.len() else { return Err(io::ErrorKind::WouldBlock.into()) };
        state.output.push(bytes, &state.conditions, now);
        Ok(len)
    }

    #[inline(never)]
    fn receive(&self, sinks: &mut [Sink<'_>]) -> io::Result<usize> {
        let (state, now) = (&mut *self.state.lock(), clock::now());
        let conditions = state.conditions;
        if conditions.is_stalled {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let limit = conditions.max_read.unwrap_or(usize::MAX);
        let mut first = sinks[0].first(limit);
        if state.input.is_clear(&conditions) && state.output_error.is_none() {
            return match conditions.max_read {
                Some(_) => self.inner.receive(&mut [first]),
                None => self.inner.receive(sinks),
            };
        }
        self.fetch(state, now);
        let input = &mut state.input;
        let is_due = input.due(&conditions).is_some_and(|due| due <= now);
        match input.items.front_mut().filter(|_| is_due) {
            None => Err(io::ErrorKind::WouldBlock.into()),
            Some((_, Item::End(error))) => error.take().map_or(Ok(0), Err),
            Some((_, Item::Bytes(bytes, gone))) => {
                let len = first.fill(&bytes[*gone..]);
                input.advance(len);
                Ok(len)
            }
        }
    }

    fn shut_down(&self, how: Shutdown) -> io::Result<()> {
        let mut state = self.state.lock();
        if how == Shutdown::Output && (state.conditions.is_stalled || !state.passes_output()) {
            state.output.end(None, clock::now());
            return Ok(());
        }
        self.inner.shut_down(how)
    }

    fn path(&self) -> &dyn Path {
        self.inner.path()
    }
}
