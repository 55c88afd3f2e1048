//! How the application waits for a session: it polls for as long as that pays, and then sleeps.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, Waker, ready},
};

use iwarp_rnic::{Lead, Look, PollGroup};

use super::{Driver, Session, Topic};
use crate::{coop, rdma_core};

/// Who polls a session's futures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Executor {
    /// A thread that does nothing else meanwhile. It may be inside a task of tokio's, whose budget
    /// and whose scheduler it must not wait for.
    Blocking,
    /// A runtime with other tasks.
    #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
    Shared,
}

impl Executor {
    pub(crate) fn poll_budget(self, context: &mut Context<'_>) -> Poll<()> {
        if self == Self::Shared { coop::poll_budget(context) } else { Poll::Ready(()) }
    }

    fn poll_again(self, context: &mut Context<'_>) {
        if self == Self::Shared { coop::poll_again(context) } else { context.waker().wake_by_ref() }
    }
}

/// The application's hold on a session. Dropping it abandons that.
pub(crate) struct Handle<S: Session> {
    pub(super) driver: Arc<Driver<S>>,
    pub(crate) group: PollGroup,
    /// Its queue pair, if that is on a real device.
    pub(super) adapter: Arc<rdma_core::Members>,
    pub(super) executor: Executor,
}

impl<S: Session> Handle<S> {
    #[inline]
    pub(crate) fn with<R>(&self, act: impl FnOnce(&mut S) -> R) -> R {
        self.driver.with(act).expect("a session outlives its handle")
    }

    /// Waits until `check` finds something, which only the `topic` or the end can bring about. It
    /// returns in the same poll, so cancelling it undoes nothing.
    pub(crate) async fn until<T>(
        &self,
        topic: Topic,
        mut check: impl FnMut(&mut S) -> Option<T>,
    ) -> T {
        struct Cancellable<'a, S: Session>(&'a Handle<S>, Wait);
        impl<S: Session> Drop for Cancellable<'_, S> {
            fn drop(&mut self) {
                self.1.end(self.0);
            }
        }
        let mut wait = Cancellable(self, Wait::new(topic));
        poll_fn(|context| wait.1.poll(self, context, &mut check)).await
    }

    /// Has `waker` woken once by the `topic`, in place of the last one of this `sleeper`.
    #[cfg_attr(not(feature = "c-library"), expect(dead_code))]
    pub(crate) fn wake_on(&self, topic: Topic, sleeper: u64, waker: &Waker) {
        self.with(|session| session.sleepers().insert(topic, sleeper, waker.clone()));
    }
}

impl<S: Session> Drop for Handle<S> {
    fn drop(&mut self) {
        self.with(S::abandon);
    }
}

/// One waiter's state between two polls.
#[derive(Debug)]
pub(crate) struct Wait {
    topic: Topic,
    /// Its number, while it may be among the sleepers.
    sleeper: Option<u64>,
    lead: Option<Lead>,
}

impl Wait {
    pub(crate) fn new(topic: Topic) -> Self {
        Self { topic, sleeper: None, lead: None }
    }

    pub(crate) fn poll<S: Session, T>(
        &mut self,
        handle: &Handle<S>,
        context: &mut Context<'_>,
        mut check: impl FnMut(&mut S) -> Option<T>,
    ) -> Poll<T> {
        ready!(handle.executor.poll_budget(context));
        let found =
            self.attempt(handle, &mut check, None).or_else(|| self.look(handle, &mut check));
        // A leader is among the sleepers too, in case that its executor never comes back to it.
        let found = found.or_else(|| self.attempt(handle, &mut check, Some(context.waker())));
        match found {
            Some(_) => self.lead = None,
            None if self.lead.is_some() => handle.executor.poll_again(context),
            None => {}
        }
        found.map_or(Poll::Pending, Poll::Ready)
    }

    /// Leaves the sleepers if `check` finds something, and otherwise joins them with any `waker`.
    #[inline]
    fn attempt<S: Session, T>(
        &mut self,
        handle: &Handle<S>,
        check: &mut impl FnMut(&mut S) -> Option<T>,
        waker: Option<&Waker>,
    ) -> Option<T> {
        static SLEEPERS: AtomicU64 = AtomicU64::new(0);
        let (found, _last_waker) = handle.with(|session| match (check(session), waker) {
            (None, None) => (None, None),
            (None, Some(waker)) => {
                let sleeper =
                    self.sleeper.get_or_insert_with(|| SLEEPERS.fetch_add(1, Ordering::Relaxed));
                (None, session.sleepers().insert(self.topic, *sleeper, waker.clone()))
            }
            (found, _) => (
                found,
                self.sleeper.take().and_then(|it| session.sleepers().remove(self.topic, it)),
            ),
        });
        found
    }

    fn look<S: Session, T>(
        &mut self,
        handle: &Handle<S>,
        check: &mut impl FnMut(&mut S) -> Option<T>,
    ) -> Option<T> {
        if self.topic == Topic::End {
            handle.group.leave_to_worker();
            return None;
        }
        let lead = self.lead.take().or_else(|| handle.group.lead())?;
        let look = lead.look(|| {
            handle.adapter.drive();
            self.attempt(handle, check, None)
        });
        match look {
            Look::Found(found) => return Some(found),
            Look::Again => self.lead = Some(lead),
            Look::Over => {}
        }
        None
    }

    fn end<S: Session>(&mut self, handle: &Handle<S>) {
        if let Some(sleeper) = self.sleeper.take() {
            handle.with(|session| session.sleepers().remove(self.topic, sleeper));
        }
    }
}
