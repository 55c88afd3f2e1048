//! A queue pair, reduced to how it parks and is recalled.

use std::sync::{Arc, Weak};

use crate::{
    Queue,
    progress::{Lease, Member, MemberId},
    socket::Socket,
    sync::{Mutex, Watched},
};

pub(crate) const ID: MemberId = MemberId(1);

pub(crate) struct Connection {
    /// Messages complete into the last.
    queues: Vec<Queue>,
    /// This stands for the queue pair's lock too.
    parked: Mutex<bool>,
    kernel: Watched<Kernel>,
}

#[derive(Default)]
struct Kernel {
    has_message: bool,
    /// Whether the socket has left the background thread's epoll.
    is_unwatched: bool,
}

impl Connection {
    pub(crate) fn new(queues: &[&Queue]) -> Arc<Self> {
        let queues = queues.iter().copied().cloned().collect();
        let connection =
            Arc::new(Self { queues, parked: Mutex::default(), kernel: Watched::default() });
        for queue in &connection.queues {
            let member: Weak<Self> = Arc::downgrade(&connection);
            queue.completions.poll_set().join(ID, member, Arc::new(Socket)).unwrap();
        }
        connection
    }

    pub(crate) fn is_parked(&self) -> bool {
        *self.parked.lock()
    }

    /// Lets a message arrive, and acts as the background thread until somebody has read it.
    pub(crate) fn deliver_a_message(&self) {
        self.kernel.update(|kernel| kernel.has_message = true);
        self.kernel.wait_for(|kernel| (!kernel.has_message || !kernel.is_unwatched).then_some(()));
        self.turn(&mut self.parked.lock(), true);
    }

    /// Runs `posting` under the queue pair's lock, as `post_all` runs its iterator.
    pub(crate) fn while_posting(&self, posting: impl FnOnce()) {
        let _lock = self.parked.lock();
        posting();
    }

    fn unpark(&self, parked: &mut bool) {
        *parked = false;
        self.kernel.update(|kernel| kernel.is_unwatched = false);
    }

    fn turn(&self, parked: &mut bool, may_park: bool) {
        let leases = self.queues.iter().map(|queue| queue.completions.poll_set().lease());
        *parked |= may_park && !*parked && Lease::park(ID, leases);
        let mut has_read = false;
        self.kernel.update(|kernel| {
            has_read = std::mem::take(&mut kernel.has_message);
            kernel.is_unwatched = *parked;
        });
        if has_read {
            self.queues.last().unwrap().push(false);
        }
    }
}

impl Member for Connection {
    fn drive(&self, leased: bool) {
        if let Some(mut parked) = self.parked.try_lock() {
            self.turn(&mut parked, leased);
        }
    }

    fn await_write(&self, _: bool) -> bool {
        true
    }

    fn recall(&self) {
        self.unpark(&mut self.parked.lock());
    }

    fn try_recall(&self) -> bool {
        self.parked.try_lock().map(|mut parked| self.unpark(&mut parked)).is_some()
    }
}
