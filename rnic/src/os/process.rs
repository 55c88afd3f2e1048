//! What `fork` and `exit` mean for connections.
//!
//! A child must not hold its parent's connections open, nor disturb them by using or destroying
//! the objects that it inherits. So in the child each of our descriptors is replaced by an inert
//! one of the same number, and the engine is forgotten.

use std::{
    any::Any,
    cell::RefCell,
    collections::BTreeSet,
    io,
    ops::Deref,
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    sync::Once,
};

use crate::{engine, memory::keys, sync::Mutex};

static DESCRIPTORS: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

thread_local! {
    /// The process-wide locks, held across a fork so that the child finds them free.
    static HELD: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// A descriptor that children do not inherit.
#[derive(Debug)]
pub(crate) struct Private<F: AsFd>(Option<F>);

impl<F: AsFd> Private<F> {
    /// No fork can come between `open` and the record of its descriptor.
    pub(crate) fn open(open: impl FnOnce() -> io::Result<F>) -> io::Result<Self> {
        install_hooks();
        let mut descriptors = DESCRIPTORS.lock();
        let file = open()?;
        descriptors.insert(file.as_fd().as_raw_fd());
        Ok(Self(Some(file)))
    }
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
        let mut descriptors = DESCRIPTORS.lock();
        descriptors.remove(&self.as_fd().as_raw_fd());
        self.0 = None;
    }
}

pub(crate) fn install_hooks() {
    static INSTALLED: Once = Once::new();
    // SAFETY: the hooks are functions of this library that take no arguments and do not unwind.
    INSTALLED.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(release_locks), Some(in_child));
        libc::atexit(at_exit);
    });
}

extern "C" fn before_fork() {
    let _ = HELD.try_with(|held| {
        let mut held = held.borrow_mut();
        held.push(Box::new(engine::CURRENT.lock()));
        held.push(Box::new(keys::freeze()));
        held.push(Box::new(DESCRIPTORS.lock()));
    });
}

extern "C" fn release_locks() {
    let _ = HELD.try_with(RefCell::take);
}

extern "C" fn in_child() {
    release_locks();
    if let Some(mut engine) = engine::CURRENT.try_lock() {
        *engine = None;
    }
    let Some(descriptors) = DESCRIPTORS.try_lock() else { return };
    let Some(&inert) = descriptors.first() else { return };
    // SAFETY: every number is that of a descriptor we own, and stays open for its owner to close.
    // This is the only thread, so nobody takes the first number while it is free; freeing it
    // lets this work at the limit of descriptors.
    unsafe {
        libc::close(inert);
        let fresh = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
        for &descriptor in descriptors.iter().filter(|descriptor| **descriptor != fresh) {
            libc::dup3(fresh, descriptor, libc::O_CLOEXEC);
        }
        if fresh != inert {
            libc::close(fresh);
        }
    }
}

extern "C" fn at_exit() {
    let engine = *engine::CURRENT.lock();
    if let Some(engine) = engine {
        engine.wind_down();
    }
}
