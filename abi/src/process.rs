//! What exists once in a process.

use std::{
    env, io,
    sync::{
        Once,
        atomic::{AtomicPtr, Ordering},
    },
};

use iwarp_rnic::{Config, Device, Generation, Semantics, settings};
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::call::{INVALID, Result};

/// Prepares the process, once. Warnings, or what `IWARP_LOG` asks for, go to standard error.
pub(crate) fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        // The device prints the counts of repeated warnings at exit.
        Device::get();
        iwarp_rnic::keep_sockets_above_the_soft_limit();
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

/// What the `IWARP_*` variables ask for.
pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) semantics: Semantics,
}

impl Settings {
    pub(crate) fn read() -> Result<Self> {
        start();
        let (config, semantics) = settings::for_verbs_from_env().map_err(|invalid| {
            tracing::error!("{invalid}");
            INVALID
        })?;
        Ok(Self { config, semantics })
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
