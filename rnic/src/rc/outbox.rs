//! What a QP has to tell others, kept until its lock is released.
//!
//! Observers, wakers and the `Drop` of a `wr_id` are the application's code, so none runs under the
//! lock. The application must still see three things in order:
//!
//! 1. [`Early`]: ESTABLISHED, the SRQ's limit, and the dropping of `wr_id`s that get no completion.
//! 2. Completions. They go straight into their CQ, unless they have to wait for the first.
//! 3. [`Late`]: the notices of CQs, and the end of the connection.

use std::{
    collections::VecDeque,
    mem,
    panic::{self, AssertUnwindSafe},
    sync::Arc,
};

use iwarp_cm::{Agreement, End};

use crate::{
    carrier::stream::Addresses,
    lock_order,
    queue::{
        cq::{CompletionQueue, CqProducer, Notices},
        srq::SharedReceiveQueue,
        wc::{Kind, Status, WorkCompletion},
    },
    rc::event::{Event, QpError},
};

pub(crate) type Observer = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// Tells whoever connects a QP that it is idle again.
#[derive(Clone)]
pub(crate) struct StartedOver(pub(crate) Arc<dyn Fn() + Send + Sync>);

type Ended = Box<(End, Option<QpError>)>;

pub(crate) struct Outbox<T> {
    pub(crate) sends: CqProducer<T>,
    pub(crate) receives: CqProducer<T>,
    /// The completions of an SRQ's receives take up no slot of the QP's.
    has_srq: bool,
    observer: Option<Observer>,
    /// Whether completions and events are discarded.
    pub(crate) is_silent: bool,
    pub(crate) has_overflowed: bool,
    established: Option<Box<(Agreement, Addresses)>>,
    pub(super) srq_at_limit: Option<SharedReceiveQueue<T>>,
    retired: Vec<T>,
    /// How many threads are delivering an [`Early`].
    delivering: u32,
    /// The completions that wait for those threads, and how many of them are receives.
    waiting: (VecDeque<WorkCompletion<T>>, usize),
    /// Whether they, and the end, also wait for a [release](Self::release).
    pub(super) is_withheld: bool,
    ended: Option<Ended>,
    pub(super) started_over: Option<StartedOver>,
    /// Under strict rules: the unsignaled requests that have finished since the last completion,
    /// as they would be flushed.
    unsignaled: Vec<WorkCompletion<T>>,
}

pub(super) struct Early<T> {
    established: Option<(Observer, Box<(Agreement, Addresses)>)>,
    srq_at_limit: Option<SharedReceiveQueue<T>>,
    retired: Vec<T>,
}

pub(super) struct Late<T> {
    notices: [Option<Notices<T>>; 2],
    ended: Option<(Observer, Ended)>,
    started_over: Option<StartedOver>,
}

impl<T> Outbox<T> {
    pub(crate) fn new(
        send_cq: CompletionQueue<T>,
        recv_cq: CompletionQueue<T>,
        has_srq: bool,
        observer: Observer,
    ) -> Self {
        Self {
            sends: CqProducer::new(send_cq),
            receives: CqProducer::new(recv_cq),
            has_srq,
            observer: Some(observer),
            is_silent: false,
            has_overflowed: false,
            established: None,
            srq_at_limit: None,
            retired: Vec::new(),
            delivering: 0,
            waiting: Default::default(),
            is_withheld: false,
            ended: None,
            started_over: None,
            unsignaled: Vec::new(),
        }
    }

    /// The SQ's slots that finished requests take up.
    #[inline]
    pub(super) fn unpolled_sends(&mut self) -> usize {
        self.sends.unpolled() + self.unsignaled.len() + self.waiting.0.len() - self.waiting.1
    }

    /// How many of those no completion stands for yet.
    pub(super) fn unsignaled(&self) -> usize {
        self.unsignaled.len()
    }

    pub(super) fn keep_unsignaled(&mut self, flushed: WorkCompletion<T>) {
        self.unsignaled.push(flushed);
    }

    /// Comes before a send's completion. Their slots are free once that has been polled, unless it
    /// is a flush, which takes them with it.
    pub(super) fn settle_unsignaled(&mut self, status: Status) {
        if status == Status::Flushed {
            return self.flush_unsignaled();
        }
        let concluded = mem::take(&mut self.unsignaled);
        self.sends.keep_slots_for_next(concluded.len());
        concluded.into_iter().for_each(|it| self.retire(it.wr_id));
    }

    pub(super) fn flush_unsignaled(&mut self) {
        mem::take(&mut self.unsignaled).into_iter().for_each(|flushed| self.complete(flushed));
    }

    #[inline]
    pub(super) fn unpolled_receives(&mut self) -> usize {
        self.receives.unpolled() + self.waiting.1
    }

    pub(super) fn established(&mut self, agreement: &Agreement, addresses: Addresses) {
        if !self.is_silent {
            self.established = Some(Box::new((agreement.clone(), addresses)));
        }
    }

    pub(super) fn ended(&mut self, end: &End, error: Option<QpError>) {
        if !self.is_silent {
            self.ended = Some(Box::new((end.clone(), error)));
        }
    }

