//! Giving a connection the chance to move to shared memory.

use std::sync::Arc;

use iwarp_cm::{Config, Stage};

use crate::{
    carrier::{
        Carrier,
        shm::{
            budget::Share,
            stream::{Shm, explain},
        },
    },
    limits, log,
    rc::host::{Host, Protocol},
};

/// Wraps plain TCP, for a protocol that has yet to send its startup frame.
pub(super) fn if_possible<T>(
    carrier: Arc<Carrier>,
    config: &Config,
    protocol: &Protocol<T>,
    host: &Host<T>,
) -> Arc<Carrier> {
    let is_plain = matches!(*carrier, Carrier::Tcp(_));
    if !config.shared_memory || !is_plain || protocol.stage() != Stage::Connecting {
        return carrier;
    }
    let Some(share) = Share::new(&host.context.ring_budget) else {
        let limit = limits::SHARED_CONNECTIONS;
        let remedy = "if that is as intended, set --shared-memory off";
        log::warn(None, format_args!("beyond {limit}, connections stay on TCP; {remedy}"));
        return carrier;
    };
    // Only a responder has agreed on anything by now.
    let shm = match protocol.agreement() {
        Some(_) => Ok(Shm::offer(carrier.clone(), share, protocol.startup_len() as u16)),
        None => Shm::invite(carrier.clone(), share),
    };
    shm.inspect_err(explain).map_or(carrier, |shm| Arc::new(Carrier::Shm(Box::new(shm))))
}
