//! Everything under a stream's lock. Its calls return nothing where they would have to wait.

#[cfg(feature = "c-library")]
mod rsockets;
mod send_queue;

use std::{
    io::{self, ErrorKind, IoSlice, IoSliceMut},
    net::Shutdown,
    sync::{Arc, Weak},
};

use iwarp_rnic as rnic;
use iwarp_rsocket::{Stream, Terms};

#[cfg(feature = "c-library")]
pub use self::rsockets::Readiness;
use self::send_queue::SendQueue;
pub(super) use self::send_queue::{CONTROL_SENDS, INLINE};
use super::memory::Memory;
use crate::{
    Completion, End, Error, Kind, QueuePair, Result, Status,
    driver::{self, Driver, Queues, Sleepers, Topic},
};

pub(crate) struct Session {
    /// Dropped before the memory.
    queues: Queues,
    memory: Memory,
    sends: SendQueue,
    /// A client has none until the Reply.
    stream: Option<Stream>,
    /// Whether reading, and writing, have been shut down, perhaps before there was one.
    is_shut: (bool, bool),
    is_established: bool,
    /// Whether the device has been told to finish what is posted, and to disconnect.
    is_closing: bool,
    is_abandoned: bool,
    /// Why this side has ended the connection.
    failure: Option<Arc<io::Error>>,
    /// Every completion has been taken by the time that this is set.
    end: Option<End>,
    sleepers: Sleepers,
    driver: Weak<Driver<Self>>,
    /// From its abandonment to its end, nothing else holds it.
    _keeper: Option<Arc<Driver<Self>>>,
}

impl driver::Session for Session {
    fn advance(&mut self) {
        let has_stream = self.stream.is_some();
        let (reply, end) = self.queues.pair.lifecycle.outcome.get(|outcome| {
            let info = outcome.info.as_ref();
            (
                info.map(|it| (!has_stream).then(|| Terms::parse(&it.private_data))),
                outcome.end.clone(),
            )
        });
        self.is_established = reply.is_some();
        match reply.flatten() {
            Some(Ok(peers)) => self.stream = Some(Stream::new(&self.memory.terms, &peers)),
            Some(Err(refusal)) => self.fail(io::Error::new(ErrorKind::InvalidData, refusal)),
            None => {}
        }
        self.harvest();
        self.end = end;
        self.proceed();
    }

    fn sleepers(&mut self) -> &mut Sleepers {
        &mut self.sleepers
    }

    fn abandon(&mut self) {
        (self.is_abandoned, self._keeper) = (true, self.driver.upgrade());
        self.shut_down(Shutdown::Both);
    }

    fn is_over(&self) -> bool {
        self.is_abandoned && (self.end.is_some() || self.stream.is_none())
    }
}

impl Session {
    pub(super) fn new(
        queues: Queues,
        memory: Memory,
        depth: u16,
        peers: Option<&Terms>,
        driver: Weak<Driver<Self>>,
    ) -> Self {
        Self {
            queues,
            stream: peers.map(|peers| Stream::new(&memory.terms, peers)),
            memory,
            sends: SendQueue::new(depth),
            is_shut: (false, false),
            is_established: false,
            is_closing: false,
            is_abandoned: false,
            failure: None,
            end: None,
            sleepers: Sleepers::default(),
            driver,
            _keeper: None,
        }
    }

    pub(crate) fn pair(&self) -> &QueuePair {
        &self.queues.pair
    }

    /// Completions wait until it is known what they mean.
    fn harvest(&mut self) {
        while self.stream.is_some()
            && let Some(done) = self.queues.completions.take()
        {
            match Completion::from(done) {
                done if done.kind != Kind::Receive => self.sends.completed(&done),
                done if done.status == Status::Success && self.failure.is_none() => {
                    let taken = self.take_word(done);
                    self.unless_failed(taken);
                }
                _ => {}
            }
        }
    }

    fn take_word(&mut self, done: Completion) -> Result<()> {
        let (word, Some(stream)) = (done.into_buffer()?, &mut self.stream) else { return Ok(()) };
        stream
            .arrived(&word, &self.memory)
            .map_err(|it| io::Error::new(ErrorKind::InvalidData, it))?;
        Ok(self.queues.pair.post_receive(0, word)?)
    }

    /// Posts what is due, and wakes whoever can go on.
    fn proceed(&mut self) {
        if self.end.is_some() {
            return self.sleepers.wake_all();
        }
        let Some(stream) = &mut self.stream else { return };
        stream.shut_down(self.is_shut.0, self.is_shut.1);
        let posted = self.sends.post_controls(stream, &self.queues.pair);
        // A disconnect before the connection is up would flush what has been posted.
        if stream.is_finished() && self.is_established && !self.is_closing {
            self.is_closing = true;
            self.queues.pair.disconnect();
        }
        self.unless_failed(posted);
        for (topic, is_ready) in [
            (Topic::Input, self.is_readable()),
            (Topic::Room, self.is_writable()),
            (Topic::Sent, self.sends.is_empty()),
        ] {
            if is_ready {
                self.sleepers.wake(topic);
            }
        }
    }

