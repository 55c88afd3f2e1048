//! Ending a session without losing what it has taken on.

use std::{mem, time::Duration};

use iwarp_rnic::{self as rnic, Timeout};

use super::Session;
use crate::{Error, Result, Wait};

/// A longer linger could not be timed.
const LONGEST_LINGER: Duration = Duration::from_secs(u32::MAX as u64);

pub(super) enum Phase {
    Open,
    /// It takes on nothing new, and disconnects once all is posted.
    Closing(Option<Watchdog>),
    /// The rest is up to the device.
    Disconnected,
    /// The application has let go of it. It lasts until the transport has taken its messages.
    Dropped(Option<Watchdog>),
}

/// Ends a session that makes no progress for one linger. Until then it keeps the driver alive.
pub(super) struct Watchdog {
    _timeout: Timeout,
    /// That of the queue pair, when it was set.
    progress: u64,
}

impl Session {
    pub(crate) fn close(&mut self) {
        if matches!(self.phase, Phase::Open) {
            self.phase = Phase::Closing(None);
            self.wind_down();
        }
    }

    /// An error if the end was not in order, or came before a message that nobody waited for.
    pub(crate) fn result_of_close(&self) -> Option<Result<()>> {
        let end = self.end()?;
        Some(if end.is_orderly() && self.unawaited.is_none() {
            Ok(())
        } else {
            Err(Error::Ended(end))
        })
    }

    pub(crate) fn abandon(&mut self) {
        self.deferred.discard(self.transfers.cancel_all());
        self.phase = Phase::Dropped(None);
        self.proceed();
    }

    /// Whether nothing is left to do, and nobody to tell.
    pub(crate) fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Dropped(_))
            && (self.end.is_some() || self.messages.outbox.is_idle())
    }

    pub(super) fn wind_down(&mut self) {
        match self.phase {
            Phase::Closing(_) if self.end.is_some() || self.can_disconnect() => {
                self.phase = Phase::Disconnected;
                self.pair.disconnect();
            }
            Phase::Closing(None) => self.phase = Phase::Closing(self.watchdog()),
            Phase::Dropped(None) if !self.is_over() => self.phase = Phase::Dropped(self.watchdog()),
            _ => {}
        }
    }

    /// A disconnect before the connection is up would flush what has been posted.
    fn can_disconnect(&self) -> bool {
        let (outbox, transfers) = (&self.messages.outbox, &self.transfers);
        match self.is_established {
            true => !outbox.has_waiting() && transfers.oldest_unposted().is_none(),
            false => outbox.is_idle() && transfers.is_idle(),
        }
    }

    fn watchdog(&mut self) -> Option<Watchdog> {
        let driver = self.driver.upgrade()?;
        let check = move || driver.unless_over(Self::check_progress);
        match rnic::Device::get().after(self.linger.min(LONGEST_LINGER), check) {
            Ok(timeout) => {
                Some(Watchdog { _timeout: timeout, progress: self.pair.backend.progress() })
            }
            Err(error) => {
                self.unless_failed(Err(Error::Io(error)));
                None
            }
        }
    }

    fn check_progress(&mut self) {
        let (Phase::Closing(watchdog) | Phase::Dropped(watchdog)) = &mut self.phase else { return };
        let Some(Watchdog { progress, .. }) = watchdog.take() else { return };
        // What the peer moves by itself must not put the end off.
        let is_own = mem::take(&mut self.has_completed) || self.has_requests_with_device();
        if is_own && self.pair.backend.progress() != progress {
            self.wind_down();
        } else {
            self.pair.backend.abort(rnic::End::TimedOut(Wait::Disconnect));
        }
    }

    fn has_requests_with_device(&self) -> bool {
        self.messages.outbox.has_posted() || !self.transfers.is_idle()
    }
}
