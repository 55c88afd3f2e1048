//! A queue pair's requests, from their checks to their completions.

use std::sync::Weak;

use iwarp_rdmap::{Delivery, Outcome, Request};

use super::{Capacity, Event, QueuePairOptions, batch::Loans, watcher::Watcher};
use crate::{
    Access, Action, Addresses, Atomic, Completion, Domain, End, Error, Kind, Operation, Outlet,
    Payload, Refused, Semantics, Sge, SharedReceiveQueue, Stag, Status, Work, limits,
    memory::{List, PendingBind, Piece, Spares, StreamId, keys},
    progress::MemberId,
    receive_queue::{Place, Receive, ReceiveQueue, Waiter},
};

/// What the protocol crates carry for each request.
#[derive(Debug)]
pub(super) struct Posted<T> {
    tag: T,
    signaled: bool,
    pub(super) local: Local,
}

/// The part of a request that concerns this side's memory.
#[derive(Debug)]
pub(super) enum Local {
    List(List),
    Inline(Vec<u8>),
    Bind(Box<PendingBind>),
    Invalidate(Stag),
    /// It names memory that it may not use, and fails in its turn.
    Faulty(Kind, Box<Error>),
}

/// What a queue pair makes of losing its peer.
#[derive(Debug, Default)]
pub(super) enum Solitude {
    #[default]
    Reported,
    /// It will keep quiet, unless a send fails.
    Tolerated,
    /// It is keeping quiet about this end.
    Begun(Box<End>),
}

