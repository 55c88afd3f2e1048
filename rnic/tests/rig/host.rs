//! Real QPs over the carrier in memory, with a worker whose turns a test gives.
#![allow(dead_code, reason = "each test uses only a part")]

use std::{io::IoSlice, sync::Arc, time::Duration};

use iwarp_cm::Config;
use iwarp_rdmap::Operation;

use crate::{
    carrier::{Carrier, memory::Pipe},
    context::Context,
    memory::pd::Pd,
    os::clock,
    progress::{policy::DENSE_POLLS, poll_set::Sleep, worker::Worker, workers::Workers},
    qp::{Capacity, QpOptions, QueuePair},
    queue::{
        cq::{CompletionQueue, DrivenBy, Notice},
        wc::WorkCompletion,
        wr::{Action, Payload, WorkRequest},
    },
    rc::{event::Event, semantics::Semantics},
};

/// Something to drop, if a test wants to know when that happens.
pub type WrId = Option<Box<dyn Send>>;
pub type Cq = CompletionQueue<WrId>;
pub type Qp = QueuePair<WrId>;

pub const SEND: Operation = Operation::Send { solicited: false, invalidate: None };

/// A device. It has to outlive its QPs.
pub struct Host {
    pub context: Arc<Context>,
    pub worker: Arc<Worker>,
    pub pd: Pd,
}

impl Host {
    pub fn new() -> Self {
        let context = Context::new(Workers::new(|| {}));
        Self { worker: context.workers.get().unwrap(), context, pd: Pd::new(Arc::default()) }
    }

    pub fn cq(&self, observer: impl Fn(Notice) + Send + Sync + 'static) -> Cq {
        Cq::new(&self.context, 4096, DrivenBy::Vector(0), observer).unwrap()
    }

    pub fn qp(
        &self,
        [send_cq, recv_cq]: [&Cq; 2],
        observer: impl Fn(Event<'_>) + Send + Sync + 'static,
    ) -> Qp {
        let options = QpOptions {
            pd: self.pd.clone(),
            send_cq: send_cq.clone(),
            recv_cq: recv_cq.clone(),
            srq: None,
            capacity: Capacity {
                sends: 1024,
                receives: 1024,
                send_sges: 1,
                receive_sges: 1,
                inline: 8,
            },
            semantics: Semantics::RUST,
        };
        Qp::new(&self.context, options, 0, Arc::new(observer)).unwrap()
    }

    /// A QP that is established at once, on one end of a pipe.
    pub fn connected_qp(&self, cqs: [&Cq; 2], pipe: &Pipe) -> Qp {
        let qp = self.qp(cqs, |_| {});
        qp.start_without_handshake(Carrier::Memory(pipe.clone()), &Config::default()).unwrap();
        qp
    }

    /// Gives the worker one turn at whatever is ready.
    pub fn serve(&self) {
        self.worker.serve(Sleep::No).unwrap();
    }

    /// Lets time pass, and runs the timers that are then due.
    pub fn pass(&self, time: Duration) {
        clock::advance(time);
        self.worker.run_timers();
    }
}

impl Drop for Host {
    /// Connections that linger keep the worker's descriptors open.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.pass(Duration::from_secs(3600));
        }
    }
}

/// A request that carries `bytes` inline.
pub fn with_request<R>(
    operation: Operation,
    bytes: &[u8],
    signaled: bool,
    wr_id: WrId,
    post: impl FnOnce(WorkRequest<'_, WrId>) -> R,
) -> R {
    let action = Action::Transfer(operation, Payload::Inline(&[IoSlice::new(bytes)]));
    post(WorkRequest { action, signaled, fence: false, wr_id })
}

pub fn post(qp: &Qp, operation: Operation, bytes: &[u8], signaled: bool) {
    assert!(with_request(operation, bytes, signaled, None, |wr| qp.posting().send(wr)).is_ok());
}

/// Posts a receive for an empty Send.
pub fn post_receive(qp: &Qp) {
    assert!(qp.posting().receive(&[], None).is_ok());
}

pub fn poll(cq: &Cq) -> Option<WorkCompletion<WrId>> {
    let mut polled = None;
    cq.poll(1, |completion| polled = Some(completion));
    polled
}

/// Polls just often enough for the worker to stand aside. The next poll parks the connection.
pub fn poll_densely(cq: &Cq) {
    (0..DENSE_POLLS).for_each(|_| assert!(poll(cq).is_none()));
}
