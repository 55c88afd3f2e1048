//! The objects that C programs hold: a struct that they can see, with our state behind it.

use std::{
    cell::{Cell, UnsafeCell},
    mem::{self, ManuallyDrop},
    ops::Deref,
    process,
    sync::{Arc, Condvar, PoisonError},
    time::Duration,
};

use iwarp_rnic::sync::Mutex;

use crate::call::{BUSY, INVALID, Result};

/// It always lives in an `Arc`. The program holds one reference, and each child another.
#[repr(C)]
pub(crate) struct Object<C, S> {
    public: UnsafeCell<C>,
    state: S,
    creator: u32,
}

// SAFETY: the public struct is plain data, which we reach only a field at a time. The calls that
// change a field are those that do so in rdma-core, so the program orders them with its other uses.
unsafe impl<C, S: Send> Send for Object<C, S> {}
// SAFETY: likewise.
unsafe impl<C, S: Sync> Sync for Object<C, S> {}

impl<C, S> Object<C, S> {
    pub(crate) fn new(public: C, state: S) -> Arc<Self> {
        Arc::new(Self { public: UnsafeCell::new(public), state, creator: process::id() })
    }

    /// Gives the program its reference.
    pub(crate) fn publish(self: Arc<Self>) -> *mut C {
        Arc::into_raw(self).cast_mut().cast()
    }

    pub(crate) fn as_ptr(self: &Arc<Self>) -> *mut C {
        Arc::as_ptr(self).cast_mut().cast()
    }

    /// The program's reference, on loan.
    ///
    /// # Safety
    /// `public` is null, or was [published](Self::publish) and is not destroyed meanwhile.
    #[inline]
    pub(crate) unsafe fn get(public: *mut C) -> Result<Loan<Self>> {
        if public.is_null() {
            return Err(INVALID);
        }
        // SAFETY: the pointer came from `Arc::into_raw`, and the count is left as it is.
        Ok(Loan(ManuallyDrop::new(unsafe { Arc::from_raw(public.cast_const().cast()) })))
    }

    /// A new reference, unless `public` is null.
    ///
    /// # Safety
    /// As for [`get`](Self::get).
    pub(crate) unsafe fn share(public: *mut C) -> Option<Arc<Self>> {
        // SAFETY: the caller's promise is the one needed.
        unsafe { Self::get(public) }.ok().map(|loan| loan.clone())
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
        // SAFETY: the caller's promise is the one needed.
        let loan = unsafe { Self::get(public) }?;
        if loan.creator == process::id() && close(&loan)? {
            drop(ManuallyDrop::into_inner(loan.0));
        }
        Ok(())
    }

    /// Destroys it unless it has children.
    ///
    /// # Safety
    /// As for [`destroy_with`](Self::destroy_with).
    pub(crate) unsafe fn destroy(public: *mut C) -> Result<()> {
        // SAFETY: the caller's promise is the one needed.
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
pub(crate) struct Loan<T>(ManuallyDrop<Arc<T>>);

impl<T> Deref for Loan<T> {
    type Target = Arc<T>;

    #[inline]
    fn deref(&self) -> &Arc<T> {
        &self.0
    }
}

/// Counts an object's events that the program has taken and not yet acknowledged.
#[derive(Default)]
pub(crate) struct Unacknowledged {
    count: Mutex<u64>,
    settled: Condvar,
}

impl Unacknowledged {
    /// rdma-core waits for ever.
    const PATIENCE: Duration = Duration::from_secs(2);

    pub(crate) fn add(&self) {
        *self.count.lock() += 1;
    }

    /// Some programs acknowledge more than they took.
    pub(crate) fn acknowledge(&self, events: u64) {
        let mut count = self.count.lock();
        let left = count.saturating_sub(events);
        if mem::replace(&mut *count, left) > 0 && left == 0 {
            self.settled.notify_all();
        }
    }

    /// Waits for threads that are still handling an event, and returns whether none is. If one
    /// may be, the object must stay in memory.
    pub(crate) fn settle(&self) -> bool {
        let count = self.count.lock();
        let waited = self.settled.wait_timeout_while(count, Self::PATIENCE, |count| *count > 0);
        let is_settled = *waited.unwrap_or_else(PoisonError::into_inner).0 == 0;
        if !is_settled {
            tracing::warn!("an object was destroyed with events that were never acknowledged");
        }
        is_settled
    }
}
