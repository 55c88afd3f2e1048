//! Listening, connecting and disconnecting, with the events of Linux's iWARP connection manager.

use std::{
    ffi::{c_int, c_void},
    mem,
    net::Ipv4Addr,
    sync::{Arc, Weak},
};

use iwarp_rnic::{
    self as rnic, Config, Device, End, Event, Incoming, ReadDepths, fault::Call, limits,
};
use iwarp_sys::*;

use super::{Details, Id, Stage, default_pd};
use crate::{
    call::{Errno, INVALID, Result, admit, in_out, invalid, minus_one, output, private_data},
    object::public,
    verbs::{DEEPEST, PORT, Qp},
};

/// The depths that answer a peer's. Revision 1 states none, and 0 would stop programs that copy
/// them from the request.
fn answering(peer: Option<ReadDepths>) -> ReadDepths {
    let answer =
        |it: ReadDepths| ReadDepths { ird: it.ord.min(DEEPEST.ird), ord: it.ird.min(DEEPEST.ord) };
    peer.map_or(DEEPEST, answer)
}

/// What a program asks of a connection.
struct Terms<'a> {
    qp: Arc<Qp>,
    config: Config,
    private_data: &'a [u8],
    /// The counts of retries and of RNR retries.
    retries: (u8, u8),
}

impl Terms<'_> {
    /// # Safety
    /// The identifier's queue pair, and the parameters, are null or valid.
    unsafe fn new(id: &Id, given: *const rdma_conn_param, default: ReadDepths) -> Result<Self> {
        // SAFETY: the identifier's QP is null or live, and `given` is null or readable.
        let (own, given) = unsafe { (Qp::share(public!(id.qp).get().cast()), given.as_ref()) };
        let qp = own.or_else(|| Qp::find(given?.qp_num));
        let qp = qp.ok_or_else(|| invalid("an iWARP connection needs a queue pair"))?;
        let depth = |asked: Option<u8>, default| match asked {
            None | Some(u8::MAX) => Ok(default),
            Some(asked) if u16::from(asked) <= limits::READ_DEPTH => Ok(asked.into()),
            Some(_) => Err(invalid(format_args!("read depths go up to {}", limits::READ_DEPTH))),
        };
        let mut config = qp.context.settings.config.clone();
        qp.context
            .settings
            .semantics
            .apply_rnr_retry(&mut config, given.map(|it| it.rnr_retry_count));
        config.read_depths = ReadDepths {
            ird: depth(given.map(|it| it.responder_resources), default.ird)?,
            ord: depth(given.map(|it| it.initiator_depth), default.ord)?,
        };
        // SAFETY: the parameters' private data is null or as long as they say.
        let data = given.map(|it| unsafe { private_data(it.private_data, it.private_data_len) });
        let retries = given.map_or((7, 7), |it| (it.retry_count.min(7), it.rnr_retry_count.min(7)));
        Ok(Self { qp, config, private_data: data.unwrap_or_default(), retries })
    }
}

impl Id {
    pub(super) fn listen(self: &Arc<Self>) -> Result<()> {
        if matches!(self.inner().stage, Stage::Idle) {
            self.bind((Ipv4Addr::UNSPECIFIED, 0).into(), false)?;
        }
        let config = default_pd()?.context.settings.config.clone();
        let port = match &self.inner().stage {
            Stage::Bound(port) => port.try_clone()?,
            _ => return Err(INVALID),
        };
        if port.address().ip().is_loopback() {
            self.bind_to_device()?;
        }
        let id = Arc::downgrade(self);
        let observer = move |incoming| _ = id.upgrade().map(|id| id.requested(incoming));
        let listener = Device::get().listen(port, &config, observer)?;
        self.inner().stage = Stage::Listening { _listener: listener };
        Ok(())
    }

    fn requested(self: &Arc<Self>, incoming: Incoming) {
        let details = Details {
            private_data: incoming.private_data().to_vec(),
            depths: Some(answering(incoming.read_depths())),
            addresses: Some(incoming.addresses()),
            ..Details::of(RDMA_CM_EVENT_CONNECT_REQUEST)
        };
        self.inner().notify(self, details, Some(incoming));
    }

    /// Takes the stage for a step that has to be made without the lock.
    fn take_stage(&self, is_right: impl Fn(&Stage) -> bool) -> Result<Stage> {
        let stage = &mut self.inner().stage;
        is_right(stage).then(|| mem::replace(stage, Stage::Ended)).ok_or(INVALID)
    }

