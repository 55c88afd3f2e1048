//! Creating and destroying queue pairs.

use std::{
    collections::HashMap,
    ffi::{c_int, c_void},
    sync::{Arc, Weak, atomic::Ordering},
};

use iwarp_rnic::{
    Capacity, Device, End, Event, Manager, QpOptions, UdQp, VerbsQp, fault::Call, limits,
    lock_order, log, sync::Mutex,
};
use iwarp_sys::*;

use super::{
    Context, Cq, Pd, Srq, WrId,
    qp_ex::{self, Batch},
    reporter::Reporter,
    section::Section,
};
use crate::{
    call::{INVALID, Result, admit, in_out, invalid, pointer, status, unsupported},
    object::Object,
    process::{self, PerProcess},
};

pub(crate) type Qp = Object<ibv_qp_ex, QpState>;

pub(crate) struct QpState {
    pub(crate) transport: Transport,
    pub(crate) reporter: Arc<Reporter>,
    pub(super) signals_all: bool,
    pub(super) cap: ibv_qp_cap,
    pub(super) batch: Section<Batch>,
    /// As the program has set them, to be read back.
    pub(super) attributes: Mutex<lock_order::QpAttributes, ibv_qp_attr>,
    /// Given up on destruction, even if an identifier still holds the QP for a moment.
    parents: Mutex<lock_order::Leaf, Option<Parents>>,
    pub(crate) context: Arc<Context>,
}

pub(crate) enum Transport {
    Rc(VerbsQp<WrId>),
    Ud(UdQp<WrId>),
}

impl Transport {
    pub(crate) fn qpn(&self) -> u32 {
        match self {
            Self::Rc(qp) => qp.qpn(),
            Self::Ud(qp) => qp.qpn(),
        }
    }

    pub(crate) fn rc(&self) -> Option<&VerbsQp<WrId>> {
        if let Self::Rc(qp) = self { Some(qp) } else { None }
    }
}

/// For the calls of rdma_cm that name a QP by its number.
static BY_NUMBER: PerProcess<Mutex<lock_order::Leaf, HashMap<u32, Weak<Qp>>>> = PerProcess::new();

type Parents = (Arc<Pd>, [Arc<Cq>; 2], Option<Arc<Srq>>);

impl Qp {
    pub(super) fn mark_pd_direct(&self) {
        if let Some((pd, ..)) = &*self.parents.lock() {
            pd.was_direct.store(true, Ordering::Relaxed);
        }
    }