    /// Ends a request without a completion.
    #[inline]
    pub(super) fn retire(&mut self, wr_id: T) {
        if mem::needs_drop::<T>() {
            self.retired.push(wr_id);
        }
    }

    #[inline]
    pub(super) fn complete(&mut self, completion: WorkCompletion<T>) {
        if self.is_silent {
            self.retire(completion.wr_id);
        } else if self.has_early() || self.delivering > 0 || self.is_withheld {
            self.waiting.1 += usize::from(completion.kind == Kind::Receive);
            self.waiting.0.push_back(completion);
        } else {
            self.push(completion);
        }
    }

    #[inline]
    fn push(&mut self, completion: WorkCompletion<T>) {
        let is_receive = completion.kind == Kind::Receive;
        let producer = if is_receive { &mut self.receives } else { &mut self.sends };
        self.has_overflowed |= !producer.push(completion, false);
        if is_receive && self.has_srq {
            producer.free_slots();
        }
    }

    /// Lets pass what has been withheld. A request that has lost its peer ends with `lost`.
    pub(super) fn release(&mut self, lost: Status) {
        if mem::take(&mut self.is_withheld) {
            self.ended.take_if(|_| self.is_silent);
            for mut completion in mem::take(&mut self.waiting).0 {
                if completion.status == Status::PeerLost {
                    completion.status = lost;
                }
                self.complete(completion);
            }
        }
    }

    /// Takes the QP's completions out of its CQs.
    pub(crate) fn withdraw(&mut self) {
        let withdrawn = [self.sends.withdraw(), self.receives.withdraw()];
        let waiting = mem::take(&mut self.waiting).0;
        withdrawn.into_iter().flatten().chain(waiting).for_each(|it| self.retire(it.wr_id));
    }

    /// Forgets the last connection.
    pub(super) fn reset(&mut self) {
        self.sends.free_slots();
        self.receives.free_slots();
        (self.is_silent, self.has_overflowed) = (false, false);
    }

    /// For the caller to drop, once it has released the lock.
    pub(crate) fn take_observer(&mut self) -> Option<Observer> {
        self.observer.take()
    }

    #[inline]
    fn has_early(&self) -> bool {
        self.established.is_some() || self.srq_at_limit.is_some() || !self.retired.is_empty()
    }

    #[inline]
    pub(super) fn has_anything(&self) -> bool {
        self.has_early()
            || self.sends.has_notices()
            || self.receives.has_notices()
            || self.ended.is_some()
            || self.started_over.is_some()
    }

    /// Completions wait until it has been [delivered](Self::early_delivered).
    pub(super) fn take_early(&mut self) -> Option<Early<T>> {
        self.has_early().then(|| {
            self.delivering += 1;
            let established =
                self.established.take().and_then(|it| Some((self.observer.clone()?, it)));
            Early {
                established,
                srq_at_limit: self.srq_at_limit.take(),
                retired: mem::take(&mut self.retired),
            }
        })
    }

    /// The last thread to get here lets the waiting completions pass. Returns whether they have
    /// overflowed a CQ.
    pub(super) fn early_delivered(&mut self, early: Early<T>) -> bool {
        if self.retired.capacity() == 0 {
            self.retired = early.retired;
        }
        self.delivering -= 1;
        let had_overflowed = self.has_overflowed;
        if self.delivering == 0 && !self.is_withheld {
            self.waiting.1 = 0;
            while let Some(completion) = self.waiting.0.pop_front() {
                self.push(completion);
            }
        }
        self.has_overflowed && !had_overflowed
    }

    pub(super) fn take_late(&mut self) -> Late<T> {
        let ended = self.ended.take_if(|_| self.delivering == 0 && !self.is_withheld);
        Late {
            notices: [self.sends.take_notices(), self.receives.take_notices()],
            ended: ended.and_then(|it| Some((self.observer.clone()?, it))),
            started_over: self.started_over.take(),
        }
    }
}

impl<T> Early<T> {
    pub(super) fn deliver(&mut self) {
        lock_order::foreign(|| contain_panic(|| self.retired.clear()));
        if let Some((observer, established)) = self.established.take() {
            contain_panic(|| observer(Event::Established(&established.0, established.1)));
        }
        if let Some(srq) = self.srq_at_limit.take() {
            contain_panic(|| srq.report_limit());
        }
    }
}

impl<T> Late<T> {
    pub(super) fn deliver(self) {
        lock_order::check_no_qp();
        self.notices.into_iter().flatten().for_each(|notices| contain_panic(|| notices.deliver()));
        if let Some((observer, ended)) = self.ended {
            contain_panic(|| observer(Event::Ended { end: &ended.0, error: ended.1 }));
        }
        self.started_over.inspect(|StartedOver(call)| call());
    }
}

/// The thread that delivers may have nothing to do with the code that panics, and the rest of the
/// delivery must not be lost.
fn contain_panic(call: impl FnOnce()) {
    if panic::catch_unwind(AssertUnwindSafe(call)).is_err() {
        tracing::error!("a waker, or the drop of a request's memory, has panicked");
    }
}