    fn unless_failed(&mut self, outcome: Result<()>) {
        outcome.unwrap_or_else(|error| self.fail(error.into()));
    }

    fn fail(&mut self, error: io::Error) {
        let failure = self.failure.get_or_insert(Arc::new(error));
        self.queues.pair.backend.abort(rnic::End::Transport(failure.clone()));
    }

    /// The connection may have ended in order before a failure was found.
    fn end(&self) -> Option<End> {
        self.end.clone().map(|end| self.failure.clone().map_or(end, End::Transport))
    }

    /// Whether a client's connection has come about.
    pub(crate) fn connected(&mut self) -> Option<Result<(), End>> {
        if self.stream.is_some() { Some(Ok(())) } else { self.end().map(Err) }
    }

    /// Whether a read would not wait.
    fn is_readable(&self) -> bool {
        let is_ready = |it: &Stream| it.unread_len() > 0 || it.is_done_reading();
        self.end.is_some() || self.stream.as_ref().is_some_and(is_ready)
    }

    /// Whether a write would not.
    fn is_writable(&self) -> bool {
        let has_room = self.sends.has_room() && self.memory.pieces.available() > 0;
        let is_ready = |it: &Stream| it.is_done_writing() || has_room && it.room() > 0;
        self.end.is_some() || self.stream.as_ref().is_some_and(is_ready)
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn unread_len(&self) -> usize {
        self.stream.as_ref().map_or(0, Stream::unread_len)
    }

    /// What has arrived comes before the end, and before any error.
    #[inline]
    pub(crate) fn read(
        &mut self,
        buffers: &mut [IoSliceMut<'_>],
        consumes: bool,
    ) -> Option<io::Result<usize>> {
        match &mut self.stream {
            Some(stream) if stream.unread_len() > 0 => {
                let len = self.memory.copy_unread(stream, buffers);
                if consumes {
                    stream.consume(len);
                    self.proceed();
                }
                Some(Ok(len))
            }
            Some(stream) if stream.is_done_reading() => Some(Ok(0)),
            _ if buffers.iter().all(|buffer| buffer.is_empty()) => Some(Ok(0)),
            _ => match self.end()? {
                // The peer's process has ended.
                End::Closed => Some(Ok(0)),
                end => Some(Err(Error::Ended(end).into())),
            },
        }
    }

    /// The stream, if it can still be written.
    fn open_for_writing(&self) -> Option<io::Result<&Stream>> {
        match (self.end(), &self.stream) {
            (Some(end), _) => Some(Err(Error::Ended(end).into())),
            (None, Some(stream)) if stream.is_done_writing() => {
                Some(Err(ErrorKind::BrokenPipe.into()))
            }
            (None, stream) => stream.as_ref().map(Ok),
        }
    }

    /// Takes as many bytes as there is room for.
    #[inline]
    pub(crate) fn write(&mut self, buffers: &[IoSlice<'_>]) -> Option<io::Result<usize>> {
        if let Err(error) = self.open_for_writing()? {
            return Some(Err(error));
        }
        let (total, mut written) = (buffers.iter().map(|it| it.len()).sum::<usize>(), 0);
        while let Some(stream) = &mut self.stream
            && let len @ 1.. = stream.room().min(self.memory.piece_len).min(total - written)
            && let Some(source) =
                self.sends.stage(buffers, written..written + len, &self.memory.pieces)
        {
            let (place, word) = stream.write(len);
            let posted = self.sends.post((source, place), Some(word), &self.queues.pair);
            self.unless_failed(posted);
            written += len;
            // The transport has usually taken it, and the same buffer is then still in the cache.
            if written < total {
                self.harvest();
            }
        }
        (written > 0 || total == 0).then_some(Ok(written))
    }

    /// Whether the transport has taken all that was written, and the news of a shutdown.
    pub(crate) fn flushed(&mut self) -> Option<io::Result<()>> {
        match self.sends.has_lost_bytes {
            true => Some(Err(Error::Ended(self.end()?).into())),
            false => (self.sends.is_empty() || self.end.is_some()).then_some(Ok(())),
        }
    }

    pub(crate) fn shut_down(&mut self, how: Shutdown) {
        self.is_shut.0 |= how != Shutdown::Write;
        self.is_shut.1 |= how != Shutdown::Read;
        self.proceed();
    }
}
