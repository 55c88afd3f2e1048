//! A lock that one C call takes and a later one gives up.

use std::cell::UnsafeCell;

/// It must not move while it is held.
pub(super) struct Section<T> {
    mutex: UnsafeCell<libc::pthread_mutex_t>,
    data: UnsafeCell<T>,
}

// SAFETY: only the thread that holds the mutex reaches the data.
unsafe impl<T: Send> Sync for Section<T> {}

impl<T: Default> Default for Section<T> {
    fn default() -> Self {
        Self { mutex: libc::PTHREAD_MUTEX_INITIALIZER.into(), data: UnsafeCell::default() }
    }
}

impl<T> Section<T> {
    #[inline]
    pub(super) fn enter(&self) {
        // SAFETY: the mutex is initialized.
        unsafe { libc::pthread_mutex_lock(self.mutex.get()) };
    }

    /// # Safety
    /// This thread has entered, and `work` does not come back here.
    #[inline]
    pub(super) unsafe fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: this thread holds the mutex and does not re-enter, so this is the only reference.
        work(unsafe { &mut *self.data.get() })
    }

    /// # Safety
    /// This thread has entered.
    #[inline]
    pub(super) unsafe fn leave(&self) {
        // SAFETY: this thread holds the mutex.
        unsafe { libc::pthread_mutex_unlock(self.mutex.get()) };
    }
}
