//! What InfiniBand's retry counts and timers mean over TCP (IBA §9.7.5.2.8 and §9.7.6.1.3).

use std::time::Duration;

use iwarp_cm::Rnr;
use iwarp_rdmap::RNR_RETRY_FOR_EVER;

/// The least that a request waits for a peer that does not answer. It allows for four of TCP's
/// retransmissions, and for a program that is slow to get to RTR on a busy host.
const FLOOR: Duration = Duration::from_secs(4);

/// The attributes of a QP, as `ibv_modify_qp` takes them.
#[derive(Debug, Clone, Copy)]
pub struct Retries {
    /// The wait for an acknowledgement is 4.096 µs times two to this power, or for ever if it is 0.
    pub timeout: u8,
    /// How often a request is then sent again.
    pub retry_cnt: u8,
    /// How often one is that finds no receive.
    pub rnr_retry: u8,
    /// The code for the peer's wait before that.
    pub min_rnr_timer: u8,
}

impl Retries {
    /// Those of a program that gives none.
    pub const PATIENT: Self =
        Self { timeout: 0, retry_cnt: 7, rnr_retry: RNR_RETRY_FOR_EVER, min_rnr_timer: 0 };

    /// How long a request waits for a peer that does not answer, unless that is for ever.
    pub(crate) fn limit(self) -> Option<Duration> {
        let once = Duration::from_nanos(4096 << self.timeout.min(31));
        (self.timeout > 0).then(|| FLOOR.max(once * (u32::from(self.retry_cnt.min(7)) + 1)))
    }

    pub(crate) fn rnr(self) -> Rnr {
        // From code 2 on, each is twice the one before the last. Code 0 comes after 31.
        let micros = match self.min_rnr_timer % 32 {
            0 => 655_360,
            1 => 10,
            code => (20 + 10 * u64::from(code % 2)) << (code / 2 - 1),
        };
        Rnr { retry: self.rnr_retry, timer: Duration::from_micros(micros) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rnr_timer_is_that_of_the_man_page() {
        let micros =
            |min_rnr_timer| Retries { min_rnr_timer, ..Retries::PATIENT }.rnr().timer.as_micros();
        assert_eq!(
            [0, 1, 2, 3, 12, 20, 31].map(micros),
            [655_360, 10, 20, 30, 640, 10_240, 491_520]
        );
    }

    #[test]
    fn the_limit_is_all_tries_together_above_the_floor() {
        let limit =
            |timeout| Retries { timeout, ..Retries::PATIENT }.limit().map(|it| it.as_millis());
        assert_eq!([0, 14, 18].map(limit), [None, Some(4000), Some(8589)]);
    }
}
