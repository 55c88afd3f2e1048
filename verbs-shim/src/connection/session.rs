//! Everything under a connection's lock: it takes completions, and posts whatever they make room for.

mod closing;

use std::{io, sync::Weak, time::Duration};

use iwarp_rnic as rnic;

use self::closing::Phase;
use super::{
    messages::Messages,
    quota::Charge,
    request::{RequestId, Results},
    transfer::{Transfer, Transfers},
};
use crate::{
    Buffers, Completion, End, Error, Kind, QueuePair, Result, Status, Wait,
    completion::Ticket,
    driver::{self, Driver, Queues, Sleepers, Topic},
};

pub(super) struct Session {
    pub(super) pair: QueuePair,
    completions: rnic::CompletionQueue<Ticket>,
    pub(super) messages: Messages,
    transfers: Transfers,
    results: Results,
    sleepers: Sleepers,
    last_id: RequestId,
    /// The last message that nobody waits for, until the transport has taken it.
    unawaited: Option<RequestId>,
    phase: Phase,
    linger: Duration,
    /// Whether a message, a part or a transfer has, since the watchdog last looked.
    has_completed: bool,
    is_established: bool,
    /// Every completion has been taken by the time that this is set.
    end: Option<End>,
    driver: Weak<Driver<Self>>,
    _charges: [Charge; 2],
}

/// What a session starts with.
pub(super) struct Start {
    pub(super) queues: Queues,
    pub(super) messages: Messages,
    pub(super) linger: Duration,
    /// For its messages' memory, and for its place among a listener's connections.
    pub(super) charges: [Charge; 2],
}

impl driver::Session for Session {
    fn advance(&mut self) {
        let lifecycle = &self.pair.lifecycle;
        let (is_established, end) = lifecycle.outcome.get(|it| (it.info.is_some(), it.end.clone()));
        while let Some(done) = self.completions.take() {
            self.completed(done.into());
        }
        (self.is_established, self.end) = (is_established, end);
        self.proceed();
    }

    fn sleepers(&mut self) -> &mut Sleepers {
        &mut self.sleepers
    }

    fn abandon(&mut self) {
        self.sleepers.discard(self.transfers.cancel_all());
        // Only its messages outlast it.
        self.pair.backend.software().inspect(|pair| pair.shut_out_peer());
        self.phase = Phase::Dropped(self.phase.take_watchdog());
        self.proceed();
    }

    fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Dropped(_))
            && (self.end.is_some() || self.messages.outbox.is_idle())
    }
}

impl Session {
    pub(super) fn new(start: Start, driver: Weak<Driver<Self>>) -> Self {
        Self {
            pair: start.queues.pair,
            completions: start.queues.completions,
            messages: start.messages,
            transfers: Transfers::default(),
            results: Results::new(),
            sleepers: Sleepers::default(),
            last_id: RequestId::default(),
            unawaited: None,
            phase: Phase::Open,
            linger: start.linger,
            has_completed: false,
            is_established: false,
            end: None,
            driver,
            _charges: start.charges,
        }
    }

    fn completed(&mut self, done: Completion) {
        let id = RequestId(done.id);
        self.has_completed |= done.kind != Kind::Receive && id != RequestId::CREDITS;
        match done.kind {
            Kind::Receive if done.status != Status::Success => {}
            Kind::Receive => {
                let arrived =
                    done.into_buffer().and_then(|it| self.messages.arrived(it, &self.pair));
                self.unless_failed(arrived);
            }
            Kind::Send if id == RequestId::CREDITS => self.messages.credit_sends -= 1,
            Kind::Send => {
                self.unawaited.take_if(|last| *last == id && done.status == Status::Success);
                // Its buffer is needed again, whether or not its future is polled.
                self.conclude(id, done.status, Buffers::default());
            }
            _ => {
                if let Some(done) = self.transfers.completed(done) {
                    self.conclude(id, done.status, done.buffers);
                }
            }
        }
    }

    fn conclude(&mut self, id: RequestId, status: Status, buffers: Buffers) {
        match status {
            Status::Success => return self.set_result(id, Ok(buffers)),
            // The end of the connection says why.
            Status::Flushed => {}
            _ => self.set_result(id, Err(Error::Failed(status))),
        }
        self.sleepers.discard([buffers]);
    }

    fn set_result(&mut self, id: RequestId, result: Result<Buffers>) {
        match self.results.get_mut(&id) {
            Some(slot) => *slot = Some(result),
            None => return self.sleepers.discard(result),
        }
        self.sleepers.wake(Topic::Result(id.0));
    }

