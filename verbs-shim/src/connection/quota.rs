//! A limit on something that is taken and given back.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Quota {
    what: &'static str,
    /// The limit, and how much is taken.
    bound: Option<(u64, Arc<AtomicU64>)>,
}

/// A share of a [`Quota`], until it is dropped.
#[derive(Debug, Default)]
pub(super) struct Charge(Option<(u64, Arc<AtomicU64>)>);

impl Quota {
    pub(super) fn new(what: &'static str, limit: Option<usize>) -> Self {
        Self { what, bound: limit.map(|limit| (limit as u64, Arc::default())) }
    }

    pub(super) fn charge(&self, amount: u64) -> Result<Charge> {
        let Some((limit, taken)) = &self.bound else { return Ok(Charge(None)) };
        let add = |taken: u64| taken.checked_add(amount).filter(|sum| sum <= limit);
        match taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add) {
            Ok(_) => Ok(Charge(Some((amount, taken.clone())))),
            Err(taken) => Err(Error::Limit {
                what: self.what,
                asked: taken.saturating_add(amount),
                limit: *limit,
            }),
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some((amount, taken)) = &self.0 {
            taken.fetch_sub(*amount, Ordering::Relaxed);
        }
    }
}
