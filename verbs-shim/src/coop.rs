//! Giving other tasks their turn. Outside tokio's runtime these only do what any executor allows.

use std::task::{Context, Poll};

/// Is pending once a task has had too many ready futures in a row.
#[inline]
pub(crate) fn poll_budget(_context: &mut Context<'_>) -> Poll<()> {
    cfg_select! {
        feature = "tokio" => std::pin::pin!(tokio::task::coop::consume_budget()).poll(_context),
        _ => Poll::Ready(()),
    }
}

/// Has the task polled again, after the runtime's other tasks, timers and sockets have had a turn.
pub(crate) fn poll_again(context: &mut Context<'_>) {
    cfg_select! {
        feature = "tokio" => _ = std::pin::pin!(tokio::task::yield_now()).poll(context),
        _ => context.waker().wake_by_ref(),
    }
}
