//! A QP as verbs has it: with a number, and with states that the program or rdma_cm steps through.

use std::{
    fmt,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
};

use iwarp_cm::{Config, End, ReadDepths};

use crate::{
    cm::{
        direct::{Direct, PeerPath},
        qpn::Qpn,
        retries::Retries,
    },
    context::Context,
    error::Error,
    memory::rights::Access,
    qp::QueuePair,
    rc::posting::Posting,
};

/// The states of a QP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QpState {
    /// Where a RoCE adapter's QP begins. Nothing can be posted.
    Reset,
    /// Where an RNIC's QP begins.
    Init,
    /// Ready to receive.
    Rtr,
    /// Ready to send.
    Rts,
    /// No QP stays here: it is how iWARP spells an orderly close.
    Sqd,
    /// Every request is flushed.
    Error,
}

/// The parts of an `ibv_modify_qp` that change what the QP does.
#[derive(Debug, Clone, Copy)]
pub struct Modify {
    /// The next state, unless it stays.
    pub state: Option<QpState>,
    /// What the QP lets its peer do.
    pub remote_rights: Access,
    /// How long its requests wait, and its peer's.
    pub retries: Retries,
    /// For the step to RTR of a QP that rdma_cm does not connect.
    pub path: Option<PeerPath>,
    /// For its step to RTS.
    pub sq_psn: Option<u32>,
}

/// A [`QueuePair`] for the C library. Calls that change its state must not overlap.
pub struct VerbsQp<T: Send + 'static> {
    direct: Arc<Direct<T>>,
    qpn: u32,
    /// The last step that the program has taken, as an index into [`STEPS`].
    step: AtomicU8,
}

const STEPS: [QpState; 4] = [QpState::Reset, QpState::Init, QpState::Rtr, QpState::Rts];

impl<T: Send + 'static> VerbsQp<T> {
    /// `config` is for a connection by `ibv_modify_qp`.
    pub(crate) fn new(qp: QueuePair<T>, qpn: Qpn, context: Arc<Context>, config: Config) -> Self {
        let first = if qp.semantics().mimics_roce { QpState::Reset } else { QpState::Init };
        let (number, step) = (qpn.number, AtomicU8::new(first as u8));
        Self { direct: Direct::new(qp, qpn, context, config), qpn: number, step }
    }

    /// Its number.
    pub fn qpn(&self) -> u32 {
        self.qpn
    }

    /// Its state.
    pub fn state(&self) -> QpState {
        match self.progress() {
            progress if progress.has_ended => QpState::Error,
            progress if progress.is_established && progress.cm_depths.is_some() => QpState::Rts,
            _ => self.step(),
        }
    }

    #[inline]
    fn step(&self) -> QpState {
        STEPS[usize::from(self.step.load(Ordering::Relaxed))]
    }

    /// The read depths of a connection that rdma_cm has started, also after its end.
    pub fn cm_depths(&self) -> Option<ReadDepths> {
        self.progress().cm_depths
    }

    /// Whether its program has given it a peer by `ibv_modify_qp`.
    pub fn is_direct(&self) -> bool {
        self.semantics().is_infiniband()
    }

    /// Opens a batch of posts, unless its state forbids them.
    #[inline]
    pub fn posting(&self) -> Result<Posting<'_, T>, Error> {
        match self.step() == QpState::Reset && self.state() == QpState::Reset {
            true => Err(Error::Invalid("the queue pair is in the state RESET")),
            false => Ok(self.direct.qp.posting()),
        }
    }

    /// Takes one step. After one to RESET, no observer hears of the old connection, or of its end.
    pub fn modify(&self, asked: Modify) -> Result<(), Error> {
        use QpState::{Init, Reset, Rtr, Rts, Sqd};
        let current = self.state();
        let next = asked.state.unwrap_or(current);
        let take_step = || self.step.store(next as u8, Ordering::Relaxed);
        // rdma_cm moves a QP by itself, and programs repeat the steps that it has taken.
        let is_managed = self.cm_depths().is_some();
        match (current, next) {
            (_, Reset) => {
                self.direct.forget_peer();
                self.reset();
                take_step();
            }
            (_, QpState::Error) => {
                self.direct.forget_peer();
                self.abort(End::Aborted);
            }
            (Rts | QpState::Error, Sqd) => self.disconnect(),
            (_, Sqd) if is_managed => self.disconnect(),
            (_, Init | Rtr | Rts) if is_managed => {}
            (Init, Rtr) => {
                asked
                    .path
                    .map_or(Ok(()), |path| self.direct.set_path(path, asked.remote_rights))?;
                take_step();
            }
            (Rtr, Rts) => {
                take_step();
                asked.sq_psn.inspect(|psn| self.direct.set_sq_psn(*psn));
            }
            (Reset | Init, Init) | (Rts, Rts) => take_step(),
            _ => return Err(Error::Invalid("the queue pair cannot take that step from its state")),
        }
        self.direct.set_attributes(asked.remote_rights, asked.retries);
        Ok(())
    }

    /// Ends its connection as a step to RESET does, and frees its number.
    pub fn destroy(&self) {
        self.direct.forget_peer();
        self.reset();
        self.direct.release();
    }
}

impl<T: Send + 'static> Deref for VerbsQp<T> {
    type Target = QueuePair<T>;

    #[inline]
    fn deref(&self) -> &QueuePair<T> {
        &self.direct.qp
    }
}

impl<T: Send + 'static> fmt::Debug for VerbsQp<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VerbsQp").field("qpn", &self.qpn).finish_non_exhaustive()
    }
}
