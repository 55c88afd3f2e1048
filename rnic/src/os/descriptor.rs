//! The library's descriptors, which live in the program's process.
//!
//! A child must not hold its parent's connections open. So in the child each of our descriptors is
//! replaced by an inert one of the same number, and is from then on the program's to close.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    io, mem,
    ops::Deref,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    sync::{
        Once,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    lock_order,
    os::process::{self, Generation},
    sync::{Mutex, MutexGuard},
};

/// How many of the numbers below the soft limit we take before we go above it.
const LOW_SHARE: usize = 64;
/// A program with a limit above this has room for us, and the kernel's table would grow large.
const ROOMY: u64 = 1 << 16;

static OPEN: Mutex<lock_order::Descriptors, BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());
static MAY_EXCEED_SOFT_LIMIT: AtomicBool = AtomicBool::new(false);

/// From now on, keeps most sockets above the soft limit on descriptors, as far as the hard limit
/// allows. A QP takes none on an adapter, so programs leave no room for them. Raising the limit for
/// good would break their use of `select`.
pub fn keep_sockets_above_the_soft_limit() {
    MAY_EXCEED_SOFT_LIMIT.store(true, Ordering::Relaxed);
}

/// Their lock comes last in the order, so this has to precede any other hook that takes locks.
pub(crate) fn install_fork_hooks() {
    thread_local!(static HELD: RefCell<Option<Frozen>> = const { RefCell::new(None) });
    extern "C" fn before() {
        let _ = HELD.try_with(|held| held.replace(Some(Frozen(OPEN.lock()))));
    }
    extern "C" fn in_parent() {
        let _ = HELD.try_with(RefCell::take);
    }
    extern "C" fn in_child() {
        let _ = HELD.try_with(|held| held.take().map(Frozen::disown));
    }
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        Generation::current();
        process::at_fork(Some(before), Some(in_parent), Some(in_child));
    });
}

/// A descriptor that children do not inherit.
#[derive(Debug)]
pub(crate) struct Private<F: AsFd>(Option<F>, Generation);

impl<F: AsFd + From<OwnedFd>> Private<F> {
    /// No fork can come between `open` and the record of its descriptor.
    pub(crate) fn open(mut open: impl FnMut() -> io::Result<F>) -> io::Result<Self> {
        Self::record(|count| match MAY_EXCEED_SOFT_LIMIT.load(Ordering::Relaxed) {
            false => open(),
            true if count >= LOW_SHARE => above_soft_limit(open),
            true => match open() {
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => above_soft_limit(open),
                other => other,
            },
        })
    }

    /// The same for one that the program will see, and that therefore obeys its limit.
    pub(crate) fn open_for_program(open: impl FnOnce() -> io::Result<F>) -> io::Result<Self> {
        Self::record(|_| open())
    }

    fn record(open: impl FnOnce(usize) -> io::Result<F>) -> io::Result<Self> {
        install_fork_hooks();
        let mut descriptors = OPEN.lock();
        let file = open(descriptors.len())?;
        descriptors.insert(file.as_fd().as_raw_fd());
        Ok(Self(Some(file), Generation::current()))
    }
}

/// Whether ours take less than half of the limit, so that one that is not needed may be opened.
pub(crate) fn are_plentiful() -> bool {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let limit = if MAY_EXCEED_SOFT_LIMIT.load(Ordering::Relaxed) { maximum } else { current };
    limit.is_none_or(|limit| (OPEN.lock().len() as u64) < limit / 2)
}

/// Keeps any fork out of `work`, which closes all that it opens, never waits, and takes no lock.
pub(crate) fn briefly<T>(work: impl FnOnce() -> T) -> T {
    let _descriptors = OPEN.lock();
    work()
}

/// The limit counts only while a descriptor is made, so it is lifted for just that long.
fn above_soft_limit<F: AsFd + From<OwnedFd>>(
    open: impl FnOnce() -> io::Result<F>,
) -> io::Result<F> {
    let limit = getrlimit(Resource::Nofile);
    let Some(soft) = limit.current.filter(|soft| *soft <= ROOMY && limit.current != limit.maximum)
    else {
        return open();
    };
    if setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).is_err() {
        return open();
    }
    let opened = open().map(|file| match file.as_fd().as_raw_fd() < soft as RawFd {
        true => rustix::io::fcntl_dupfd_cloexec(&file, soft as RawFd).map_or(file, F::from),
        false => file,
    });
    setrlimit(Resource::Nofile, limit)?;
    opened
}

impl<F: AsFd> Deref for Private<F> {
    type Target = F;

    #[inline]
    fn deref(&self) -> &F {
        self.0.as_ref().expect("it is taken only when dropped")
    }
}

impl<F: AsFd> AsFd for Private<F> {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        (**self).as_fd()
    }
}

impl<F: AsFd> Drop for Private<F> {
    fn drop(&mut self) {
        if !self.1.is_current() {
            return mem::forget(self.0.take());
        }
        let mut descriptors = OPEN.lock();
        descriptors.remove(&self.as_fd().as_raw_fd());
        self.0 = None;
    }
}

/// All our descriptors. None is opened or closed while this is held.
pub(crate) struct Frozen(MutexGuard<'static, BTreeSet<RawFd>>);

impl Frozen {
    pub(crate) fn within(patience: Duration) -> Option<Self> {
        OPEN.lock_within(patience).map(Self)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        // SAFETY: a descriptor leaves the set before it is closed, which waits for this guard.
        self.0.iter().map(|number| unsafe { BorrowedFd::borrow_raw(*number) })
    }

    /// Lets go of the parent's files. For a child that has just been forked.
    fn disown(mut self) {
        let numbers = mem::take(&mut *self.0);
        let Some(&first) = numbers.first() else { return };
        // SAFETY: every number is that of a descriptor of ours, whose owner is of an earlier
        // generation and so never closes it. This is the only thread, so nobody takes the first
        // number while it is free; freeing it lets this work at the limit of descriptors.
        unsafe {
            libc::close(first);
            let inert = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
            for &number in numbers.iter().filter(|number| **number != inert) {
                // This fails above the soft limit, where the program cannot reuse the number.
                if libc::dup3(inert, number, libc::O_CLOEXEC) < 0 {
                    libc::close(number);
                }
            }
            if inert != first {
                libc::close(inert);
            }
        }
    }
}
