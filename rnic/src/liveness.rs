//! Telling a host that has gone from a program that is only stopped or slow.
//!
//! The kernel of a live host answers probes, whatever its program does. While nothing is in flight,
//! TCP's keepalive asks. Otherwise its retransmissions and window probes do, and we look at the
//! answers. `TCP_USER_TIMEOUT` would not do: it also ends a connection whose window stays shut.

use std::{
    io,
    os::fd::AsFd,
    sync::LazyLock,
    time::{Duration, Instant},
};

use socket2::TcpKeepalive;

use crate::{os::tcp, socket::Socket};

/// The time between looks at a connection that has had traffic.
const PERIOD: Duration = Duration::from_millis(250);
/// Before Linux 6.15, window probes can be two minutes apart, so silence alone proves nothing.
const MIN_PROBES: u8 = 2;

#[derive(Debug, Clone)]
pub(crate) struct Liveness {
    /// The silence that counts as death.
    limit: Duration,
    next_check: Option<Instant>,
    is_backoff_limited: bool,
}

impl Liveness {
    /// Has a host that goes away reported within `timeout`.
    pub(crate) fn new(socket: &Socket, timeout: Duration) -> io::Result<Self> {
        // The rest is for the kernel's timers, which run late. It counts in seconds, up to 32,767.
        let limit = (timeout / 10 * 9).max(Duration::from_secs(2));
        let seconds = limit.as_secs().min(1 << 21);
        let interval = seconds.div_ceil(100);
        let probes = (seconds - seconds.div_ceil(8).min(1 << 13)) / interval;
        let keepalive = TcpKeepalive::new()
            .with_time(Duration::from_secs(seconds - probes * interval))
            .with_interval(Duration::from_secs(interval))
            .with_retries(probes as u32);
        socket.set_tcp_keepalive(&keepalive)?;
        Ok(Self { limit, next_check: None, is_backoff_limited: false })
    }

    #[inline]
    pub(crate) fn saw_traffic(&mut self) {
        if self.next_check.is_none() {
            self.next_check = Some(next_period(Instant::now()));
        }
    }

    /// When [`check`](Self::check) is due. An idle connection needs none.
    #[inline]
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.next_check
    }

    /// Fails if the host is dead.
    pub(crate) fn check(&mut self, socket: &Socket, now: Instant) -> io::Result<()> {
        self.next_check = None;
        if tcp::unacknowledged(socket.as_fd()).unwrap_or(0) == 0 {
            return Ok(());
        }
        self.next_check = Some(next_period(now));
        let Ok(silence) = tcp::silence(socket.as_fd()) else { return Ok(()) };
        if silence.duration >= self.limit && silence.probes >= MIN_PROBES {
            return Err(io::Error::from_raw_os_error(libc::ETIMEDOUT));
        }
        if !std::mem::replace(&mut self.is_backoff_limited, true) {
            // The kernel gives up by itself after 15 probes, which must take longer than the limit.
            let _ = tcp::limit_backoff(socket.as_fd(), self.limit / 10);
        }
        Ok(())
    }

    /// Prepares for closing the socket. The kernel gives up on the last bytes of a closed socket
    /// once its backoff has reached the limit.
    pub(crate) fn hand_over_to_kernel(&self, socket: &Socket) {
        if self.is_backoff_limited {
            let _ = tcp::limit_backoff(socket.as_fd(), Duration::MAX);
        }
    }
}

/// All connections keep the same beat, so that one wake-up serves them.
fn next_period(now: Instant) -> Instant {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let into_period = now.saturating_duration_since(*EPOCH).as_nanos() % PERIOD.as_nanos();
    now + PERIOD - Duration::from_nanos(into_period as u64)
}
