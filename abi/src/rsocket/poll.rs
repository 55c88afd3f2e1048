//! `rpoll`: rsockets are looked at here, and other descriptors by the kernel.

use std::{
    cell::RefCell,
    ffi::{c_int, c_short},
    io,
    mem::ManuallyDrop,
    slice,
    sync::Arc,
    time::Duration,
};

use iwarp::c_library::{Interest, Listener, Sleeper, Stream};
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

/// Entries that last from one step to the next. They are lost if the thread is cancelled.
pub(super) type Entries = ManuallyDrop<RefCell<Vec<pollfd>>>;

/// An rsocket that is polled.
enum Watched {
    Stream(Arc<Stream>),
    Listener(Arc<Listener>),
    Unconnected,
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
    let (timer, for_kernel) = (&Timer::default(), Entries::default());
    let patience = match timeout {
        Some(Duration::ZERO) => Patience::None,
        timeout => timeout.map_or(Patience::Endless, Patience::For),
    };
    let outcome = wait::repeat(|| {
        let entries = match count {
            0 => &mut [],
            _ if first.is_null() => return Err(Errno(libc::EFAULT)),
            // SAFETY: `first` is not null, and so has that many.
            _ => unsafe { slice::from_raw_parts_mut(first, count) },
        };
        step(entries, &mut for_kernel.borrow_mut(), timer.left(patience).ok())
    });
    drop(ManuallyDrop::into_inner(for_kernel));
    outcome.inspect_err(|errno| errno.set())
}

/// `left` is nothing once the time is up.
fn step(
    entries: &mut [pollfd],
    for_kernel: &mut Vec<pollfd>,
    left: Option<Option<Duration>>,
) -> Result<Step<c_int>> {
    let rsockets = divide(entries, for_kernel);
    let streams = || rsockets.iter().filter_map(|(_, it)| it.stream());
    let any_is_ready =
        |entries: &[pollfd]| rsockets.iter().any(|(at, it)| it.revents(entries[*at].events) != 0);
    if !any_is_ready(entries) {
        let mut driven: Vec<&Stream> = Vec::new();
        for stream in streams() {
            if !driven.iter().any(|other| other.is_driven_with(stream)) {
                stream.drive();
                driven.push(stream);
            }
        }
    }
    let count = report(entries, for_kernel, &rsockets)?;
    let (0, Some(left)) = (count, left) else { return Ok(Step::Done(count)) };
    if streams()
        .next()
        .and_then(|first| first.spin(|| any_is_ready(entries).then_some(())))
        .is_some()
    {
        return Ok(Step::Again);
    }
    if !rsockets.is_empty() {
        let alarm = Alarm::of_this_thread()?;
        let sleeper = alarm.sleeper()?;
        rsockets.iter().for_each(|(at, it)| it.wake_on(entries[*at].events, &sleeper));
        if any_is_ready(entries) {
            return Ok(Step::Again);
        }
        for_kernel.push(pollfd { fd: alarm.descriptor()?, events: POLLIN, revents: 0 });
    }
    Ok(Step::Poll(&raw mut for_kernel[..], left))
}

/// Fills `for_kernel` entry for entry, and returns the rsockets with their places.
fn divide(entries: &[pollfd], for_kernel: &mut Vec<pollfd>) -> Vec<(usize, Watched)> {
    let mut rsockets = Vec::new();
    for_kernel.clear();
    for (at, entry) in entries.iter().enumerate() {
        let watched = Socket::find(entry.fd).map(|socket| match &socket.state().stage {
            Stage::Stream(stream) => Watched::Stream(stream.clone()),
            Stage::Listening(listener) => Watched::Listener(listener.clone()),
            Stage::Idle | Stage::Bound(_) => Watched::Unconnected,
        });
        for_kernel.push(if watched.is_ok() { NOTHING } else { pollfd { revents: 0, ..*entry } });
        rsockets.extend(watched.map(|watched| (at, watched)));
    }
    rsockets
}

/// Sets every `revents`, and returns how many are not zero.
fn report(
    entries: &mut [pollfd],
    for_kernel: &mut [pollfd],
    rsockets: &[(usize, Watched)],
) -> Result<c_int> {
    // SAFETY: the pointer and the count are those of a slice.
    let mut ask = || unsafe { libc::poll(for_kernel.as_mut_ptr(), for_kernel.len() as nfds_t, 0) };
    if rsockets.len() < entries.len() && ask() < 0 {
        return Err(io::Error::last_os_error().into());
    }
    entries.iter_mut().zip(for_kernel).for_each(|(entry, asked)| entry.revents = asked.revents);
    for (at, watched) in rsockets {
        entries[*at].revents = watched.revents(entries[*at].events);
    }
    Ok(entries.iter().filter(|entry| entry.revents != 0).count() as c_int)
}

impl Watched {
    fn stream(&self) -> Option<&Stream> {
        if let Self::Stream(stream) = self { Some(stream) } else { None }
    }

    fn revents(&self, events: c_short) -> c_short {
        let it = match self {
            Self::Stream(stream) => stream.readiness(),
            Self::Listener(listener) => {
                return if listener.is_ready() { READABLE & events } else { 0 };
            }
            Self::Unconnected => return WRITABLE & events | POLLHUP,
        };
        let bits = [
            (it.is_readable, READABLE & events),
            (it.is_writable, WRITABLE & events),
            (it.is_at_end, POLLRDHUP & events),
            (it.is_hung_up, POLLHUP),
            (it.has_failed, POLLERR),
        ];
        bits.iter().filter(|(holds, _)| *holds).fold(0, |all, (_, bits)| all | bits)
    }

    fn wake_on(&self, events: c_short, sleeper: &Sleeper) {
        match self {
            Self::Stream(stream) => {
                let reads = events & (READABLE | POLLRDHUP) != 0;
                stream.wake_on(if reads { Interest::Input } else { Interest::End }, sleeper);
                if events & WRITABLE != 0 {
                    stream.wake_on(Interest::Room, sleeper);
                }
            }
            Self::Listener(listener) => listener.wake(sleeper),
            Self::Unconnected => {}
        }
    }
}
