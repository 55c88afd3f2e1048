//! `rselect`, as a poll.

use std::{
    cell::RefCell,
    ffi::{c_int, c_short, c_ulong},
    time::{Duration, Instant},
};

use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, fd_set, pollfd, timeval};

use super::{options, poll::poll};
use crate::call::{Errno, INVALID, guard};

/// For each of the three sets, what it asks for and what counts as that (select(2)).
const EVENTS: [(c_short, c_short); 3] =
    [(POLLIN, POLLIN | POLLHUP | POLLERR), (POLLOUT, POLLOUT | POLLERR), (POLLPRI, POLLPRI)];

thread_local! {
    /// They are kept here since the thread may be cancelled.
    static ENTRIES: RefCell<Vec<pollfd>> = const { RefCell::new(Vec::new()) };
}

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
    let (sets, began) = ([reads, writes, exceptions], Instant::now());
    let asked = guard(|| {
        // SAFETY: `timeout` is null or readable.
        let time = unsafe { timeout.as_ref() }.map(options::duration).transpose()?;
        let entry = |fd| {
            // SAFETY: each set is null, or has a bit for each descriptor below the limit.
            let is_in = |set| bit(set, fd).is_some_and(|(word, bit)| unsafe { *word } & bit != 0);
            let events =
                sets.iter().zip(EVENTS).filter(|(set, _)| is_in(**set)).map(|(_, it)| it.0).sum();
            (events != 0).then_some(pollfd { fd, events, revents: 0 })
        };
        ENTRIES.with_borrow_mut(|entries| {
            *entries = (0..limit).filter_map(entry).collect();
            if limit < 0 { Err(INVALID) } else { Ok((entries.as_mut_ptr(), entries.len(), time)) }
        })
    });
    let Ok((first, count, time)) = asked else { return -1 };
    // SAFETY: the entries are this thread's own, and stay in place until its next call.
    if unsafe { poll(first, count, time) }.is_err() {
        return -1;
    }
    let report = |entries: &Vec<pollfd>| {
        if entries.iter().any(|entry| entry.revents & POLLNVAL != 0) {
            return Err(Errno(libc::EBADF));
        }
        let mut ready = 0;
        for entry in entries {
            for (set, (asked, counts)) in sets.into_iter().zip(EVENTS) {
                match bit(set, entry.fd).filter(|_| entry.events & asked != 0) {
                    Some(_) if entry.revents & counts != 0 => ready += 1,
                    // SAFETY: that word has been read above, and is writable too.
                    Some((word, bit)) => unsafe { *word &= !bit },
                    None => {}
                }
            }
        }
        // As in Linux, the timeout is left with the time that was not slept.
        let left = time.map_or(Duration::ZERO, |time| time.saturating_sub(began.elapsed()));
        // SAFETY: `timeout` is null or writable.
        unsafe { timeout.as_mut() }.into_iter().for_each(|it| *it = options::timeval_of(left));
        Ok(ready)
    };
    guard(|| ENTRIES.with_borrow(report)).unwrap_or(-1)
}
