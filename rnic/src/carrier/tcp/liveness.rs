//! Telling a host that has gone from a program that is only stopped or slow.
//!
//! The kernel of a live host answers probes, whatever its program does. While nothing is in flight,
//! TCP's keepalive asks. Otherwise its retransmissions and window probes do, and we look at the
//! answers. `TCP_USER_TIMEOUT` would not do: it also ends a connection whose window stays shut.

use std::{
    io,
    os::fd::AsFd,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use socket2::{Socket, TcpKeepalive};

use crate::os::tcp;

/// Before Linux 6.15, window probes can be two minutes apart, so silence alone proves nothing.
const MIN_PROBES: u8 = 2;
/// These take three seconds. The silence may have begun long before, on an idle connection.
const MIN_RETRANSMISSIONS: u8 = 4;

#[derive(Debug)]
pub(super) struct Liveness {
    /// The silence that counts as death.
    limit: Duration,
    is_backoff_limited: AtomicBool,
}

impl Liveness {
    /// Has a host that goes away reported within `timeout`.
    pub(super) fn new(socket: &Socket, timeout: Duration) -> io::Result<Self> {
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
        Ok(Self { limit, is_backoff_limited: false.into() })
    }

    /// Fails if the host is dead. Otherwise returns whether bytes are in flight.
    pub(super) fn check(&self, socket: &Socket, retry_limit: Option<Duration>) -> io::Result<bool> {
        if tcp::unacknowledged(socket.as_fd()).unwrap_or(0) == 0 {
            return Ok(false);
        }
        let Ok(silence) = tcp::silence(socket.as_fd()) else { return Ok(true) };
        let is_lost = silence.retransmissions >= MIN_RETRANSMISSIONS
            && retry_limit.is_some_and(|limit| silence.duration >= limit);
        if is_lost || silence.duration >= self.limit && silence.probes >= MIN_PROBES {
            // The kernel may as well give up soon, once the socket is closed.
            self.is_backoff_limited.store(false, Ordering::Relaxed);
            return Err(io::Error::from_raw_os_error(libc::ETIMEDOUT));
        }
        if !self.is_backoff_limited.swap(true, Ordering::Relaxed) {
            // The kernel gives up by itself after 15 probes, which must take longer than the limit.
            let _ = tcp::limit_backoff(socket.as_fd(), self.limit / 10);
        }
        Ok(true)
    }

    /// Prepares for closing the socket. The kernel gives up on the last bytes of a closed socket
    /// once its backoff has reached the limit.
    pub(super) fn hand_over_to_kernel(&self, socket: &Socket) {
        if self.is_backoff_limited.load(Ordering::Relaxed) {
            let _ = tcp::limit_backoff(socket.as_fd(), Duration::MAX);
        }
    }
}
