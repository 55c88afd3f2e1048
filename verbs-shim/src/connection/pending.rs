//! Requests that are with the device, and the futures that wait for them.

use std::{collections::HashMap, sync::Arc};

use iwarp_rnic::{lock_order, sync::Mutex};

use crate::{Completion, Kind, Result};

/// Where one completion will be put. If its future is dropped, so is the completion.
#[derive(Debug, Default, Clone)]
pub(super) struct Claim(Arc<Mutex<lock_order::Leaf, Option<Completion>>>);

impl Claim {
    pub(super) fn take(&self) -> Option<Completion> {
        self.0.lock().take()
    }
}

#[derive(Debug, Default)]
pub(super) struct Pending {
    claims: HashMap<u64, Claim>,
    /// Zero is left to requests that nobody waits for.
    last_id: u64,
}

impl Pending {
    pub(super) fn len(&self) -> usize {
        self.claims.len()
    }

    /// Has `post` post a request with the number that it is given.
    pub(super) fn start(&mut self, post: impl FnOnce(u64) -> Result<()>) -> Result<Claim> {
        self.last_id += 1;
        post(self.last_id)?;
        Ok(self.claims.entry(self.last_id).or_default().clone())
    }

    pub(super) fn finished(&mut self, mut completion: Completion) {
        if let Some(claim) = self.claims.remove(&completion.id) {
            // Another send may be waiting for the buffer, and this future may never be polled.
            if completion.kind == Kind::Send {
                completion.buffers = Default::default();
            }
            *claim.0.lock() = Some(completion);
        }
    }
}
