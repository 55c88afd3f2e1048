//! Queue pairs: the handle by which applications post, connect and disconnect.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
    ops::Range,
    sync::{Arc, Weak},
    time::Duration,
};

use iwarp_cm::{Config, ConnectRequest, End, ReadDepths, Rnr, Role, Stage};
use iwarp_rdmap::Stag;

use crate::{
    carrier::{
        Carrier,
        capture::{Recording, file::CaptureFile},
        stream::{Addresses, Stream},
        tcp::{
            port::{Origin, Port},
            stream::Tcp,
        },
    },
    context::Context,
    error::Error,
    limits,
    memory::{access::Scope, pd::Pd, rights::Access, window::Window},
    os::clock,
    queue::{
        cq::CompletionQueue, receiver::Receiver, rq::ReceiveQueue, sq::SendQueue,
        srq::SharedReceiveQueue,
    },
    rc::{
        connection::Connection,
        host::{Host, Report, Session},
        link::Drivers,
        lock::{QpGuard, QpLock},
        outbox::{Observer, Outbox, StartedOver},
        posting::Posting,
        semantics::Semantics,
    },
    registry::Entry,
    stats,
};

/// How much a QP holds. A slot is free again when its completion has been polled, or its request
/// has finished unsignaled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capacity {
    /// Requests in the SQ.
    pub sends: u32,
    /// Requests in the RQ.
    pub receives: u32,
    /// Entries in a gather list.
    pub send_sges: u32,
    /// Entries in a scatter list.
    pub receive_sges: u32,
    /// Bytes that a request can carry inline.
    pub inline: u32,
}

/// What a QP is made of.
#[derive(Debug)]
pub struct QpOptions<T> {
    /// Whose memory it and its peer may use.
    pub pd: Pd,
    /// Where its sends complete.
    pub send_cq: CompletionQueue<T>,
    /// Where its receives complete.
    pub recv_cq: CompletionQueue<T>,
    /// Where it takes receives from, if not from an RQ of its own.
    pub srq: Option<SharedReceiveQueue<T>>,
    /// How much it holds.
    pub capacity: Capacity,
    /// How it behaves.
    pub semantics: Semantics,
}

impl<T> QpOptions<T> {
    pub(crate) fn queues(&self) -> Result<(SendQueue, ReceiveQueue<T>), Error> {
        let (capacity, defers) = (self.capacity, self.semantics.defers_key_errors);
        let sq = SendQueue::new(capacity.sends, capacity.send_sges, capacity.inline, defers)?;
        let rq = match self.srq {
            Some(_) => ReceiveQueue::new(0, 0, defers)?,
            None => ReceiveQueue::new(capacity.receives, capacity.receive_sges, defers)?,
        };
        Ok((sq, rq))
    }
}

/// What a QP's state in verbs depends on.
pub(crate) struct Progress {
    /// The read depths of a connection that rdma_cm has started, also after its end.
    pub(crate) cm_depths: Option<ReadDepths>,
    pub(crate) is_established: bool,
    pub(crate) has_ended: bool,
}

/// An SQ and an RQ, for one connection at a time.
///
/// Requests can be posted at once, and are held until it is connected. Dropping it ends the
/// connection without completions or events. What has been sent still reaches the peer.
pub struct QueuePair<T: Send + 'static> {
    connection: Arc<QpLock<T>>,
    _entry: Entry,
}

