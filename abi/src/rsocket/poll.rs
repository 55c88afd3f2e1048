//! `rpoll`: rsockets are looked at here, and other descriptors by the kernel.

use std::{
    cell::RefCell,
    ffi::{c_int, c_short},
    io,
    os::fd::AsRawFd,
    slice,
    sync::Arc,
    time::Duration,
};

use iwarp::c_library::{Interest, Stream};
use libc::{POLLERR, POLLHUP, POLLIN, POLLOUT, POLLRDHUP, POLLRDNORM, POLLWRNORM, nfds_t, pollfd};

use super::{
    socket::{Patience, Socket, Stage},
    wait::{self, Alarm, Step, Timer},
};
use crate::call::{Errno, Result};

const READABLE: c_short = POLLIN | POLLRDNORM;
const WRITABLE: c_short = POLLOUT | POLLWRNORM;
/// An entry that `poll` passes over.
const NOTHING: pollfd = pollfd { fd: -1, events: 0, revents: 0 };

thread_local! {
    /// What the kernel is asked, entry for entry. It is kept here since the thread may be cancelled.
    static FOR_KERNEL: RefCell<Vec<pollfd>> = const { RefCell::new(Vec::new()) };
}

pub(crate) unsafe extern "C-unwind" fn rpoll(
    first: *mut pollfd,
    count: nfds_t,
    timeout: c_int,
) -> c_int {
    let timeout = u64::try_from(timeout).ok().map(Duration::from_millis);
    // SAFETY: `first` is null, or has `count` writable entries.
    unsafe { poll(first, count as usize, timeout) }.unwrap_or(-1)
}

/// Sets `errno` on failure.
///
/// # Safety
/// `first` is null, or has `count` writable entries.
pub(super) unsafe fn poll(
    first: *mut pollfd,
    count: usize,
    timeout: Option<Duration>,
) -> Result<c_int> {
    let timer = &Timer::default();
    let patience = match timeout {
        Some(Duration::ZERO) => Patience::None,
        timeout => timeout.map_or(Patience::Endless, Patience::For),
    };
    wait::repeat(|| {
        let entries = match count {
            0 => &mut [],
            _ if first.is_null() => return Err(Errno(libc::EFAULT)),
            // SAFETY: `first` is not null, and so has that many.
            _ => unsafe { slice::from_raw_parts_mut(first, count) },
        };
        FOR_KERNEL
            .with_borrow_mut(|for_kernel| step(entries, for_kernel, timer.left(patience).ok()))
    })
}

/// `left` is nothing once the time is up.
fn step(
    entries: &mut [pollfd],
    for_kernel: &mut Vec<pollfd>,
    left: Option<Option<Duration>>,
) -> Result<Step<c_int>> {
    let streams = divide(entries, for_kernel)?;
    let any_is_ready =
        |entries: &[pollfd]| streams.iter().any(|(at, it)| revents(it, entries[*at].events) != 0);
    if !any_is_ready(entries) {
        let mut driven: Vec<&Stream> = Vec::new();
        for (_, stream) in &streams {
            if !driven.iter().any(|other| other.is_driven_with(stream)) {
                stream.drive();
                driven.push(stream);
            }
        }
    }
    let count = report(entries, for_kernel, &streams)?;
    let (0, Some(left)) = (count, left) else { return Ok(Step::Done(count)) };
    if let Some((_, first)) = streams.first() {
        if first.spin(|| any_is_ready(entries).then_some(())).is_some() {
            return Ok(Step::Again);
        }
        let alarm = Alarm::of_this_thread()?;
        for (at, stream) in &streams {
            let events = entries[*at].events;
            if events & WRITABLE != 0 {
                alarm.set(stream, Interest::Room);
            }
            alarm.set(
                stream,
                if events & (READABLE | POLLRDHUP) != 0 { Interest::Input } else { Interest::End },
            );
        }
        if any_is_ready(entries) {
            return Ok(Step::Again);
        }
        for_kernel.push(pollfd { fd: alarm.descriptor()?, events: POLLIN, revents: 0 });
    }
    Ok(Step::Poll(&raw mut for_kernel[..], left))
}

/// Fills `for_kernel`, and returns the streams with their places among the `entries`.
fn divide(entries: &[pollfd], for_kernel: &mut Vec<pollfd>) -> Result<Vec<(usize, Arc<Stream>)>> {
    let mut streams = Vec::new();
    for_kernel.clear();
    for (at, entry) in entries.iter().enumerate() {
        let Ok(socket) = Socket::find(entry.fd) else {
            for_kernel.push(pollfd { revents: 0, ..*entry });
            continue;
        };
        for_kernel.push(match &socket.state().stage {
            Stage::Listening(listener) => pollfd {
                fd: listener.descriptor()?.as_raw_fd(),
                events: entry.events & READABLE,
                revents: 0,
            },
            Stage::Stream(stream) => {
                streams.push((at, stream.clone()));
                NOTHING
            }
            Stage::Idle | Stage::Bound(_) => NOTHING,
        });
    }
    Ok(streams)
}

/// Sets every `revents`, and returns how many are not zero.
fn report(
    entries: &mut [pollfd],
    for_kernel: &mut [pollfd],
    streams: &[(usize, Arc<Stream>)],
) -> Result<c_int> {
    // SAFETY: the pointer and the count are those of a slice.
    let mut ask = || unsafe { libc::poll(for_kernel.as_mut_ptr(), for_kernel.len() as nfds_t, 0) };
    if streams.len() < entries.len() && ask() < 0 {
        return Err(io::Error::last_os_error().into());
    }
    entries.iter_mut().zip(for_kernel).for_each(|(entry, asked)| entry.revents = asked.revents);
    for (at, stream) in streams {
        entries[*at].revents = revents(stream, entries[*at].events);
    }
    Ok(entries.iter().filter(|entry| entry.revents != 0).count() as c_int)
}

fn revents(stream: &Stream, events: c_short) -> c_short {
    let it = stream.readiness();
    let bits = [
        (it.is_readable, READABLE & events),
        (it.is_writable, WRITABLE & events),
        (it.is_at_end, POLLRDHUP & events),
        (it.is_hung_up, POLLHUP),
        (it.has_failed, POLLERR),
    ];
    bits.iter().filter(|(holds, _)| *holds).fold(0, |all, (_, bits)| all | bits)
}
