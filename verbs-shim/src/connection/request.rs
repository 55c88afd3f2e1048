//! The requests whose results a connection's futures wait for.

use std::{collections::BTreeMap, mem};

use super::session::Session;
use crate::{
    Buffers, Result,
    driver::{Handle, Topic},
};

/// Numbers a connection's messages and transfers in the order of their start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RequestId(pub(super) u64);

impl RequestId {
    /// A Send that only returns credits.
    pub(super) const CREDITS: Self = Self(u64::MAX);
    /// A part of a message that is not its last.
    pub(super) const PART: Self = Self(u64::MAX - 1);

    pub(super) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// The result of each request that somebody waits for, once it has one.
pub(super) type Results = BTreeMap<RequestId, Option<Result<Buffers>>>;

/// A request that has been started. Dropping this gives up its result.
pub(super) struct Claim<'a> {
    session: &'a Handle<Session>,
    id: RequestId,
}

impl<'a> Claim<'a> {
    pub(super) fn new(session: &'a Handle<Session>, id: RequestId) -> Self {
        Self { session, id }
    }

    pub(super) async fn result(self) -> Result<Buffers> {
        let id = self.id;
        let result = self.session.until(Topic::Result(id.0), |it| it.take_result(id)).await;
        mem::forget(self);
        result
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.session.with(|session| session.cancel(self.id));
    }
}
