//! `rselect`, as a poll.

use std::{
    ffi::{c_int, c_short, c_ulong},
    mem::ManuallyDrop,
    ptr,
    time::{Duration, Instant},
};

use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, fd_set, pollfd, timeval};

use super::{
    options,
    poll::{Entries, poll},
};
use crate::call::{Errno, INVALID, Result, guard};

/// For each of the three sets, what it asks for and what counts as that (select(2)).
const EVENTS: [(c_short, c_short); 3] =
    [(POLLIN, POLLIN | POLLHUP | POLLERR), (POLLOUT, POLLOUT | POLLERR), (POLLPRI, POLLPRI)];

/// The word of a set that has a descriptor's bit, and that bit. A set may be longer than `fd_set`.
fn bit(set: *mut fd_set, descriptor: c_int) -> Option<(*mut c_ulong, c_ulong)> {
    let (word, bit) = (descriptor as u32 / c_ulong::BITS, descriptor as u32 % c_ulong::BITS);
    (!set.is_null()).then(|| (set.cast::<c_ulong>().wrapping_add(word as usize), 1 << bit))
}

pub(crate) unsafe extern "C-unwind" fn rselect(
    limit: c_int,
    reads: *mut fd_set,
    writes: *mut fd_set,
    exceptions: *mut fd_set,
    timeout: *mut timeval,
) -> c_int {
    let (sets, began, entries) = ([reads, writes, exceptions], Instant::now(), Entries::default());
    let time = guard(|| {
        // SAFETY: each set is null, or has a bit for each descriptor below the limit.
        let is_in = |set, fd| bit(set, fd).is_some_and(|(word, bit)| unsafe { *word } & bit != 0);
        let events = |fd| {
            sets.iter().zip(EVENTS).filter(|(set, _)| is_in(**set, fd)).map(|(_, it)| it.0).sum()
        };
        let all = (0..limit).map(|fd| pollfd { fd, events: events(fd), revents: 0 });
        entries.replace(all.filter(|entry| entry.events != 0).collect());
        // SAFETY: `timeout` is null or readable.
        let time = unsafe { timeout.as_ref() }.map(options::duration).transpose();
        if limit < 0 { Err(INVALID) } else { time }
    });
    let left = |time: Duration| time.saturating_sub(began.elapsed());
    let outcome = time.and_then(|time| {
        wait(&entries, || time.map(left))?;
        // SAFETY: `timeout` is null or writable. As in Linux, it keeps the time that was not slept.
        unsafe { timeout.as_mut() }
            .into_iter()
            .zip(time)
            .for_each(|(it, time)| *it = options::timeval_of(left(time)));
        let mut ready = 0;
        for entry in entries.borrow().iter() {
            for (set, (asked, counts)) in sets.into_iter().zip(EVENTS) {
                match bit(set, entry.fd.max(!entry.fd)).filter(|_| entry.events & asked != 0) {
                    Some(_) if entry.revents & counts != 0 => ready += 1,
                    // SAFETY: that word has been read above, and is writable too.
                    Some((word, bit)) => unsafe { *word &= !bit },
                    None => {}
                }
            }
        }
        Ok(ready)
    });
    drop(ManuallyDrop::into_inner(entries));
    outcome.inspect_err(|errno| errno.set()).unwrap_or(-1)
}

/// Polls until an entry counts for one of its sets. One that has only hung up is left out from then
/// on, by inverting its number.
fn wait(entries: &Entries, left: impl Fn() -> Option<Duration> + Copy) -> Result<()> {
    let counts = |it: &pollfd| {
        EVENTS.iter().any(|(asked, counts)| it.events & asked != 0 && it.revents & counts != 0)
    };
    loop {
        let all = ptr::from_mut(entries.borrow_mut().as_mut_slice());
        // SAFETY: the entries are this call's own, and nothing else refers to them meanwhile.
        let count = unsafe { poll(all.cast(), all.len(), left()) }?;
        let entries = &mut *entries.borrow_mut();
        if entries.iter().any(|entry| entry.revents & POLLNVAL != 0) {
            return Err(Errno(libc::EBADF));
        }
        if count == 0 || entries.iter().any(counts) {
            return Ok(());
        }
        entries
            .iter_mut()
            .filter(|entry| entry.revents != 0)
            .for_each(|entry| entry.fd = !entry.fd);
    }
}
