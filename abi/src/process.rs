//! What exists once in a process.

use std::{
    env, io,
    sync::{
        Once,
        atomic::{AtomicPtr, Ordering},
    },
    time::Duration,
};

use iwarp_rnic::{Config, Generation, Semantics, settings};
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::call::{INVALID, Result};

/// The `rnr_retry` that never gives up.
const FOR_EVER: u8 = 7;

/// Logs warnings, or what `IWARP_LOG` asks for, to standard error.
pub(crate) fn start_log() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let asked = env::var("IWARP_LOG").ok().filter(|filter| !filter.is_empty());
        let parsed = asked.map(|filter| filter.parse::<Targets>()).transpose();
        let quiet = Targets::new().with_default(tracing::Level::WARN);
        let targets = parsed.as_ref().ok().cloned().flatten().unwrap_or(quiet);
        let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(io::stderr);
        let _ = tracing_subscriber::registry().with(lines).with(targets).try_init();
        if let Err(error) = parsed {
            tracing::warn!("invalid value for IWARP_LOG: {error}");
        }
    });
}

/// What the `IWARP_*` variables ask for. Where they are silent, the device is as patient as an
/// adapter: a stopped or slow peer loses nothing.
pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) semantics: Semantics,
    has_receive_timeout: bool,
}

impl Settings {
    pub(crate) fn read() -> Result<Self> {
        start_log();
        iwarp_rnic::keep_sockets_above_the_soft_limit();
        let mut defaults = Config::default();
        defaults.timeouts.frame = Duration::MAX;
        let config = settings::apply_env(defaults).map_err(|invalid| {
            tracing::error!("{invalid}");
            INVALID
        })?;
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        let mut semantics = Semantics::VERBS;
        semantics.outlasts_linger = !is_set("IWARP_LINGER");
        Ok(Self { config, semantics, has_receive_timeout: is_set("IWARP_RECEIVE_TIMEOUT") })
    }

    /// The configuration of a connection whose program has given this `rnr_retry`.
    pub(crate) fn config_for(&self, rnr_retry: Option<u8>) -> Config {
        let mut config = self.config.clone();
        if !self.has_receive_timeout && rnr_retry.is_none_or(|count| count >= FOR_EVER) {
            config.timeouts.no_receive = Duration::MAX;
        }
        config
    }
}

/// A value that a forked child makes anew, without touching its parent's or that one's locks.
pub(crate) struct PerProcess<T>(AtomicPtr<(Generation, T)>);

impl<T: Default + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub(crate) fn get(&self) -> &'static T {
        loop {
            let current = self.0.load(Ordering::Acquire);
            // SAFETY: every value stored here has been leaked.
            match unsafe { current.as_ref() } {
                Some((owner, value)) if owner.is_current() => return value,
                _ => {}
            }
            let fresh = Box::leak(Box::new((Generation::current(), T::default())));
            let _ = self.0.compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Relaxed);
        }
    }
}
