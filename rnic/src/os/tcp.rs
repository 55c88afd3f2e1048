//! What the kernel knows of a TCP connection.

use std::{
    ffi::c_int,
    io, mem,
    os::fd::{AsRawFd, BorrowedFd},
    time::Duration,
};

use crate::stats;

/// Since Linux 6.15.
const TCP_RTO_MAX_MS: c_int = 44;
const SO_NETNS_COOKIE: c_int = 71;

/// The bytes that the peer's TCP has not acknowledged, sent or not. A FIN counts as one.
pub(crate) fn unacknowledged(socket: BorrowedFd<'_>) -> io::Result<usize> {
    let mut count: c_int = 0;
    // SAFETY: the call writes one `int`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) })?;
    Ok(count.try_into().unwrap_or(0))
}

/// How the peer's TCP has been answering.
pub(crate) struct Silence {
    pub(crate) duration: Duration,
    /// The retransmissions or window probes since its last answer.
    pub(crate) probes: u8,
    pub(crate) retransmissions: u8,
}

pub(crate) fn silence(socket: BorrowedFd<'_>) -> io::Result<Silence> {
    let info = info(socket)?;
    let millis = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
    let probes = info.tcpi_probes.max(info.tcpi_retransmits);
    Ok(Silence {
        duration: Duration::from_millis(millis.into()),
        probes,
        retransmissions: info.tcpi_retransmits,
    })
}

pub(crate) fn stats(socket: BorrowedFd<'_>) -> io::Result<stats::Tcp> {
    let info = info(socket)?;
    Ok(stats::Tcp {
        rtt: Duration::from_micros(info.tcpi_rtt.into()),
        retransmissions: info.tcpi_total_retrans.into(),
        unacknowledged: unacknowledged(socket).unwrap_or(0) as u64,
        since_sent: Duration::from_millis(info.tcpi_last_data_sent.into()),
        since_received: Duration::from_millis(info.tcpi_last_data_recv.into()),
    })
}

fn info(socket: BorrowedFd<'_>) -> io::Result<libc::tcp_info> {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: zeros are a valid `tcp_info`, of which the call writes at most `len` bytes.
    unsafe {
        let mut info: libc::tcp_info = mem::zeroed();
        let (socket, value) = (socket.as_raw_fd(), (&raw mut info).cast());
        check(libc::getsockopt(socket, libc::SOL_TCP, libc::TCP_INFO, value, &mut len))?;
        Ok(info)
    }
}

/// Limits the time between retransmissions and between window probes, to 1 to 120 s.
pub(crate) fn limit_backoff(socket: BorrowedFd<'_>, longest: Duration) -> io::Result<()> {
    let millis = longest.as_millis().clamp(1000, 120_000) as c_int;
    let (value, len) = ((&raw const millis).cast(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the call reads one `int`.
    check(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_TCP, TCP_RTO_MAX_MS, value, len)
    })
}

/// Tells the socket's network namespace from all others, since Linux 5.14.
pub(crate) fn namespace(socket: BorrowedFd<'_>) -> Option<u64> {
    let (mut cookie, mut len) = (0u64, size_of::<u64>() as libc::socklen_t);
    let (socket, value) = (socket.as_raw_fd(), (&raw mut cookie).cast());
    // SAFETY: the call writes at most `len` bytes, and any are a valid number.
    let result =
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, SO_NETNS_COOKIE, value, &mut len) };
    check(result).ok().map(|()| cookie)
}

fn check(result: c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