impl<T: Send + 'static> QueuePair<T> {
    pub(crate) fn new(
        context: &Arc<Context>,
        options: QpOptions<T>,
        qpn: u32,
        observer: Observer,
    ) -> Result<Self, Error> {
        let (sq, rq) = options.queues()?;
        let QpOptions { pd, send_cq, recv_cq, srq, semantics, .. } = options;
        pd.add_qp();
        let connection = Arc::new_cyclic(|itself: &Weak<QpLock<T>>| {
            let outbox = Outbox::new(send_cq, recv_cq, srq.is_some(), observer);
            let receiver =
                srq.map_or(Receiver::own(rq), |srq| Receiver::shared(srq, itself.clone()));
            let (context, scope, session) = (context.clone(), Scope::new(pd), Session::default());
            let host = Host { context, qpn, semantics, scope, sq, receiver, outbox, session };
            let drivers = Drivers { handler: itself.clone(), member: itself.clone() };
            QpLock::new(Connection::new(host, drivers))
        });
        let object: Weak<QpLock<T>> = Arc::downgrade(&connection);
        Ok(Self { connection, _entry: context.registry.enter(object) })
    }

    /// Starts to connect to `peer`. The outcome is an [`Event`](crate::Event), even if it is known
    /// at once.
    pub fn connect(
        &self,
        from: Origin,
        peer: SocketAddr,
        config: &Config,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let mut connection = self.idle(config)?;
        CaptureFile::prepare(config)?;
        connection.protocol.connect(config, private_data, clock::now())?;
        connection.await_late_listener(peer);
        if !connection.is_refused(peer, from.address(), config) {
            connection.dial(from, peer, config);
        }
        Ok(())
    }

    /// Starts as the initiator on a TCP connection that the application may have used before
    /// (RFC 5044 §7.1.3).
    pub fn connect_on(&self, tcp: Tcp, config: &Config, private_data: &[u8]) -> Result<(), Error> {
        self.initiate(Carrier::Tcp(tcp), config, private_data)
    }

    pub(crate) fn initiate(
        &self,
        carrier: Carrier,
        config: &Config,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let mut connection = self.idle(config)?;
        let recording = Recording::start(config, carrier.path().addresses(), Role::Initiator)?;
        connection.protocol.connect(config, private_data, clock::now())?;
        let Addresses { local, peer } = carrier.path().addresses();
        if !connection.is_refused(peer, Some(local), config) {
            connection.attach(Ok(Arc::new(carrier.recorded(recording))), config);
        }
        Ok(())
    }

    /// Starts as the responder, on the carrier that has brought `request`.
    pub(crate) fn respond(
        &self,
        carrier: &Arc<Carrier>,
        request: &ConnectRequest,
        config: &Config,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let mut connection = self.idle(config)?;
        connection.protocol.accept(request, config, private_data, clock::now())?;
        if let Some(strict) = connection.make_strict() {
            strict.hold_reply(clock::now());
            let itself: Weak<QpLock<T>> = Arc::downgrade(&self.connection);
            connection.host.context.may_withhold_established(itself);
        }
        connection.attach(Ok(carrier.clone()), config);
        Ok(())
    }

    /// Becomes its own peer, over a TCP connection to itself.
    pub(crate) fn connect_to_itself(&self, config: &Config) -> Result<(), Error> {
        let port = Port::bind((Ipv4Addr::LOCALHOST, 0).into(), Default::default())?;
        let address = port.address();
        self.start_without_handshake(Carrier::Tcp(Origin::Bound(port).dial(address)?), config)
    }

    /// Is established at once. The other end of `carrier` has to be too, with the same `config`.
    pub(crate) fn start_without_handshake(
        &self,
        carrier: Carrier,
        config: &Config,
    ) -> Result<(), Error> {
        let connection = &mut *self.idle(config)?;
        connection.host.session.addresses = Some(carrier.path().addresses());
        connection.protocol.loop_back(config, &mut connection.host);
        connection.attach(Ok(Arc::new(carrier)), config);
        Ok(())
    }

    fn idle(&self, config: &Config) -> Result<QpGuard<'_, T>, Error> {
        let depth = config.read_depths.ird.max(config.read_depths.ord);
        Error::check_limit("the read depth", depth.into(), limits::READ_DEPTH.into())?;
        let connection = self.connection.lock();
        match connection.protocol.stage() {
            Stage::Idle => Ok(connection),
            _ => Err(Error::Invalid("the queue pair has already been connected or closed")),
        }
    }

    /// Until the next reset, follows InfiniBand's rules. `started_over` is called, with no QP's lock
    /// held, each time that it becomes idle because the peer has hung up before anything passed.
    pub(crate) fn use_infiniband_semantics(&self, started_over: StartedOver) {
        let host = &mut self.connection.lock().host;
        host.semantics = host.semantics.with_infiniband(true);
        host.session.started_over = Some(started_over);
    }

    /// Until the next reset, lets the peer use only these `rights` of any region, and gives up on a
    /// host that leaves requests unanswered for `limit`.
    pub(crate) fn set_attributes(&self, rights: Access, rnr: Rnr, limit: Option<Duration>) {
        let connection = &mut *self.connection.lock();
        (connection.host.scope.remote_rights, connection.host.session.retry_limit) =
            (rights, limit);
        connection.protocol.follow_infiniband(rnr);
        connection.send_and_update();
    }

    pub(crate) fn semantics(&self) -> Semantics {
        self.connection.lock().host.semantics
    }

    /// Whether the SQ holds an unfinished request.
    pub(crate) fn has_sends(&self) -> bool {
        self.connection.lock().protocol.pending() > 0
    }

    pub(crate) fn progress(&self) -> Progress {
        let Host { session, semantics, .. } = &self.connection.lock().host;
        Progress {
            cm_depths: session.read_depths.filter(|_| !semantics.is_infiniband()),
            is_established: matches!(session.report, Report::Established),
            has_ended: matches!(session.report, Report::Ended),
        }
    }

    /// Opens a batch of posts, which leave together when it is dropped.
    #[inline]
    pub fn posting(&self) -> Posting<'_, T> {
        Posting::new(self.connection.lock())
    }

    /// How far the connection has come.
    pub fn stage(&self) -> Stage {
        self.connection.lock().protocol.stage()
    }

    /// Its figures.
    pub fn stats(&self) -> stats::Connection {
        self.connection.lock().stats()
    }

    /// A number that grows while its queued requests move data, whatever the peer's do.
    pub fn own_progress(&self) -> u64 {
        self.connection.lock().protocol.stream().own_progress()
    }

    /// Refuses the peer's Reads, Writes and atomics from now on.
    pub fn shut_out_peer(&self) {
        self.connection.lock().host.scope.remote_rights = Access::empty();
    }

    /// Opens the bytes of `range` to the peer at once, by the same addresses, whatever their region's
    /// own key allows.
    pub fn grant(&self, lkey: Stag, range: Range<u64>, access: Access) -> Result<Window, Error> {
        Window::granted(&mut self.connection.lock().host.scope, lkey, range, access)
    }

    /// The two ends of the connection, once it has been started.
    pub fn addresses(&self) -> Option<Addresses> {
        self.connection.lock().host.session.addresses
    }

    /// Has a connection that is about to be dialed send nothing, not even its RTR, until it is
    /// [confirmed](Self::confirm). It is established here all the same.
    pub fn await_confirmation(&self) {
        self.connection.lock().protocol.withhold_rtr(true);
    }

    /// Lets the peer see the connection come up.
    pub fn confirm(&self) {
        let mut connection = self.connection.lock();
        connection.protocol.withhold_rtr(false);
        connection.send_and_update();
    }

    /// Starts an orderly close, which first finishes what has been posted.
    pub fn disconnect(&self) {
        let mut connection = self.connection.lock();
        match connection.host.semantics.disconnects_when_up {
            true => connection.protocol.disconnect_when_up(clock::now()),
            false => connection.protocol.disconnect(clock::now()),
        }
        connection.note_delivery();
        connection.send_and_update();
    }

    /// Ends the connection now, for the reason given. Every request is flushed, and so is each that
    /// is posted later.
    pub fn abort(&self, end: End) {
        self.connection.lock().abort(end);
    }

    /// Ends the connection without completions or events, and becomes idle again. No observer hears
    /// of that connection once this has returned, so none may call it.
    pub(crate) fn reset(&self) {
        self.connection.lock().close_silently();
        self.connection.wait_for_deliveries();
        self.connection.lock().reset();
    }
}

impl<T: Send + 'static> Drop for QueuePair<T> {
    fn drop(&mut self) {
        let mut connection = self.connection.lock();
        connection.close_silently();
        connection.withdraw_completions();
        connection.host.scope.pd.remove_qp();
        // The worker may hold on to the rest for a moment.
        let observer = connection.host.outbox.take_observer();
        drop((connection, observer));
    }
}

impl<T: Send + 'static> fmt::Debug for QueuePair<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueuePair").finish_non_exhaustive()
    }
}
