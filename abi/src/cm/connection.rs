//! Listening, connecting and disconnecting, with the events of Linux's iWARP connection manager.

use std::{
    ffi::{c_int, c_void},
    mem,
    net::Ipv4Addr,
    sync::{Arc, Weak},
    time::Duration,
};

use iwarp_rnic::{
    self as rnic, Device, End, Event, Incoming, ReadDepths, Timeout, VerbsQp, fault::Call, log,
};
use iwarp_sys::*;

use super::{Details, Id, Stage, datagram, default_pd, explain_port, terms::Terms};
use crate::{
    call::{Errno, INVALID, Result, admit, invalid, minus_one, private_data},
    object::public,
    process,
    verbs::{DEEPEST, PORT, Qp, WrId},
};

/// The reasons of InfiniBand's REJ message, which RoCE gives in place of an error number.
const NO_SUCH_SERVICE: c_int = 8;
const REJECTED_BY_PROGRAM: c_int = 28;
/// How long after DISCONNECTED a RoCE adapter's stray packets would have died out.
const TIME_WAIT: Duration = Duration::from_millis(500);

/// The depths that answer a peer's. Revision 1 states none, and 0 would stop programs that copy
/// them from the request.
fn answering(peer: Option<ReadDepths>) -> ReadDepths {
    let answer =
        |it: ReadDepths| ReadDepths { ird: it.ord.min(DEEPEST.ird), ord: it.ird.min(DEEPEST.ord) };
    peer.map_or(DEEPEST, answer)
}

impl Id {
    pub(super) fn listen(self: &Arc<Self>) -> Result<()> {
        self.check_can_connect()?;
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
        let address = port.address();
        let listener = Device::get()
            .listen(port, &config, observer)
            .inspect_err(|it| explain_port(address, it))?;
        self.inner().stage = Stage::Listening { _listener: listener };
        Ok(())
    }

    fn requested(self: &Arc<Self>, incoming: Incoming) {
        let data = incoming.private_data();
        // Dropping a request from the other port space rejects it.
        let data = match (self.is_datagram(), datagram::in_request(data)) {
            (true, Some(data)) => data,
            (false, asked) if asked.is_none() || !process::mimics_roce() => data,
            _ => return,
        };
        let details = Details {
            private_data: data.to_vec(),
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
        Terms { qp, retries, .. }: &Terms,
        start: impl FnOnce(&VerbsQp<WrId>) -> std::result::Result<(), rnic::Error>,
    ) -> Result<()> {
        let id = Arc::downgrade(self);
        let rc = qp.transport.rc().ok_or_else(|| invalid("a connection needs an RC queue pair"))?;
        let report = move |event: Event<'_>| _ = id.upgrade().map(|id| id.report(event));
        match &mut *qp.reporter.owner.lock() {
            Some(_) => return Err(invalid("the queue pair belongs to another connection")),
            none => *none = Some(Box::new(report)),
        }
        self.describe_connection(qp, *retries);
        self.inner().stage = Stage::Connecting(Arc::downgrade(qp));
        Ok(start(rc).inspect_err(|_| _ = qp.reporter.owner.lock().take())?)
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
            (_, Stage::Connecting(_)) if self.is_datagram() => {
                inner.stage = Stage::Ended;
                return datagram::outcome(event)
                    .into_iter()
                    .for_each(|it| inner.notify(self, it, None));
            }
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
                    ..Details::of(match inner.confirms_itself {
                        true => RDMA_CM_EVENT_CONNECT_RESPONSE,
                        false => RDMA_CM_EVENT_ESTABLISHED,
                    })
                };
                (Stage::Connected(Weak::clone(qp), agreement.read_depths), details)
            }
            (Event::Ended { .. }, Stage::Connected(..)) => {
                inner.time_wait = process::mimics_roce().then(|| self.time_wait()).flatten();
                (Stage::Ended, Details::of(RDMA_CM_EVENT_DISCONNECTED))
            }
            (Event::Ended { end, .. }, Stage::Connecting(_)) => {
                let mut details = failure(end);
                if details.kind == RDMA_CM_EVENT_REJECTED && process::mimics_roce() {
                    let is_by_program = matches!(end, End::Rejected { .. });
                    details.status =
                        if is_by_program { REJECTED_BY_PROGRAM } else { NO_SUCH_SERVICE };
                }
                (Stage::Ended, details)
            }
            _ => return,
        };
        inner.stage = stage;
        inner.notify(self, details, None);
    }

    /// Programs for RoCE free a connection only on this event. Some for iWARP abort on it.
    fn time_wait(self: &Arc<Self>) -> Option<Timeout> {
        let id = Arc::downgrade(self);
        let details = Details::of(RDMA_CM_EVENT_TIMEWAIT_EXIT);
        let exit = move || _ = id.upgrade().map(|id| id.inner().notify(&id, details, None));
        Device::get().after(TIME_WAIT, exit).inspect_err(log::warn_if_limit).ok()
    }
}

/// The event for a connection that never came about.
pub(super) fn failure(end: &End) -> Details {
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
        let mut terms = unsafe { Terms::new(&id, given, DEEPEST) }?;
        if id.is_datagram() {
            terms.private_data = datagram::request(&terms.private_data);
        }
        let Stage::RouteResolved(origin, peer) =
            id.take_stage(|stage| matches!(stage, Stage::RouteResolved(..)))?
        else {
            return Err(INVALID);
        };
        let (again, Terms { config, private_data, .. }) = (origin.again(), &terms);
        let confirms_itself =
            process::mimics_roce() && public!(id.qp).get().is_null() && !id.is_datagram();
        id.inner().confirms_itself = confirms_itself;
        let connect = |rc: &VerbsQp<WrId>| {
            if confirms_itself {
                rc.await_confirmation();
            }
            rc.connect(origin, peer, config, private_data)
        };
        id.start(&terms, connect)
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
            if id.is_datagram() {
                let gid = process::gids()?.reachable(incoming.addresses().local.ip());
                terms.private_data = datagram::reply(terms.qpn, gid, &terms.private_data);
            }
            id.start(&terms, |rc| {
                incoming.accept(rc, &terms.config, &terms.private_data)?;
                if id.is_datagram() {
                    rc.disconnect();
                }
                Ok(())
            })
        })?;
        if id.is_datagram() { Ok(()) } else { id.complete() }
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
        // A client may refuse a CONNECT_RESPONSE.
        if Id::get(id)?.inner().confirms_itself {
            return if rdma_disconnect(id) == 0 { Ok(()) } else { Err(INVALID) };
        }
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
        qp.as_ref().and_then(|qp| qp.transport.rc()).inspect(|rc| rc.disconnect());
        if has_event { id.complete() } else { Ok(()) }
    })
}

/// Only a client that has got CONNECT_RESPONSE has anything to confirm.
pub(crate) unsafe extern "C" fn rdma_establish(id: *mut rdma_cm_id) -> c_int {
    minus_one(|| {
        // SAFETY: `id` is null or an identifier that the program has not destroyed.
        let qp = match &unsafe { Id::get(id) }?.inner().stage {
            Stage::Connected(qp, _) => qp.upgrade(),
            Stage::Requested(_) | Stage::Connecting(_) | Stage::Ended => None,
            _ => return Err(INVALID),
        };
        qp.as_ref().and_then(|qp| qp.transport.rc()).inspect(|rc| rc.confirm());
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn rdma_notify(id: *mut rdma_cm_id, _event: u32) -> c_int {
    // SAFETY: `id` is null or live, which is all that the other call needs.
    unsafe { rdma_establish(id) }
}
