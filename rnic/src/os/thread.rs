//! Starting a thread that the application does not notice.

pub(crate) use std::thread::yield_now;
use std::{io, mem::MaybeUninit, ptr, thread, time::Duration};

/// The shortest time slice that Linux grants, in nanoseconds.
const SHORT_SLICE: u64 = 100_000;

/// A thread's own faults. Blocking one would end the process without running its handler.
const FAULTS: [libc::c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];

/// Starts a thread that takes no signals but its own faults, and that preempts a spinning one when
/// it wakes.
pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initializes `all`, and `pthread_sigmask` initializes `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        for fault in FAULTS {
            libc::sigdelset(all.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let spawned = thread::Builder::new().name(name.into()).spawn(|| {
        shorten_slice();
        run();
    });
    // SAFETY: `before` was initialized above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    spawned.map(drop)
}

/// From Linux 6.12 on, a waking thread with a shorter slice runs ahead of the current one.
/// Elsewhere this has no effect.
fn shorten_slice() {
    let mut attributes = MaybeUninit::<libc::sched_attr>::zeroed();
    // SAFETY: the kernel fills in, then reads, a struct of the size given, for which zeros are
    // valid too.
    unsafe {
        let size = size_of::<libc::sched_attr>();
        if libc::syscall(libc::SYS_sched_getattr, 0, attributes.as_mut_ptr(), size, 0) == 0 {
            let mut attributes = attributes.assume_init();
            if attributes.sched_policy == libc::SCHED_OTHER as u32 {
                attributes.sched_runtime = SHORT_SLICE;
                libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
            }
        }
    }
}

/// Gives the core to a thread that is waited for. A yield would not, if that has a lower priority.
pub(crate) fn pause() {
    thread::sleep(Duration::from_micros(20));
}

/// The CPU that the calling thread is on, if the kernel says.
pub(crate) fn cpu() -> Option<u32> {
    // SAFETY: it takes nothing.
    unsafe { libc::sched_getcpu() }.try_into().ok()
}

/// Whether the calling thread shares its core fairly, unlike one with a real-time policy.
pub(crate) fn can_be_preempted() -> bool {
    // SAFETY: it takes no pointer.
    let policy = unsafe { libc::sched_getscheduler(0) } & !libc::SCHED_RESET_ON_FORK;
    matches!(policy, libc::SCHED_OTHER | libc::SCHED_BATCH | libc::SCHED_IDLE)
}

/// How often the calling thread has had to give its core to another.
pub(crate) fn preemptions() -> libc::c_long {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the kernel fills in the struct, for which zeros are valid too.
    unsafe {
        libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
        usage.assume_init().ru_nivcsw
    }
}