pub(super) struct Queues<T> {
    pub(super) semantics: Semantics,
    /// What was wrong with the request or receive that has failed on this side.
    pub(super) fault: Option<Box<str>>,
    pub(super) solitude: Solitude,
    pub(super) remote_rights: Access,
    pub(super) confirms_writes: bool,
    pub(super) domain: Domain,
    pub(super) stream: StreamId,
    pub(super) cache: keys::Cache,
    number: u32,
    capacity: Capacity,
    pub(super) sends: Outlet<T>,
    pub(super) receives: Outlet<T>,
    own_receives: ReceiveQueue<T>,
    shared_receives: Option<SharedReceiveQueue<T>>,
    /// The queue pair, for the shared receive queue's line, and its place there.
    pub(super) waiter: Option<Weak<dyn Waiter>>,
    place: Option<Place>,
    /// The receive that is being filled.
    pub(super) current: Option<Receive<T>>,
    /// Requests that have passed their checks, and wait for the rest of their batch to do so.
    pub(super) tentative: Vec<Request<Posted<T>>>,
    spare_lists: Spares<Piece>,
    spare_bytes: Spares<u8>,
    /// Those of the batch that is being filled.
    pub(super) loans: Loans,
    pub(super) addresses: Option<Addresses>,
    pub(super) observer: Box<dyn FnMut(Event<'_>) + Send>,
    /// Whether completions and events are discarded.
    pub(super) silent: bool,
    pub(super) overflowed: bool,
    pub(super) member: MemberId,
    pub(super) watcher: Watcher,
}

impl<T> Queues<T> {
    pub(super) fn new(
        options: QueuePairOptions<T>,
        observer: Box<dyn FnMut(Event<'_>) + Send>,
    ) -> Result<Self, Error> {
        let Capacity { sends, receives, send_sges, receive_sges, inline } = options.capacity;
        Error::check_limit("the depth of the send queue", sends.into(), limits::QUEUE_DEPTH)?;
        Error::check_limit("the number of gather entries", send_sges.into(), limits::SGES)?;
        Error::check_limit("the length of inline data", inline.into(), limits::INLINE)?;
        let own_receives = match options.shared_receives {
            Some(_) => ReceiveQueue::new(0, 0, options.semantics)?,
            None => ReceiveQueue::new(receives, receive_sges, options.semantics)?,
        };
        Ok(Self {
            semantics: options.semantics,
            fault: None,
            solitude: Solitude::Reported,
            remote_rights: Access::all(),
            confirms_writes: false,
            domain: options.domain,
            stream: StreamId::new(),
            cache: keys::Cache::default(),
            number: options.number,
            capacity: options.capacity,
            sends: Outlet::new(options.send_queue),
            receives: Outlet::new(options.receive_queue),
            own_receives,
            shared_receives: options.shared_receives,
            waiter: None,
            place: None,
            current: None,
            tentative: Vec::new(),
            spare_lists: Vec::new(),
            spare_bytes: Vec::new(),
            loans: Loans::default(),
            addresses: None,
            observer,
            silent: false,
            overflowed: false,
            member: MemberId(0),
            watcher: Watcher::default(),
        })
    }

    /// Forgets the last connection.
    pub(super) fn reset(&mut self) {
        (self.stream, self.remote_rights) = (StreamId::new(), Access::all());
        (self.confirms_writes, self.watcher) = (false, Watcher::default());
        self.sends.forget();
        self.receives.forget();
        (self.addresses, self.silent, self.overflowed) = (None, false, false);
        self.fault = None;
    }

    pub(super) fn shares_receives(&self) -> bool {
        self.shared_receives.is_some()
    }

    /// Notes that the program posts, and may arm its queues only afterwards.
    #[inline]
    pub(super) fn begin_posting(&self) {
        if self.semantics.arms_retroactively {
            self.sends.queue.count_from_now();
            self.receives.queue.count_from_now();
        }
    }

    pub(super) fn withdraw_completions(&mut self) {
        if self.semantics.withdraws_completions {
            self.sends.withdraw();
            self.receives.withdraw();
        }
    }

    #[inline]
    pub(super) fn send_room(&mut self, pending: usize) -> usize {
        (self.capacity.sends as usize)
            .saturating_sub(pending + self.tentative.len() + self.sends.unpolled())
    }

    #[inline]
    pub(super) fn prepare(
        &mut self,
        work: Work<'_, T>,
        pending: usize,
    ) -> Result<Request<Posted<T>>, Refused<T>> {
        let Work { action, signaled, fence, tag } = work;
        match self.check(action, pending) {
            Ok((operation, local, len)) => {
                let operation = match operation {
                    Operation::Write(to) if signaled && self.confirms_writes => {
                        Operation::ConfirmedWrite(to)
                    }
                    other => other,
                };
                Ok(Request { operation, len, fence, tag: Posted { tag, signaled, local } })
            }
            // The fence lets the requests before it finish.
            Err(error) if self.semantics.defers_key_errors && error.is_key_error() => {
                let kind = match action {
                    Action::Transfer(operation, _) => kind_of(operation),
                    _ => Kind::Bind,
                };
                let tag = Posted { tag, signaled, local: Local::Faulty(kind, Box::new(error)) };
                Ok(Request { operation: Operation::Local, len: 0, fence: true, tag })
            }
            Err(error) => Err(Refused { error, tag }),
        }
    }

    #[inline]
    fn check(
        &mut self,
        action: Action<'_>,
        pending: usize,
    ) -> Result<(Operation, Local, u32), Error> {
        if self.send_room(pending) == 0 {
            return Err(Error::QueueFull);
        }
        let (operation, payload) = match action {
            Action::Transfer(operation, payload) => (operation, payload),
            Action::Bind(binding) => {
                let bind = PendingBind::new(binding, &self.domain, &mut self.cache)?;
                return Ok((Operation::Local, Local::Bind(Box::new(bind)), 0));
            }
            Action::Invalidate(key) => return Ok((Operation::Local, Local::Invalidate(key), 0)),
        };
        let (local, len) = self.take_payload(payload, operation.has_response())?;
        match operation {
            Operation::Local | Operation::ConfirmedWrite(_) => {
                Err(Error::Invalid("this operation is the queue pair's own to choose"))
            }
            Operation::Atomic(..) if len != Atomic::WIDTH => {
                Err(Error::Invalid("an atomic needs a buffer of exactly 8 bytes"))
            }
            Operation::Immediate { write: None, .. } if len > 0 => {
                Err(Error::Invalid("iWARP has no Send with immediate data; use a Write"))
            }
            _ => Ok((operation, local, len)),
        }
    }

    #[inline]
    fn take_payload(&mut self, payload: Payload<'_>, is_sink: bool) -> Result<(Local, u32), Error> {
        match payload {
            Payload::Registered(sges) => {
                let count = sges.len() as u64;
                Error::check_limit("the number of gather entries", count, self.capacity.send_sges)?;
                let needed = if is_sink { Access::LOCAL_WRITE } else { Access::empty() };
                let (list, len) = List::resolve(
                    sges,
                    needed,
                    &self.domain,
                    &mut self.cache,
                    &mut self.spare_lists,
                )?;
                Ok((Local::List(list), len))
            }
            Payload::Inline(_) if is_sink => {
                Err(Error::Invalid("a Read or atomic cannot be inline"))
            }
            Payload::Inline(slices) => {
                let len = slices.iter().map(|slice| slice.len() as u64).sum();
                Error::check_limit("the length of inline data", len, self.capacity.inline)?;
                let mut bytes = self.spare_bytes.pop().unwrap_or_default();
                bytes.clear();
                slices.iter().for_each(|slice| bytes.extend_from_slice(slice));
                Ok((Local::Inline(bytes), len as u32))
            }
        }
    }

    #[inline]
    pub(super) fn complete_send(&mut self, request: Request<Posted<T>>, outcome: Outcome) {
        let Posted { tag, signaled, local } = request.tag;
        let kind = match &local {
            Local::List(_) | Local::Inline(_) => kind_of(request.operation),
            Local::Bind(_) => Kind::Bind,
            Local::Invalidate(_) => Kind::Invalidate,
            Local::Faulty(kind, _) => *kind,
        };
        if outcome == Outcome::LocalFailure {
            self.fault = Some(match &local {
                Local::Faulty(_, error) => format!("{error}; check its lkey, address and length").into(),
                Local::Bind(_) | Local::Invalidate(_) => "its key is not in a state for that".into(),
                _ if request.operation.has_response() => {
                    "its memory was deregistered, or the connection allows no Reads; connect with an \
                     initiator depth above 0".into()
                }
                _ => "its memory was deregistered; wait for its completion first".into(),
            });
        }
        match local {
            Local::List(list) => self.spare_lists.extend(list.into_spare()),
            Local::Inline(bytes) => self.spare_bytes.push(bytes),
            Local::Bind(_) | Local::Invalidate(_) | Local::Faulty(..) => {}
        }
        let status = match outcome {
            Outcome::Done if !signaled => return,
            Outcome::Done => Status::Success,
            Outcome::LocalFailure => Status::LocalFailure,
            Outcome::Refused(cause) => Status::Refused(cause),
            _ if matches!(self.solitude, Solitude::Reported) => Status::Flushed,
            _ => Status::PeerLost,
        };
        if status != Status::Success && matches!(self.solitude, Solitude::Tolerated) {
            self.solitude = Solitude::Reported;
        }
        let len = if status == Status::Success { request.len } else { 0 };
        self.push(Completion { len, ..Completion::new(tag, kind, status, self.number) });
    }

    #[inline]
    pub(super) fn post_receive(&mut self, sges: &[Sge], tag: T) -> Result<(), Refused<T>> {
        if self.shared_receives.is_some() {
            let error = Error::Invalid("this queue pair takes its receives from a shared queue");
            return Err(Refused { error, tag });
        }
        let taken = usize::from(self.current.is_some()) + self.receives.unpolled();
        self.own_receives.post(sges, tag, taken, &self.domain, &mut self.cache)
    }

    /// The receive that is being filled, or else the next.
    #[inline]
    pub(super) fn current_receive(&mut self) -> Option<&Receive<T>> {
        if self.current.is_none() {
            self.current = match (&self.shared_receives, &self.waiter) {
                (Some(shared), Some(waiter)) => shared.take(waiter, &mut self.place),
                _ => self.own_receives.posted.pop_front(),
            };
        }
        self.current.as_ref()
    }

    pub(super) fn leave_line(&mut self) {
        if let (Some(shared), Some(place)) = (&self.shared_receives, self.place.take()) {
            shared.leave_line(place);
        }
    }

    #[inline]
    pub(super) fn complete_receive(&mut self, status: Status, delivery: Delivery) {
        let Some(Receive { tag, list, .. }) = self.current.take() else { return };
        match (list.into_spare(), &self.shared_receives) {
            (Some(spare), Some(shared)) => shared.recycle(spare),
            (spare, _) => self.own_receives.spares.extend(spare),
        }
        let Delivery { len, solicited, invalidated, immediate, .. } = delivery;
        let completion = Completion::new(tag, Kind::Receive, status, self.number);
        self.push(Completion { len, solicited, invalidated, immediate, ..completion });
    }

    /// Reports an end that has been kept quiet.
    pub(super) fn end_solitude(&mut self) {
        if let Solitude::Begun(_) = self.solitude
            && let Solitude::Begun(end) = std::mem::take(&mut self.solitude)
        {
            iwarp_cm::Host::ended(self, &end, true);
        }
    }

    pub(super) fn flush_receives(&mut self) {
        self.leave_line();
        self.complete_receive(Status::Flushed, Delivery::default());
        while let Some(receive) = self.own_receives.posted.pop_front() {
            self.current = Some(receive);
            self.complete_receive(Status::Flushed, Delivery::default());
        }
    }

    #[inline]
    fn push(&mut self, completion: Completion<T>) {
        if self.silent {
            return;
        }
        let is_receive = completion.kind == Kind::Receive;
        let outlet = if is_receive { &mut self.receives } else { &mut self.sends };
        if self.watcher.completed() {
            outlet.queue.poll_set().expect_write(self.member);
        }
        self.overflowed |= !outlet.push(completion, false);
        // A shared receive takes up no slot here.
        if is_receive && self.shared_receives.is_some() {
            outlet.forget();
        }
    }
}

#[inline]
fn kind_of(operation: Operation) -> Kind {
    match operation {
        Operation::Send { .. } => Kind::Send,
        Operation::Read(_) => Kind::Read,
        Operation::Atomic(_, Atomic::FetchAdd { .. }) => Kind::FetchAdd,
        Operation::Atomic(..) => Kind::CompareSwap,
        _ => Kind::Write,
    }
}
