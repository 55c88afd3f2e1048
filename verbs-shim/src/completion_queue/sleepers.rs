//! Sleeping until a completion arrives, without missing one.

use std::time::Instant;

use crate::sync::Watched;

/// The threads that sleep on one queue.
#[derive(Debug, Default)]
pub(crate) struct Sleepers {
    /// Counts notifications, so that any number of threads can wait for the next.
    notifications: Watched<u64>,
}

impl Sleepers {
    pub(crate) fn wake_all(&self) {
        self.notifications.update(|notifications| *notifications += 1);
    }

    /// Sleeps until `poll` finds something, or until `deadline`. After `arm`, the next arrival has
    /// to [wake all](Self::wake_all).
    pub(crate) fn wait<T, E>(
        &self,
        deadline: Option<Instant>,
        arm: impl Fn() -> Result<(), E>,
        poll: impl Fn() -> Option<T>,
    ) -> Result<Option<T>, E> {
        loop {
            let seen = self.notifications.get(|notifications| *notifications);
            arm()?;
            if let Some(found) = poll() {
                return Ok(Some(found));
            }
            match deadline {
                None => self
                    .notifications
                    .wait_for(|notifications| (*notifications != seen).then_some(())),
                Some(deadline)
                    if self
                        .notifications
                        .wait_until(deadline, |notifications| *notifications != seen) => {}
                Some(_) => return Ok(poll()),
            }
            if let Some(found) = poll() {
                return Ok(Some(found));
            }
        }
    }
}
