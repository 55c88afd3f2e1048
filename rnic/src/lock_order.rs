//! The order in which locks are taken, which debug builds check.
//!
//! Each [`Mutex`](crate::sync::Mutex) names its rank in its type. A thread may wait for a lock only
//! if its rank comes after those of all that the thread holds.

use std::cell::Cell;

/// A place in the order.
pub trait Rank {
    /// How many come before it.
    const LEVEL: u32;
}

macro_rules! ranks {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        enum Level { $($name,)* }
        const NAMES: &[&str] = &[$(stringify!($name),)*];
        $(
            $(#[$doc])*
            #[derive(Debug)]
            pub enum $name {}
            impl Rank for $name {
                const LEVEL: u32 = Level::$name as u32;
            }
        )*
    };
}

ranks! {
    /// An rsocket.
    Rsocket,
    /// A `Connection` or a `Stream` of the crate `iwarp`.
    Connection,
    /// The QPs of real devices that complete into one CQ.
    AdapterCq,
    /// A QP of a real device.
    AdapterQp,
    /// The attributes of an `ibv_qp`, held for all of `ibv_modify_qp`.
    QpAttributes,
    /// The set-up of a QP that is connected by `ibv_modify_qp`.
    Direct,
    /// The table of QP numbers, and each port's listeners.
    Qpn,
    /// The link from an `ibv_qp` to its `rdma_cm_id`.
    QpOwner,
    /// An `rdma_cm_id`.
    CmId,
    /// rdma_cm's default PD.
    DefaultPd,
    /// The opening of the device.
    Opening,
    /// A listener, a dialer or a timeout.
    Listener,
    /// A QP, with its connection.
    Qp,
    /// A connection that lingers.
    Linger,
    /// An SRQ.
    Srq,
    /// A CQ.
    Cq,
    /// The connections that a CQ's pollers drive.
    Poller,
    /// A CQ's parked connections.
    Handover,
    /// A memory window.
    Window,
    /// The faults that have been ordered.
    Faults,
    /// The counts that have not been reported.
    Counters,
    /// The choice of this process's worker.
    Workers,
    /// A worker's table of watches.
    Watches,
    /// A worker's deadlines.
    Timers,
    /// The table of STags.
    Keys,
    /// The bytes that a fault holds back.
    Delayed,
    /// A connection's move to shared memory.
    Meeting,
    /// A connection's recording.
    Recording,
    /// A value that threads and tasks wait on, or the tables of the real devices' thread.
    Watched,
    /// A queue of events.
    Events,
    /// A few fields of one object, such as a free list or a count.
    Leaf,
    /// The list of the device's objects.
    Registry,
    /// Scratch buffers.
    Spares,
    /// The last warnings, and the counts of repeated ones.
    Log,
    /// The table of our descriptors.
    Descriptors,
}

thread_local! {
    /// One bit for each rank that this thread holds.
    static HELD: Cell<u64> = const { Cell::new(0) };
}

/// Panics in a debug build if this thread may not wait for a lock of rank `R`.
#[inline]
#[track_caller]
pub(crate) fn check<R: Rank>() {
    if cfg!(debug_assertions) && HELD.get() >> R::LEVEL != 0 {
        let (wanted, held) = (NAMES[R::LEVEL as usize], NAMES[HELD.get().ilog2() as usize]);
        panic!("lock order: {wanted} is taken while {held} is held");
    }
}

/// Panics in a debug build if this thread holds a QP's lock.
#[inline]
#[track_caller]
pub(crate) fn check_no_qp() {
    debug_assert!(HELD.get() & 1 << Qp::LEVEL == 0, "foreign code is called under a QP's lock");
}

/// Runs the application's code, such as a waker, which knows nothing of the order.
#[inline]
#[track_caller]
pub fn foreign<T>(call: impl FnOnce() -> T) -> T {
    if !cfg!(debug_assertions) {
        return call();
    }
    check_no_qp();
    let ours = HELD.replace(0);
    let result = call();
    HELD.set(ours);
    result
}

/// This thread's record of a lock that it holds. It is empty in a release build.
#[derive(Debug)]
pub(crate) struct Held(#[cfg(debug_assertions)] u64);

impl Held {
    #[inline]
    pub(crate) fn new<R: Rank>() -> Self {
        // `try_lock` can take a second lock of one rank. The bit is then the first one's to clear.
        Self(
            #[cfg(debug_assertions)]
            (!HELD.replace(HELD.get() | 1 << R::LEVEL) & 1 << R::LEVEL),
        )
    }
}

#[cfg(debug_assertions)]
impl Drop for Held {
    fn drop(&mut self) {
        HELD.set(HELD.get() & !self.0);
    }
}
