//! The engine's only source of time, so that `tests/model` can put its own in place.

use std::time::Instant;

#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}
