//! Blocking as a socket call would: signals interrupt it, and the thread can be cancelled in it.
//!
//! So a call is a series of steps. Between two of them nothing is held that would have to be dropped.

use std::{
    cell::{Cell, RefCell},
    ffi::{c_int, c_void},
    io,
    mem::ManuallyDrop,
    os::fd::AsRawFd,
    sync::{Arc, Weak},
    task::{Wake, Waker},
    time::{Duration, Instant},
};

use iwarp::c_library::{Interest, Sleeper, Stream};
use iwarp_rnic::{EventQueue, Generation};
use libc::{nfds_t, pollfd};

use super::{errors::AGAIN, socket::Patience};
use crate::call::{Errno, Result, guard};

unsafe extern "C-unwind" {
    // Declared here because `pthread_cancel` unwinds out of them.
    fn read(descriptor: c_int, buffer: *mut c_void, len: usize) -> isize;
    fn poll(entries: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int;
}

/// What a step has come to.
pub(super) enum Step<T> {
    Done(T),
    Again,
    /// Again, once this event descriptor is readable or the time has passed.
    Read(c_int, Option<Duration>),
    /// Again, once any of these is ready or the time has passed. They are the call's own.
    Poll(*mut [pollfd], Option<Duration>),
}

impl<T> Step<T> {
    /// Has `next` decide on a result, and passes any wait on.
    pub(super) fn then<U>(self, next: impl FnOnce(T) -> Result<Step<U>>) -> Result<Step<U>> {
        Ok(match self {
            Self::Done(result) => return next(result),
            Self::Again => Step::Again,
            Self::Read(descriptor, time) => Step::Read(descriptor, time),
            Self::Poll(entries, time) => Step::Poll(entries, time),
        })
    }
}

/// Sets `errno` on failure.
pub(super) fn repeat<T: Copy>(step: impl Fn() -> Result<Step<T>> + Copy) -> Result<T> {
    let milliseconds = |time: Option<Duration>| {
        time.map_or(-1, |it| it.as_micros().div_ceil(1000).try_into().unwrap_or(c_int::MAX))
    };
    loop {
        let (mut count, mut only) = (0_u64, pollfd { fd: 0, events: libc::POLLIN, revents: 0 });
        let has_failed = match guard(step)? {
            Step::Done(result) => return Ok(result),
            Step::Again => false,
            // SAFETY: the buffer holds the bytes asked for. Unlike `poll`, this obeys `SA_RESTART`.
            Step::Read(descriptor, None) => unsafe {
                read(descriptor, (&raw mut count).cast(), 8) < 0
            },
            Step::Read(descriptor, time) => {
                only.fd = descriptor;
                // SAFETY: there is one entry.
                unsafe { poll(&raw mut only, 1, milliseconds(time)) < 0 }
            }
            // SAFETY: the entries stay in place until this thread's next step.
            Step::Poll(entries, time) => unsafe {
                poll(entries.cast(), entries.len() as nfds_t, milliseconds(time)) < 0
            },
        };
        if has_failed {
            return Err(Errno::from(&io::Error::last_os_error()));
        }
    }
}

/// When a call began to wait.
#[derive(Default)]
pub(super) struct Timer(Cell<Option<Instant>>);

impl Timer {
    /// How much longer it may, or `EAGAIN`.
    pub(super) fn left(&self, patience: Patience) -> Result<Option<Duration>> {
        let Patience::For(limit) = patience else {
            return if matches!(patience, Patience::Endless) { Ok(None) } else { Err(AGAIN) };
        };
        let began = self.0.get().unwrap_or_else(Instant::now);
        self.0.set(Some(began));
        limit.checked_sub(began.elapsed()).map(Some).ok_or(AGAIN)
    }
}

/// Makes `call`, and arranges for the next step if it would have to wait for `interest`.
#[inline]
pub(super) fn attempt<T>(
    stream: &Stream,
    interest: Interest,
    (timer, patience): (&Timer, Patience),
    mut call: impl FnMut() -> Option<T>,
) -> Result<Step<T>> {
    if let Some(result) = call() {
        return Ok(Step::Done(result));
    }
    let Ok(left) = timer.left(patience) else {
        stream.drive();
        return call().map(Step::Done).ok_or(AGAIN);
    };
    if let Some(result) = stream.spin(&mut call) {
        return Ok(Step::Done(result));
    }
    let alarm = Alarm::of_this_thread()?;
    stream.wake_on(interest, &alarm.sleeper()?);
    Ok(call().map_or(Step::Read(alarm.descriptor()?, left), Step::Done))
}

/// What streams and listeners wake a thread by.
pub(super) struct Alarm {
    rings: EventQueue<()>,
    generation: Generation,
}

/// A stream may keep it for long, and must not keep the descriptor of a thread that has ended.
struct Ringer(Weak<Alarm>);

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        self.0.upgrade().inspect(|alarm| alarm.rings.push(()));
    }
}

impl Alarm {
    /// It is silent at first.
    pub(super) fn of_this_thread() -> Result<Arc<Self>> {
        type Slot = RefCell<Option<Arc<Alarm>>>;
        thread_local! {
            static OWN: Slot = const { RefCell::new(None) };
            /// For exit handlers, which run after that one has been dropped.
            static LAST: ManuallyDrop<Slot> = const { ManuallyDrop::new(RefCell::new(None)) };
        }
        let get = |slot: &Slot| {
            let slot = &mut *slot.borrow_mut();
            slot.take_if(|alarm| !alarm.generation.is_current());
            let new = || Self { rings: EventQueue::default(), generation: Generation::current() };
            slot.get_or_insert_with(|| Arc::new(new())).clone()
        };
        let alarm = OWN.try_with(get).unwrap_or_else(|_| LAST.with(|slot| get(slot)));
        alarm.descriptor()?;
        while alarm.rings.try_pop().is_some() {}
        Ok(alarm)
    }

    /// Its number is its descriptor's, so that the place of a thread that has ended is taken again.
    pub(super) fn sleeper(self: &Arc<Self>) -> Result<Sleeper> {
        let waker = Waker::from(Arc::new(Ringer(Arc::downgrade(self))));
        Ok(Sleeper { number: self.descriptor()? as u64, waker })
    }

    pub(super) fn descriptor(&self) -> Result<c_int> {
        Ok(self.rings.descriptor()?.as_raw_fd())
    }
}
