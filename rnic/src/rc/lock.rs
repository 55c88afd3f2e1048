//! A QP's lock. Whoever holds it drives the connection, and delivers its outbox on release.

use std::{
    ops::{Deref, DerefMut},
    sync::Weak,
    time::Instant,
};

use iwarp_cm::Stage;

use crate::{
    carrier::Carrier,
    lock_order,
    os::thread,
    progress::{
        members::{Member, Turn},
        poll_set::{Ready, Token},
        worker::{Handler, Next},
    },
    queue::srq::Waiter,
    rc::connection::Connection,
    registry::{DeviceEvent, Object},
    stats::Stats,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU32, Ordering},
    },
};

pub(crate) struct QpLock<T> {
    connection: Mutex<lock_order::Qp, Connection<T>>,
    /// Threads that wait for the lock, to which a spinning poller has to give way.
    waiting: AtomicU32,
    /// Threads that have released it and are still delivering.
    delivering: AtomicU32,
}

pub(crate) struct QpGuard<'a, T> {
    lock: &'a QpLock<T>,
    /// It is taken only when this is dropped.
    connection: Option<MutexGuard<'a, Connection<T>>>,
}

impl<T> QpLock<T> {
    pub(crate) fn new(connection: Connection<T>) -> Self {
        let (waiting, delivering) = (AtomicU32::new(0), AtomicU32::new(0));
        Self { connection: Mutex::new(connection), waiting, delivering }
    }

    #[inline]
    pub(crate) fn lock(&self) -> QpGuard<'_, T> {
        QpGuard { lock: self, connection: Some(self.wait_for_lock()) }
    }

    #[inline]
    fn wait_for_lock(&self) -> MutexGuard<'_, Connection<T>> {
        lock_order::check::<lock_order::Qp>();
        self.connection.try_lock().unwrap_or_else(|| {
            self.waiting.fetch_add(1, Ordering::Relaxed);
            let connection = self.connection.lock();
            self.waiting.fetch_sub(1, Ordering::Relaxed);
            connection
        })
    }

    /// Takes it if it is free, and nobody else waits for it.
    #[inline]
    fn try_lock(&self) -> Option<QpGuard<'_, T>> {
        let connection = if self.is_wanted() { None } else { self.connection.try_lock() }?;
        Some(QpGuard { lock: self, connection: Some(connection) })
    }

    #[inline]
    fn is_wanted(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    /// Waits until the deliveries in progress have ended. An observer must not call this.
    pub(crate) fn wait_for_deliveries(&self) {
        while self.delivering.load(Ordering::Acquire) > 0 {
            thread::pause();
        }
    }

    #[inline(never)]
    fn deliver<'a>(&'a self, mut connection: MutexGuard<'a, Connection<T>>) {
        self.delivering.fetch_add(1, Ordering::Relaxed);
        while let Some(mut early) = connection.host.outbox.take_early() {
            drop(connection);
            early.deliver();
            connection = self.wait_for_lock();
            if connection.host.outbox.early_delivered(early) {
                connection.update();
            }
        }
        let late = connection.host.outbox.take_late();
        drop(connection);
        late.deliver();
        self.delivering.fetch_sub(1, Ordering::Release);
    }
}

impl<T> Drop for QpGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take()
            && connection.host.outbox.has_anything()
        {
            self.lock.deliver(connection);
        }
    }
}

impl<T> Deref for QpGuard<'_, T> {
    type Target = Connection<T>;

    #[inline]
    fn deref(&self) -> &Connection<T> {
        self.connection.as_ref().expect("it is taken only when dropped")
    }
}

impl<T> DerefMut for QpGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Connection<T> {
        self.connection.as_mut().expect("it is taken only when dropped")
    }
}

impl<T: Send> Handler for QpLock<T> {
    fn ready(&self, _: Token, ready: Ready) -> Next {
        self.lock().worker_turn(ready)
    }

    fn set_spun_on(&self, spins: bool) -> Option<Weak<Carrier>> {
        self.lock().set_spun_on(spins)
    }

    fn timed_out(&self, token: Token, now: Instant) {
        self.lock().handle_timeout(token, now);
    }

    fn exiting(&self) {
        self.lock().close_silently();
    }
}

impl<T: Send> Member for QpLock<T> {
    #[inline]
    fn poll(&self, may_park: bool) -> Turn {
        self.try_lock().map(|mut connection| connection.poller_turn(may_park)).unwrap_or_default()
    }

    fn spin_for_write(&self) {
        if let Some(mut connection) = self.try_lock() {
            connection.spin_for_write(|| self.is_wanted());
        }
    }

    fn unpark(&self) {
        self.lock().unpark();
    }

    fn take_over(&self) -> bool {
        self.lock().take_over()
    }
}

impl<T: Send> Waiter for QpLock<T> {
    fn receive_posted(&self) {
        let mut connection = self.lock();
        connection.host.receiver.stop_waiting();
        connection.host.begin_posting();
        connection.deliver_held();
    }
}

impl<T: Send> Object for QpLock<T> {
    fn report(&self, stats: &mut Stats) {
        stats.connections.push(self.lock().stats());
    }

    fn count(&self) {
        self.lock().count();
    }

    fn announce_established(&self) -> bool {
        let mut connection = self.lock();
        connection.host.announce_established();
        connection.protocol.stage() == Stage::Connecting
    }

    fn apply_faults(&self, event: Option<DeviceEvent>) {
        self.lock().faults_changed(event);
    }
}
