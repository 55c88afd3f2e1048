//! The objects that C programs hold: a struct that they can see, with our state behind it.

use std::{
    cell::{Cell, UnsafeCell},
    mem::{self, ManuallyDrop},
    ops::Deref,
    sync::Arc,
    time::{Duration, Instant},
};

use iwarp_rnic::{
    Generation, lock_order, log,
    sync::{Condvar, Mutex},
};

use crate::call::{BUSY, INVALID, Result};

/// It always lives in an `Arc`. The program holds one reference, and each child another.
#[repr(C)]
pub(crate) struct Object<C, S> {
    public: UnsafeCell<C>,
    state: S,
    creator: Generation,
}

// SAFETY: the public struct is plain data, which we reach only a field at a time. The calls that
// change a field are those that do so in rdma-core, so the program orders them with its other uses.
unsafe impl<C, S: Send> Send for Object<C, S> {}
// SAFETY: shared access to the public struct is ordered by the program, and the state is `Sync`.
unsafe impl<C, S: Sync> Sync for Object<C, S> {}

impl<C, S> Object<C, S> {
    pub(crate) fn new(public: C, state: S) -> Arc<Self> {
        Arc::new(Self { public: UnsafeCell::new(public), state, creator: Generation::current() })
    }

    /// Gives the program its reference.
    pub(crate) fn publish(self: Arc<Self>) -> *mut C {
        Arc::into_raw(self).cast_mut().cast()
    }

    pub(crate) fn as_ptr(self: &Arc<Self>) -> *mut C {
        Arc::as_ptr(self).cast_mut().cast()
    }

    /// The program's reference.
    ///
    /// # Safety
    /// `public` is null, or was [published](Self::publish) and is not destroyed meanwhile.
    #[inline]
    pub(crate) unsafe fn get(public: *mut C) -> Result<Borrowed<Self>> {
        if public.is_null() {
            return Err(INVALID);
        }
        // SAFETY: the pointer came from `Arc::into_raw`, and the count is left as it is.
        Ok(Borrowed(ManuallyDrop::new(unsafe { Arc::from_raw(public.cast_const().cast()) })))
    }

    /// A new reference, unless `public` is null.
    ///
    /// # Safety
    /// As for [`get`](Self::get).
    pub(crate) unsafe fn share(public: *mut C) -> Option<Arc<Self>> {
        // SAFETY: `public` is null or live, and the new reference is taken before the caller can
        // destroy it.
        unsafe { Self::get(public) }.ok().map(|borrowed| borrowed.clone())
    }

    /// For the macro [`public`].
    ///
    /// # Safety
    /// `pick` returns the address of a field of the struct that it is given.
    #[inline]
    pub(crate) unsafe fn field<F>(&self, pick: impl FnOnce(*mut C) -> *mut F) -> &Cell<F> {
        // SAFETY: the field lies in an `UnsafeCell`, and a `Cell` has the layout of its value.
        unsafe { &*pick(self.public.get()).cast() }
    }

    /// Runs `close`, and takes back the program's reference if that returns true.
    ///
    /// An object that came through a fork is left alone: it is the parent's, and its locks may be
    /// held by threads that the child does not have.
    ///
    /// # Safety
    /// As for [`get`](Self::get), and the program does not use `public` again after success.
    pub(crate) unsafe fn destroy_with(
        public: *mut C,
        close: impl FnOnce(&Arc<Self>) -> Result<bool>,
    ) -> Result<()> {
        // SAFETY: `public` is null or live, and this call holds the program's last use of it.
        let borrowed = unsafe { Self::get(public) }?;
        if borrowed.creator.is_current() && close(&borrowed)? {
            drop(ManuallyDrop::into_inner(borrowed.0));
        }
        Ok(())
    }

    /// Destroys it unless it has children.
    ///
    /// # Safety
    /// As for [`destroy_with`](Self::destroy_with).
    pub(crate) unsafe fn destroy(public: *mut C) -> Result<()> {
        // SAFETY: `public` is null or live, and the caller gives it up.
        unsafe { Self::destroy_with(public, |object| object.check_childless().map(|()| true)) }
    }

    pub(crate) fn check_childless(self: &Arc<Self>) -> Result<()> {
        if Arc::strong_count(self) == 1 { Ok(()) } else { Err(BUSY) }
    }
}

impl<C, S> Deref for Object<C, S> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        &self.state
    }
}

/// A field of an object's public struct, as a `Cell`: `public!(qp.qp_base.state).get()`.
///
/// There is never a reference to the whole struct, since other threads may be using other fields.
macro_rules! public {
    ($object:ident $(.$field:ident)+) => {{
        #[allow(unused_unsafe, reason = "it is also used within unsafe blocks")]
        // SAFETY: this is the address of a field.
        let field = unsafe { $object.field(|public| &raw mut (*public)$(.$field)+) };
        field
    }};
}

pub(crate) use public;

/// A reference that the program holds, lent for one call.
pub(crate) struct Borrowed<T>(ManuallyDrop<Arc<T>>);

impl<T> Deref for Borrowed<T> {
    type Target = Arc<T>;

    #[inline]
    fn deref(&self) -> &Arc<T> {
        &self.0
    }
}

/// Counts an object's events that the program has taken and not yet acknowledged.
#[derive(Default)]
pub(crate) struct Unacknowledged {
    state: Mutex<lock_order::Leaf, Taken>,
    settled: Condvar,
}

#[derive(Default)]
struct Taken {
    count: u64,
    /// The thread that took the last.
    by: libc::pthread_t,
    /// Whether a thread has begun to wait for none to be left. Waking nobody is a system call too.
    is_awaited: bool,
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it takes nothing, and cannot fail.
    unsafe { libc::pthread_self() }
}

impl Unacknowledged {
    const PATIENCE: Duration = Duration::from_secs(2);

    pub(crate) fn add(&self) {
        let mut taken = self.state.lock();
        (taken.count, taken.by) = (taken.count + 1, this_thread());
    }

    /// Some programs acknowledge more than they took.
    pub(crate) fn acknowledge(&self, events: u64) {
        let mut taken = self.state.lock();
        let left = taken.count.saturating_sub(events);
        if mem::replace(&mut taken.count, left) > 0 && left == 0 && taken.is_awaited {
            self.settled.notify_all();
        }
    }

    /// Waits for threads that are still handling an event, and returns whether none is. If one
    /// may be, the object must stay in memory.
    ///
    /// rdma-core waits for ever. So does this, unless the caller would be waiting for itself.
    pub(crate) fn settle(&self) -> bool {
        let is_unsettled = |taken: &mut Taken| {
            taken.is_awaited = true;
            taken.count > 0
        };
        let deadline = Instant::now() + Self::PATIENCE;
        let taken = self.settled.wait_while(self.state.lock(), Some(deadline), is_unsettled);
        if taken.count == 0 {
            return true;
        }
        if taken.by == this_thread() {
            log::warn(None, "an object was destroyed with events that were never acknowledged");
            return false;
        }
        log::warn(None, "destroying an object waits for another thread to acknowledge its events");
        drop(self.settled.wait_while(taken, None, is_unsettled));
        true
    }
}
