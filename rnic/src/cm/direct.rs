//! QPs that are connected by `ibv_modify_qp`: our own extension over ordinary MPA.
//!
//! A QP's number holds a TCP port, and its GID is an IP address. Once both have been told of each
//! other, the one with the lower address and number dials the other, and names both in the
//! Request's private data.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Weak},
    time::Duration,
};

use iwarp_cm::{Config, End, ReadDepths, Stage, Wait};

use crate::{
    carrier::tcp::stream::Tcp,
    cm::{
        dialer::Dialer,
        hello::{Hello, Psn},
        qpn::{self, Destination, Qpn},
        request::Incoming,
    },
    context::Context,
    error::Error,
    limits, lock_order,
    memory::rights::Access,
    progress::timeout::Timeout,
    qp::QueuePair,
    sync::Mutex,
};

/// How long to wait after RTR for RTS, which brings this side's PSN. Receivers may stay in RTR.
const AWAIT_RTS: Duration = Duration::from_millis(2);
/// How many requests wait for a QP to be ready. Only one can be the right one.
const MAX_EARLY: usize = 3;

/// What a program says of its QP's peer, in the step to RTR.
#[derive(Debug, Clone, Copy)]
pub struct PeerPath {
    /// This side's GID.
    pub source: IpAddr,
    /// The peer's.
    pub destination: IpAddr,
    /// The number of the peer's QP.
    pub dest_qpn: u32,
    /// The PSN that this side expects.
    pub rq_psn: u32,
}

/// A QP, with what it knows towards such a connection.
pub(super) struct Direct<T: Send + 'static> {
    pub(super) qp: QueuePair<T>,
    context: Arc<Context>,
    config: Config,
    state: Mutex<lock_order::Direct, State>,
}

struct State {
    /// Gone once the QP is destroyed.
    qpn: Option<Qpn>,
    /// Counts resets, so that what was started before one does nothing after it.
    incarnation: u64,
    setup: Option<Setup>,
    /// The newest last. They outlast a reset, since the peer may be ahead.
    early: Vec<Incoming>,
}

/// What the program has said at RTR, and what has come of it.
struct Setup {
    own: (IpAddr, u32),
    peer: (IpAddr, u32),
    receive_psn: Psn,
    send_psn: Option<Psn>,
    step: Step,
    peer_check: Timeout,
}

enum Step {
    AwaitingRts {
        _timeout: Timeout,
    },
    Dialing {
        _dialer: Dialer,
    },
    Listening,
    /// The connection has been started. If it was accepted, with the PSN that the peer expects.
    Started(Option<Psn>),
}

impl Setup {
    fn is_answered_by(&self, incoming: &Incoming) -> bool {
        Hello::parse(incoming.private_data()).is_some_and(|hello| {
            (incoming.addresses().peer.ip().to_canonical(), hello.from) == self.peer
                && hello.send_psn.is_none_or(|psn| psn == self.receive_psn)
                && self.send_psn.is_none_or(|psn| psn == hello.receive_psn)
        })
    }
}

