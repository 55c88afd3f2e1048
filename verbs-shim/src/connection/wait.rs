//! How a connection's futures wait: they poll for as long as that pays, and then sleep.

use std::{
    future::poll_fn,
    mem,
    task::{Context, Poll},
};

use super::{
    Connection,
    driver::Driver,
    request::{Place, RequestId, Topic},
    session::Session,
};
use crate::{Buffers, Result, coop};

/// Who polls a connection's futures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Executor {
    /// A thread that does nothing else meanwhile. It may be inside a task of tokio's, whose budget
    /// and whose scheduler it must not wait for.
    Blocking,
    /// A runtime with other tasks.
    #[cfg_attr(not(feature = "tokio"), expect(dead_code))]
    Shared,
}

impl Executor {
    pub(super) async fn consume_budget(self) {
        if self == Self::Shared {
            coop::consume_budget().await;
        }
    }

    async fn yield_now(self) {
        if self == Self::Shared {
            return coop::yield_now().await;
        }
        // This lets the thread look at its timeout.
        let mut has_yielded = false;
        let yield_once = |context: &mut Context<'_>| match mem::replace(&mut has_yielded, true) {
            true => Poll::Ready(()),
            false => {
                context.waker().wake_by_ref();
                Poll::Pending
            }
        };
        poll_fn(yield_once).await;
    }
}

/// A request that has been started. Dropping this gives up its result.
pub(super) struct Claim<'a> {
    connection: &'a Connection,
    id: RequestId,
}

impl<'a> Claim<'a> {
    pub(super) fn new(connection: &'a Connection, id: RequestId) -> Self {
        Self { connection, id }
    }

    pub(super) async fn result(self) -> Result<Buffers> {
        let id = self.id;
        let result = self.connection.until(Topic::Result(id), |it| it.take_result(id)).await;
        mem::forget(self);
        result
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.connection.driver.with(|session| session.cancel(self.id));
    }
}

impl Connection {
    /// Waits until `check` finds something, which only the `topic` or the end can bring about. It
    /// returns in the same poll, so cancelling it undoes nothing.
    pub(super) async fn until<T>(
        &self,
        topic: Topic,
        mut check: impl FnMut(&mut Session) -> Option<T>,
    ) -> T {
        self.executor.consume_budget().await;
        if let Some(found) = self.driver.with(&mut check) {
            return found;
        }
        if let Some(mut lead) = (topic != Topic::End).then(|| self.group.lead()).flatten() {
            loop {
                let found = lead.look(|| {
                    self.adapter.drive();
                    self.driver.with(&mut check)
                });
                match found {
                    Some(found) => return found,
                    None if lead.goes_on() => self.executor.yield_now().await,
                    None => break,
                }
            }
        }
        let mut sleep = Sleep { driver: &self.driver, topic, place: None };
        poll_fn(|context| sleep.poll(context, &mut check)).await
    }
}

struct Sleep<'a> {
    driver: &'a Driver,
    topic: Topic,
    place: Option<Place>,
}

impl Sleep<'_> {
    fn poll<T>(
        &mut self,
        context: &Context<'_>,
        check: impl FnOnce(&mut Session) -> Option<T>,
    ) -> Poll<T> {
        // The drop of a waker is the application's code, so the last one leaves the lock too.
        let (polled, _last_waker) = self.driver.with(|session| match check(session) {
            Some(found) => {
                (Poll::Ready(found), self.place.take().and_then(|it| session.sleepers.remove(it)))
            }
            None => {
                let place =
                    *self.place.get_or_insert_with(|| session.sleepers.new_place(self.topic));
                (Poll::Pending, session.sleepers.insert(place, context.waker().clone()))
            }
        });
        polled
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            self.driver.with(|session| session.sleepers.remove(place));
        }
    }
}