    /// Has the queue pair report here, and then has `start` begin its connection.
    fn start(
        self: &Arc<Self>,
        Terms { qp, retries, .. }: &Terms<'_>,
        start: impl FnOnce() -> std::result::Result<(), rnic::Error>,
    ) -> Result<()> {
        let id = Arc::downgrade(self);
        let report = move |event: Event<'_>| _ = id.upgrade().map(|id| id.report(event));
        match &mut *qp.reporter.owner.lock() {
            Some(_) => return Err(invalid("the queue pair belongs to another connection")),
            none => *none = Some(Box::new(report)),
        }
        self.describe_connection(qp, *retries);
        self.inner().stage = Stage::Connecting(Arc::downgrade(qp));
        Ok(start().inspect_err(|_| _ = qp.reporter.owner.lock().take())?)
    }

    fn describe_connection(&self, qp: &Qp, (retry_cnt, rnr_retry): (u8, u8)) {
        let timeout = self.inner().ack_timeout;
        let mut path = ibv_qp_attr {
            path_mtu: IBV_MTU_4096,
            port_num: PORT,
            retry_cnt,
            rnr_retry,
            timeout: timeout.unwrap_or(0),
            ..Default::default()
        };
        (path.ah_attr.is_global, path.ah_attr.port_num) = (1, PORT);
        path.ah_attr.grh.dgid = public!(self.route.addr.ibaddr.dgid).get();
        let known = IBV_QP_PATH_MTU | IBV_QP_PORT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_AV;
        qp.describe_connection(&path, known | timeout.map_or(0, |_| IBV_QP_TIMEOUT));
    }

    fn report(self: &Arc<Self>, event: Event<'_>) {
        let mut inner = self.inner();
        let (stage, details) = match (event, &inner.stage) {
            (Event::Established(agreement, addresses), Stage::Connecting(qp)) => {
                let is_initiator = agreement.role == rnic::Role::Initiator;
                let details = Details {
                    private_data: if is_initiator {
                        agreement.private_data.clone()
                    } else {
                        Vec::new()
                    },
                    depths: Some(agreement.read_depths),
                    addresses: Some(addresses),
                    ..Details::of(RDMA_CM_EVENT_ESTABLISHED)
                };
                (Stage::Connected(Weak::clone(qp), agreement.read_depths), details)
            }
            (Event::Ended { .. }, Stage::Connected(..)) => {
                (Stage::Ended, Details::of(RDMA_CM_EVENT_DISCONNECTED))
            }
            (Event::Ended { end, .. }, Stage::Connecting(_)) => (Stage::Ended, failure(end)),
            _ => return,
        };
        inner.stage = stage;
        inner.notify(self, details, None);
    }
}

/// The event for a connection that never came about.
fn failure(end: &End) -> Details {
    let (errno, private_data) = match end {
        End::Rejected { private_data, .. } => (libc::ECONNREFUSED, private_data.clone()),
        End::Transport(error) => (Errno::from(&**error).0, Vec::new()),
        End::TimedOut(_) => (libc::ETIMEDOUT, Vec::new()),
        End::Interrupted(_) | End::Closed => (libc::ECONNRESET, Vec::new()),
        End::Aborted => (libc::ECONNABORTED, Vec::new()),
        _ => (libc::EPROTO, Vec::new()),
    };
    let kind = match errno {
        libc::ECONNREFUSED | libc::ECONNRESET => RDMA_CM_EVENT_REJECTED,
        libc::ETIMEDOUT => RDMA_CM_EVENT_UNREACHABLE,
        _ => RDMA_CM_EVENT_CONNECT_ERROR,
    };
    Details { status: -errno, private_data, ..Details::of(kind) }
}

pub(crate) unsafe extern "C" fn rdma_listen(id: *mut rdma_cm_id, _backlog: c_int) -> c_int {
    minus_one(|| {
        admit(Call::Listen)?;
        // SAFETY: `id` is null or an identifier that the program has not destroyed.
        unsafe { Id::get(id) }?.listen()
    })
}

pub(crate) unsafe extern "C" fn rdma_connect(
    id: *mut rdma_cm_id,
    given: *mut rdma_conn_param,
) -> c_int {
    minus_one(|| {
        admit(Call::Connect)?;
        // SAFETY: `id` is null or an identifier that the program has not destroyed.
        let id = unsafe { Id::get(id) }?;
        // SAFETY: the program keeps the identifier's QP, and `given`, valid during the call.
        let terms = unsafe { Terms::new(&id, given, DEEPEST) }?;
        let Stage::RouteResolved(origin, peer) =
            id.take_stage(|stage| matches!(stage, Stage::RouteResolved(..)))?
        else {
            return Err(INVALID);
        };
        let (again, Terms { qp, config, private_data, .. }) = (origin.again(), &terms);
        id.start(&terms, || qp.rnic.connect(origin, peer, config, private_data))
            .inspect_err(|_| id.inner().stage = Stage::RouteResolved(again, peer))?;
        id.complete()
    })
}

/// Has `decide` accept or reject the identifier's request, which stays open if that fails.
fn decide(id: &Id, decide: impl FnOnce(&mut Incoming) -> Result<()>) -> Result<()> {
    let Stage::Requested(mut incoming) = id.take_stage(|it| matches!(it, Stage::Requested(_)))?
    else {
        return Err(INVALID);
    };
    decide(&mut incoming).inspect_err(|_| id.inner().stage = Stage::Requested(incoming))
}