impl<T: Send + 'static> Direct<T> {
    pub(super) fn new(
        qp: QueuePair<T>,
        qpn: Qpn,
        context: Arc<Context>,
        mut config: Config,
    ) -> Arc<Self> {
        // The program's read depths are not all known in time, and only ever ask for less.
        config.read_depths = ReadDepths { ird: limits::READ_DEPTH, ord: limits::READ_DEPTH };
        // On InfiniBand a Send may wait for its receive.
        config.strict = false;
        Arc::new_cyclic(|itself: &Weak<Self>| {
            qpn.group.as_ref().inspect(|group| group.add(qpn.number, itself.clone()));
            let state = State { qpn: Some(qpn), incarnation: 0, setup: None, early: Vec::new() };
            Self { qp, context, config, state: Mutex::new(state) }
        })
    }

    /// The step to RTR.
    pub(super) fn set_path(self: &Arc<Self>, path: PeerPath, rights: Access) -> Result<(), Error> {
        let mut state = self.state.lock();
        let (Some(Qpn { number, group: Some(group), .. }), Some(_)) =
            (&state.qpn, qpn::port(path.dest_qpn))
        else {
            return Err(Error::Invalid(
                "both queue pairs have to come from ibv_create_qp under iwarp",
            ));
        };
        let (own, peer) = ((path.source, *number), (path.destination, path.dest_qpn));
        if peer < own {
            group.listen(&self.context, own.0, &self.config)?;
        }
        let step = Step::AwaitingRts { _timeout: self.after(AWAIT_RTS, &state, Self::start)? };
        let peer_check = self.after(self.config.timeouts.dead_peer, &state, Self::check_peer)?;
        let receive_psn = Psn::new(path.rq_psn);
        state.setup = Some(Setup { own, peer, receive_psn, send_psn: None, step, peer_check });
        self.qp.set_remote_rights(rights);
        self.qp.use_infiniband_semantics();
        Ok(())
    }

    /// The step to RTS.
    pub(super) fn set_sq_psn(self: &Arc<Self>, psn: u32) {
        let mut state = self.state.lock();
        let Some(setup) = &mut state.setup else { return };
        let psn = *setup.send_psn.insert(Psn::new(psn));
        if matches!(setup.step, Step::Started(Some(expected)) if expected != psn) {
            return self.fail(io::Error::other("the peer expects another PSN of this queue pair"));
        }
        self.start(&mut state);
    }

    /// Applies the program's access flags. Under rdma_cm the regions' rights alone count.
    pub(super) fn set_remote_rights(&self, rights: Access) {
        if self.state.lock().setup.is_some() {
            self.qp.set_remote_rights(rights);
        }
    }

    pub(super) fn forget_peer(&self) {
        let mut state = self.state.lock();
        (state.setup, state.incarnation) = (None, state.incarnation + 1);
    }

    /// Gives up the number, and rejects the requests that wait.
    pub(super) fn release(&self) {
        let mut state = self.state.lock();
        state.qpn = None;
        state.early.clear();
    }

    /// A call of `step` for the worker to make, unless the QP is reset or dropped first.
    fn later<A, F>(self: &Arc<Self>, now: &State, step: F) -> impl FnOnce(A) + Send + use<T, A, F>
    where
        F: FnOnce(&Arc<Self>, &mut State, A) + Send,
    {
        let (itself, incarnation) = (Arc::downgrade(self), now.incarnation);
        move |argument| {
            let Some(itself) = itself.upgrade() else { return };
            let mut state = itself.state.lock();
            if state.incarnation == incarnation {
                step(&itself, &mut state, argument);
            }
        }
    }

    fn after(
        self: &Arc<Self>,
        wait: Duration,
        now: &State,
        step: fn(&Arc<Self>, &mut State),
    ) -> io::Result<Timeout> {
        let call = self.later(now, move |itself, state, ()| step(itself, state));
        Ok(Timeout::new(self.context.workers.get()?, wait, move || call(())))
    }

    /// A peer may take as long as it likes, unless requests are waiting for it.
    fn check_peer(self: &Arc<Self>, state: &mut State) {
        if !matches!(self.qp.stage(), Stage::Idle | Stage::Connecting) {
            return;
        }
        let again = self.after(self.config.timeouts.dead_peer, state, Self::check_peer);
        match (again, &mut state.setup) {
            (Ok(again), Some(setup)) if !self.qp.has_sends() => setup.peer_check = again,
            _ => {
                state.setup = None;
                self.fail(End::TimedOut(Wait::Reply));
            }
        }
    }

    fn start(self: &Arc<Self>, state: &mut State) {
        let dialed = self.later(state, |itself, state, tcp| itself.send_hello(state, tcp));
        let Some(setup @ Setup { step: Step::AwaitingRts { .. }, .. }) = &mut state.setup else {
            return;
        };
        if setup.peer < setup.own {
            setup.step = Step::Listening;
            return self.answer(state);
        }
        if setup.peer == setup.own {
            setup.step = Step::Started(Some(setup.receive_psn));
            let connected = self.qp.connect_to_itself(&self.config);
            return connected.unwrap_or_else(|error| self.fail(io::Error::other(error)));
        }
        let local = SocketAddr::new(setup.own.0, 0);
        let peer = SocketAddr::new(setup.peer.0, qpn::port(setup.peer.1).unwrap_or_default());
        match self
            .context
            .workers
            .get()
            .map(|worker| Dialer::start(worker, local, peer, Box::new(dialed)))
        {
            Ok(_dialer) => setup.step = Step::Dialing { _dialer },
            Err(error) => self.fail(error),
        }
    }

    fn send_hello(&self, state: &mut State, tcp: io::Result<Tcp>) {
        let Some(setup) = &mut state.setup else { return };
        setup.step = Step::Started(None);
        let Setup { own: (_, from), peer: (_, to), send_psn, receive_psn, .. } = *setup;
        let hello = Hello { from, to, send_psn, receive_psn }.encode();
        let mut config = self.config.clone();
        // The Reply comes when the peer's program gets to RTR.
        config.timeouts.handshake = Duration::MAX;
        let connect = |tcp| self.qp.connect_on(tcp, &config, &hello).map_err(io::Error::other);
        tcp.and_then(connect).unwrap_or_else(|error| self.fail(error));
    }

    /// If it is ready, accepts the newest request from the peer, and rejects the others.
    fn answer(&self, state: &mut State) {
        let Some(setup @ Setup { step: Step::Listening, .. }) = &mut state.setup else { return };
        let Some(mut incoming) = state.early.drain(..).rfind(|it| setup.is_answered_by(it)) else {
            return;
        };
        setup.step = Step::Started(Hello::parse(incoming.private_data()).map(|it| it.receive_psn));
        let accepted = incoming.accept(&self.qp, &self.config, &[]);
        accepted.unwrap_or_else(|error| self.fail(io::Error::other(error)));
    }

    fn fail(&self, why: impl Into<End>) {
        self.qp.abort(why.into());
    }
}

impl<T: Send + 'static> Destination for Direct<T> {
    fn requested(&self, incoming: Incoming) {
        let mut state = self.state.lock();
        if state.early.len() == MAX_EARLY {
            state.early.remove(0);
        }
        state.early.push(incoming);
        self.answer(&mut state);
    }
}
