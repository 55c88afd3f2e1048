//! Giving other tasks their turn. Outside tokio's runtime these only do what any executor allows.

/// Yields once a task has had too many ready futures in a row.
pub(crate) async fn consume_budget() {
    #[cfg(feature = "tokio")]
    tokio::task::coop::consume_budget().await;
}

/// Lets the runtime's other tasks, timers and sockets run.
pub(crate) async fn yield_now() {
    #[cfg(feature = "tokio")]
    tokio::task::yield_now().await;
}