pub(crate) unsafe extern "C" fn rdma_accept(
    id: *mut rdma_cm_id,
    given: *mut rdma_conn_param,
) -> c_int {
    minus_one(|| {
        admit(Call::Accept)?;
        // SAFETY: `id` is null or an identifier that the program has not destroyed.
        let id = unsafe { Id::get(id) }?;
        decide(&id, |incoming| {
            let default = answering(incoming.read_depths());
            // SAFETY: the program keeps the identifier's QP, and `given`, valid during the call.
            let mut terms = unsafe { Terms::new(&id, given, default) }?;
            // Linux's drivers serve the Reads that the client has asked for, whatever is given.
            terms.config.read_depths.ird = terms.config.read_depths.ird.max(default.ird);
            id.start(&terms, || incoming.accept(&terms.qp.rnic, &terms.config, terms.private_data))
        })?;
        id.complete()
    })
}

pub(crate) use rdma_reject as rdma_reject_ece;

pub(crate) unsafe extern "C" fn rdma_reject(
    id: *mut rdma_cm_id,
    data: *const c_void,
    len: u8,
) -> c_int {
    // SAFETY: `id` is null or live, and `data` is null or holds `len` bytes.
    minus_one(|| unsafe {
        decide(&*Id::get(id)?, |incoming| Ok(incoming.reject(private_data(data, len))?))
    })
}

pub(crate) unsafe extern "C" fn rdma_disconnect(id: *mut rdma_cm_id) -> c_int {
    minus_one(|| {
        admit(Call::Disconnect)?;
        // SAFETY: `id` is null or an identifier that the program has not destroyed.
        let id = unsafe { Id::get(id) }?;
        let inner = id.inner();
        let qp = match &inner.stage {
            Stage::Connecting(qp) | Stage::Connected(qp, _) => qp.upgrade(),
            Stage::Requested(_) => return Ok(()),
            Stage::Ended => None,
            _ => return Err(INVALID),
        };
        let has_event = qp.is_some() || !inner.channel.notices.is_empty();
        // One that has ended may still hold messages, which the program now gives up.
        // SAFETY: the identifier's queue pair is null or valid.
        let qp = qp.or_else(|| unsafe { Qp::share(public!(id.qp).get().cast()) });
        drop(inner);
        qp.inspect(|qp| qp.rnic.disconnect());
        if has_event { id.complete() } else { Ok(()) }
    })
}

/// iWARP establishes a connection without the program's help, so this has nothing to do.
pub(crate) unsafe extern "C" fn rdma_establish(id: *mut rdma_cm_id) -> c_int {
    // SAFETY: `id` is null or an identifier that the program has not destroyed.
    minus_one(|| match unsafe { Id::get(id) }?.inner().stage {
        Stage::Requested(_) | Stage::Connecting(_) | Stage::Connected(..) | Stage::Ended => Ok(()),
        _ => Err(INVALID),
    })
}

pub(crate) unsafe extern "C" fn rdma_notify(id: *mut rdma_cm_id, _event: u32) -> c_int {
    // SAFETY: `id` is null or live, which is all that the other call needs.
    unsafe { rdma_establish(id) }
}

/// The attributes for a step that rdma_cm would take with a queue pair of its own.
pub(super) fn step_to(qp_state: u32, depths: ReadDepths) -> (ibv_qp_attr, u32) {
    let attributes = ibv_qp_attr {
        qp_state,
        qp_access_flags: IBV_ACCESS_REMOTE_WRITE
            | IBV_ACCESS_REMOTE_READ
            | IBV_ACCESS_REMOTE_ATOMIC,
        port_num: PORT,
        max_rd_atomic: depths.ord.min(DEEPEST.ord) as u8,
        max_dest_rd_atomic: depths.ird.min(DEEPEST.ird) as u8,
        ..Default::default()
    };
    (attributes, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT)
}

pub(crate) unsafe extern "C" fn rdma_init_qp_attr(
    id: *mut rdma_cm_id,
    attributes: *mut ibv_qp_attr,
    mask: *mut u32,
) -> c_int {
    // SAFETY: `id` is null or live, and `attributes` and `mask` are null or writable.
    minus_one(|| unsafe {
        let (id, attributes) = (Id::get(id)?, in_out(attributes)?);
        let is_step = (IBV_QPS_INIT..=IBV_QPS_RTS).contains(&attributes.qp_state);
        if !is_step || public!(id.verbs).get().is_null() {
            return Err(INVALID);
        }
        let depths =
            if let Stage::Connected(_, depths) = id.inner().stage { depths } else { DEEPEST };
        let (step, step_mask) = step_to(attributes.qp_state, depths);
        *attributes = step;
        output(mask, step_mask)
    })
}