    /// Writes the real capacity back to `asked`.
    ///
    /// # Safety
    /// The objects that `asked` names are valid.
    pub(crate) unsafe fn create(
        asked: &mut ibv_qp_init_attr_ex,
        manager: Manager,
    ) -> Result<Arc<Self>> {
        admit(Call::CreateQp)?;
        check_kind(asked)?;
        let calls = qp_ex::calls(asked)?;
        // SAFETY: the PD, CQs and SRQ of `asked` are null or live, and references are taken at
        // once.
        let (pd, sends, receives, srq) = unsafe {
            let cq = |cq: *mut ibv_cq| Cq::share(cq.cast()).ok_or(INVALID);
            let pd = Pd::share(asked.pd).ok_or(INVALID)?;
            (pd, cq(asked.send_cq)?, cq(asked.recv_cq)?, Srq::share(asked.srq))
        };
        // Programs find this limit by trying, as no query tells it. So it merits no warning.
        if asked.cap.max_inline_data > limits::INLINE {
            return Err(invalid(format_args!("inline data goes up to {} bytes", limits::INLINE)));
        }
        let cap = granted(asked.cap, srq.is_some(), &pd.context);
        let reporter = Reporter::new(&pd.context, srq.is_some());
        let options = QpOptions {
            pd: pd.domain.clone(),
            send_cq: sends.queue.clone(),
            recv_cq: receives.queue.clone(),
            srq: srq.as_ref().map(|srq| srq.queue.clone()),
            capacity: Capacity {
                sends: cap.max_send_wr,
                receives: cap.max_recv_wr,
                send_sges: cap.max_send_sge,
                receive_sges: cap.max_recv_sge,
                inline: cap.max_inline_data,
            },
            semantics: pd.context.settings.semantics,
        };
        let (context, observer) = (pd.context.clone(), reporter.clone());
        let transport = if asked.qp_type == IBV_QPT_UD {
            let observer =
                move || observer.report(Event::Ended { end: &End::Aborted, error: None });
            Transport::Ud(Device::get().create_ud_qp(options, process::gids()?, observer)?)
        } else {
            let (config, observer) =
                (&context.settings.config, move |it: Event<'_>| observer.report(it));
            Transport::Rc(Device::get().create_verbs_qp(options, manager, config, observer)?)
        };
        let qp_base = ibv_qp {
            context: context.handle(),
            qp_context: asked.qp_context,
            pd: asked.pd,
            send_cq: asked.send_cq,
            recv_cq: asked.recv_cq,
            srq: asked.srq,
            qp_num: transport.qpn(),
            // libibverbs says so for every device, until the first query or change.
            state: IBV_QPS_RESET,
            qp_type: asked.qp_type,
            ..Default::default()
        };
        let state = QpState {
            transport,
            reporter,
            signals_all: asked.sq_sig_all != 0,
            cap,
            batch: Section::default(),
            attributes: Mutex::default(),
            context,
            parents: Mutex::new(Some((pd, [sends, receives], srq))),
        };
        let qp = Self::new(ibv_qp_ex { qp_base, ..calls }, state);
        BY_NUMBER.get().lock().insert(qp.transport.qpn(), Arc::downgrade(&qp));
        qp.reporter.source.name(qp.as_ptr());
        asked.cap = cap;
        Ok(qp)
    }

    pub(crate) fn find(qpn: u32) -> Option<Arc<Self>> {
        BY_NUMBER.get().lock().get(&qpn)?.upgrade()
    }

    /// A reset ends the connection without events, but rdma_cm still has to hear of that.
    pub(super) fn tell_owner_of_reset(&self) {
        self.reporter.tell_owner(Event::Ended { end: &End::Aborted, error: None });
    }
}

fn check_kind(asked: &ibv_qp_init_attr_ex) -> Result<()> {
    let known =
        IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    let has_flags = asked.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS != 0 && asked.create_flags != 0;
    match asked.qp_type {
        IBV_QPT_RC | IBV_QPT_UD if asked.comp_mask & !known != 0 || has_flags => {
            Err(unsupported("these extended attributes of a queue pair"))
        }
        IBV_QPT_RC | IBV_QPT_UD if asked.comp_mask & IBV_QP_INIT_ATTR_PD == 0 => Err(INVALID),
        IBV_QPT_RC => Ok(()),
        IBV_QPT_UD => process::require_roce("UD queue pairs"),
        IBV_QPT_UC => Err(unsupported("UC queue pairs")),
        IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV => Err(unsupported("XRC")),
        _ => Err(unsupported("this type of queue pair")),
    }
}

/// Adapters round up, and programs have come to rely on it.
fn granted(asked: ibv_qp_cap, has_srq: bool, context: &Context) -> ibv_qp_cap {
    const MIN_INLINE: u32 = 64;
    let own = |count: u32| if has_srq { 0 } else { count.max(1) };
    ibv_qp_cap {
        max_send_wr: granted_depth(asked.max_send_wr, context),
        max_recv_wr: own(granted_depth(asked.max_recv_wr, context)),
        max_send_sge: asked.max_send_sge.max(1),
        max_recv_sge: own(asked.max_recv_sge),
        max_inline_data: asked.max_inline_data.max(MIN_INLINE),
    }
}

pub(super) fn granted_depth(asked: u32, context: &Context) -> u32 {
    let rounds = asked <= limits::QUEUE_DEPTH && context.settings.semantics.rounds_sizes_up();
    if rounds { asked.next_power_of_two() } else { asked.max(1) }
}

/// Logs the strict rule, if a queue that is full would otherwise have been given more room.
#[cold]
pub(super) fn explain_exact_size(depth: u32, context: &Context) {
    if !context.settings.semantics.rounds_sizes_up() && !depth.is_power_of_two() {
        let rule = "holds exactly as many as were asked for; ask for more";
        log::warn(None, format_args!("strict: a queue of {depth} entries is full, and {rule}"));
    }
}

/// Calls `create` with the extended form of `plain`, and copies back what that has filled in.
pub(crate) fn with_extended<T>(
    pd: *mut ibv_pd,
    plain: &mut ibv_qp_init_attr,
    create: impl FnOnce(&mut ibv_qp_init_attr_ex) -> Result<T>,
) -> Result<T> {
    let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } = *plain;
    let mut extended = ibv_qp_init_attr_ex {
        qp_context,
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        sq_sig_all,
        comp_mask: IBV_QP_INIT_ATTR_PD,
        pd,
        ..Default::default()
    };
    let created = create(&mut extended)?;
    let ibv_qp_init_attr_ex { send_cq, recv_cq, srq, cap, .. } = extended;
    *plain = ibv_qp_init_attr { send_cq, recv_cq, srq, cap, ..*plain };
    Ok(created)
}

pub(crate) unsafe extern "C" fn ibv_create_qp(
    pd: *mut ibv_pd,
    attributes: *mut ibv_qp_init_attr,
) -> *mut ibv_qp {
    // SAFETY: `pd` and the queues in `attributes` are null or live, and nothing else uses
    // `attributes` meanwhile.
    pointer(|| unsafe {
        Ok(with_extended(pd, in_out(attributes)?, |asked| Qp::create(asked, Manager::Program))?
            .publish()
            .cast())
    })
}

pub(super) unsafe extern "C" fn create_qp_ex(
    _: *mut ibv_context,
    attributes: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    // SAFETY: the objects in `attributes` are null or live, and nothing else uses `attributes`
    // meanwhile.
    pointer(|| Ok(unsafe { Qp::create(in_out(attributes)?, Manager::Program) }?.publish().cast()))
}

pub(super) unsafe extern "C" fn open_xrcd(_: *mut ibv_context, _: *mut c_void) -> *mut c_void {
    pointer(|| Err(unsupported("XRC")))
}

pub(crate) unsafe extern "C" fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int {
    let close = |qp: &Arc<Qp>| {
        BY_NUMBER.get().lock().remove(&qp.transport.qpn());
        match &qp.transport {
            Transport::Rc(rc) => rc.destroy(),
            Transport::Ud(ud) => ud.modify(Some(iwarp_rnic::QpState::Reset), 0)?,
        }
        qp.tell_owner_of_reset();
        let parents = qp.parents.lock().take();
        drop(parents);
        Ok(qp.reporter.source.retire())
    };
    status(|| {
        admit(Call::DestroyQp)?;
        // SAFETY: `qp` is null or live, and the program does not use it again.
        unsafe { Qp::destroy_with(qp.cast(), close) }
    })
}
