//! Ending a session without losing what it has taken on.

use std::time::Duration;

use iwarp_rnic::{self as rnic, Timeout};

use super::Session;
use crate::{Error, Result, Wait, driver::Session as _};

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

impl Phase {
    pub(super) fn take_watchdog(&mut self) -> Option<Watchdog> {
        match self {
            Self::Closing(watchdog) | Self::Dropped(watchdog) => watchdog.take(),
            Self::Open | Self::Disconnected => None,
        }
    }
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
        self.has_completed = false;
        let driver = self.driver.upgrade()?;
        let check = move || _ = driver.with(Self::check_progress);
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
        let Some(Watchdog { progress, .. }) = self.phase.take_watchdog() else { return };
        if self.has_completed || self.pair.backend.progress() != progress {
            self.wind_down();
        } else {
            self.pair.backend.abort(rnic::End::TimedOut(Wait::Disconnect));
        }
    }
}
