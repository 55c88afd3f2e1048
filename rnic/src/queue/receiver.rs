//! Where a QP's next receive comes from: its own RQ, or an SRQ.

use std::sync::Weak;

use crate::{
    error::{Error, Refused},
    memory::{access::Scope, list::Sge},
    queue::{
        rq::{Receive, ReceiveQueue},
        srq::{Place, SharedReceiveQueue, Waiter},
    },
};

pub(crate) struct Receiver<T> {
    source: Source<T>,
    /// The receive that is being filled.
    current: Option<Receive<T>>,
}

enum Source<T> {
    Own(ReceiveQueue<T>),
    Shared {
        srq: SharedReceiveQueue<T>,
        /// The QP, and its place while it waits for a receive.
        waiter: Weak<dyn Waiter>,
        place: Option<Place>,
        has_reached_limit: bool,
    },
}

impl<T> Receiver<T> {
    pub(crate) fn own(rq: ReceiveQueue<T>) -> Self {
        Self { source: Source::Own(rq), current: None }
    }

    pub(crate) fn shared(srq: SharedReceiveQueue<T>, waiter: Weak<dyn Waiter>) -> Self {
        let source = Source::Shared { srq, waiter, place: None, has_reached_limit: false };
        Self { source, current: None }
    }

    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.source, Source::Shared { .. })
    }

    pub(crate) fn srq_id(&self) -> Option<u64> {
        match &self.source {
            Source::Own(_) => None,
            Source::Shared { srq, .. } => Some(srq.id()),
        }
    }

    /// The depth of its own RQ, and the receives in it that have not completed.
    pub(crate) fn own_queue(&self) -> Option<(u32, usize)> {
        let Source::Own(rq) = &self.source else { return None };
        Some((rq.depth, rq.posted.len() + usize::from(self.current.is_some())))
    }

    /// `unpolled` slots are occupied by receives that have completed.
    #[inline]
    pub(crate) fn post(
        &mut self,
        sges: &[Sge],
        wr_id: T,
        unpolled: usize,
        scope: &mut Scope,
    ) -> Result<(), Refused<T>> {
        let Source::Own(rq) = &mut self.source else {
            let error = Error::Invalid("this queue pair takes its receives from a shared queue");
            return Err(Refused { error, wr_id });
        };
        rq.post(sges, wr_id, unpolled + usize::from(self.current.is_some()), scope)
    }

    #[inline]
    pub(crate) fn current(&self) -> Option<&Receive<T>> {
        self.current.as_ref()
    }

    /// The receive that is being filled, or else the next.
    #[inline]
    pub(crate) fn current_or_next(&mut self) -> Option<&Receive<T>> {
        if self.current.is_none() {
            self.current = match &mut self.source {
                Source::Own(rq) => rq.posted.pop_front(),
                Source::Shared { srq, waiter, place, has_reached_limit } => {
                    let (receive, is_at_limit) = srq.take(waiter, place)?;
                    *has_reached_limit |= is_at_limit;
                    Some(receive)
                }
            };
        }
        self.current.as_ref()
    }

    /// The capacity of the next receive, which stays where it is.
    pub(crate) fn next_capacity(&self) -> Option<u32> {
        match &self.source {
            Source::Own(rq) => rq.posted.front().map(|receive| receive.capacity),
            Source::Shared { srq, .. } => srq.next_capacity(),
        }
    }

    /// Ends the receive that is being filled, and returns its `wr_id`.
    #[inline]
    pub(crate) fn finish(&mut self) -> Option<T> {
        let Receive { wr_id, list, .. } = self.current.take()?;
        match (list.into_spare(), &mut self.source) {
            (Some(spare), Source::Own(rq)) => rq.spares.push(spare),
            (Some(spare), Source::Shared { srq, .. }) => srq.recycle(spare),
            (None, _) => {}
        }
        Some(wr_id)
    }

    /// Ends the next receive that a flush concerns, which none of an SRQ's posted ones are.
    pub(crate) fn flush_one(&mut self) -> Option<T> {
        if !self.is_shared() {
            self.current_or_next();
        }
        self.finish()
    }

    pub(crate) fn stop_waiting(&mut self) {
        if let Source::Shared { srq, place, .. } = &mut self.source
            && let Some(place) = place.take()
        {
            srq.stop_waiting(place);
        }
    }

    /// The SRQ, if this QP has brought it to its limit since the last time.
    #[inline]
    pub(crate) fn take_srq_at_limit(&mut self) -> Option<SharedReceiveQueue<T>> {
        let Source::Shared { srq, has_reached_limit, .. } = &mut self.source else { return None };
        std::mem::take(has_reached_limit).then(|| srq.clone())
    }
}