    /// Posts what can be posted, and wakes whoever can go on.
    fn proceed(&mut self) {
        if self.end.is_some() {
            self.messages.outbox.clear();
            self.sleepers.discard(self.transfers.cancel_all());
            self.sleepers.wake_all();
        } else {
            let posted = self.post();
            self.unless_failed(posted);
            if !self.messages.inbox.is_empty() {
                self.sleepers.wake(Topic::Input);
            }
            if self.messages.has_room() {
                self.sleepers.wake(Topic::Room);
            }
        }
        self.wind_down();
    }

    fn post(&mut self) -> Result<()> {
        if matches!(self.phase, Phase::Disconnected) {
            return Ok(());
        }
        while let Err((id, refused)) = self.transfers.post(&self.pair) {
            self.sleepers.discard([refused.buffers]);
            self.set_result(id, Err(refused.error));
        }
        self.messages.post_waiting(&self.pair, self.transfers.oldest_unposted())?;
        self.messages.return_credits(&self.pair)
    }

    /// Without the message or the receive that an error has cost, the connection cannot go on.
    fn unless_failed(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.messages.fail(io::Error::from(error), &self.pair);
        }
    }

    pub(super) fn end(&self) -> Option<End> {
        Some(match (self.end.clone()?, &self.messages.failure) {
            (_, Some(failure)) => End::Transport(failure.clone()),
            (end, None) => end,
        })
    }

    /// An error once the connection has ended.
    pub(super) fn check_end(&self) -> Result<()> {
        self.end().map_or(Ok(()), |end| Err(Error::Ended(end)))
    }

    /// Whether a message can be started.
    pub(super) fn has_room(&self) -> Result<bool> {
        self.check_end().map(|()| matches!(self.phase, Phase::Open) && self.messages.has_room())
    }

    /// Starts a message, for which there is room. Its result has to be [taken](Self::take_result) or
    /// [given up](Self::cancel).
    pub(super) fn start_message(&mut self, message: &[u8]) -> RequestId {
        let id = self.push_message(message);
        self.results.insert(id, None);
        id
    }

    /// Starts a message in the place that a permit has kept.
    pub(super) fn start_reserved(&mut self, message: &[u8]) -> Result<()> {
        self.check_end()?;
        if !matches!(self.phase, Phase::Open) {
            return Err(Error::Ended(End::Closed));
        }
        self.unawaited = Some(self.push_message(message));
        Ok(())
    }

    pub(super) fn release_reserved(&mut self) {
        self.messages.outbox.reserved -= 1;
        self.proceed();
    }

    fn push_message(&mut self, message: &[u8]) -> RequestId {
        let (id, barrier) = (self.last_id.advance(), self.transfers.oldest_unposted());
        let sent = self.messages.send(id, message, &self.pair, barrier);
        self.unless_failed(sent);
        id
    }

    /// Starts a transfer. Its result too has to be taken or given up.
    pub(super) fn start_transfer(&mut self, transfer: Transfer) -> RequestId {
        let id = self.last_id.advance();
        self.transfers.push(id, transfer);
        self.results.insert(id, None);
        if !matches!(self.phase, Phase::Open) {
            self.sleepers.discard(self.transfers.cancel(id));
        }
        self.proceed();
        id
    }

    pub(super) fn take_result(&mut self, id: RequestId) -> Option<Result<Buffers>> {
        let result = self.results.get_mut(&id)?.take();
        let result = result.or_else(|| self.check_end().err().map(Err))?;
        self.results.remove(&id);
        Some(result)
    }

    pub(super) fn cancel(&mut self, id: RequestId) {
        self.sleepers.discard(self.results.remove(&id).flatten().and_then(Result::ok));
        self.sleepers.discard(self.transfers.cancel(id));
        self.proceed();
    }

    pub(super) fn take_message(&mut self) -> Option<Vec<u8>> {
        let (message, receive) = self.messages.inbox.take()?;
        let freed = self.messages.free(receive, &self.pair);
        self.unless_failed(freed);
        self.proceed();
        Some(message)
    }

    /// Once no more messages can come: an error unless the connection has ended in order, and
    /// between two of them.
    pub(super) fn end_of_messages(&self) -> Option<Result<()>> {
        Some(match self.end()? {
            End::Closed if self.messages.inbox.is_in_mid_message() => {
                Err(Error::Ended(End::Interrupted(Wait::Frame)))
            }
            end if end.is_orderly() => Ok(()),
            end => Err(Error::Ended(end)),
        })
    }
}
