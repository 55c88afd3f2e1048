//! Serving each client in a thread of its own.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use anyhow::{Result, anyhow, ensure};

use crate::output;

const MAX_CLIENTS: usize = 1024;

/// Serves `limit` clients, or all. One client's failure is logged, and leaves the others alone.
pub fn each<C: Send>(
    clients: impl Iterator<Item = (SocketAddr, C)>,
    limit: Option<usize>,
    serve: impl Fn(C) -> Result<()> + Sync,
) -> Result<()> {
    let (active, failures) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let finish = |peer: SocketAddr, outcome: Result<()>| {
        active.fetch_sub(1, Relaxed);
        if let Err(error) = outcome {
            output::note(format_args!("{peer}: {}", output::explain(&error)));
            failures.fetch_add(1, Relaxed);
        }
    };
    thread::scope(|scope| {
        for (peer, client) in clients.take(limit.unwrap_or(usize::MAX)) {
            let (finish, serve) = (&finish, &serve);
            if active.fetch_add(1, Relaxed) >= MAX_CLIENTS {
                finish(peer, Err(anyhow!("refused, since {MAX_CLIENTS} clients are being served")));
            } else if let Err(error) =
                thread::Builder::new().spawn_scoped(scope, move || finish(peer, serve(client)))
            {
                finish(peer, Err(error.into()));
            }
        }
    });
    let failures = failures.into_inner();
    ensure!(failures == 0, "{failures} of the clients failed");
    Ok(())
}
