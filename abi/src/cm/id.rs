//! Communication identifiers, and the one context that they share.

use std::{
    ffi::{c_int, c_void},
    mem,
    net::SocketAddr,
    sync::{Arc, OnceLock, Weak},
};

use iwarp_rnic::{
    Device, DeviceEvent, End, Incoming, Listener, Origin, Port, PortOptions, ReadDepths, Subject,
    Subscription, Timeout,
    fault::Call,
    lock_order,
    sync::{Mutex, MutexGuard},
};
use iwarp_sys::*;

use super::{Channel, Details, endpoint::Template, release_event, terms::StandIn};
use crate::{
    addrinfo::Answer,
    call::{
        Errno, INVALID, Result, admit, free_list, input, list_of_one, minus_one, output, pointer,
        unsupported,
    },
    object::{Object, Unacknowledged, public},
    process::{self, PerProcess},
    unused,
    verbs::{Context, PORT, Pd, Qp},
};

pub(crate) type Id = Object<rdma_cm_id, IdState>;

pub(crate) struct IdState {
    inner: Mutex<lock_order::CmId, Inner>,
    /// Those that wait in its channel.
    pub(super) events: Subject,
    pub(super) unacknowledged: Unacknowledged,
    /// Once it is bound to the device.
    subscription: OnceLock<Subscription>,
}

/// A QP's observer takes this lock, so it must not be held during a call of the QP's.
pub(super) struct Inner {
    pub(super) channel: Arc<Channel>,
    /// Whether calls wait for their own events, on a channel that is the identifier's alone.
    pub(super) is_synchronous: bool,
    pub(super) stage: Stage,
    pub(super) port_options: PortOptions,
    pub(super) ack_timeout: Option<u8>,
    /// The queue pair that a passive endpoint gives each of its connections.
    pub(super) template: Option<Template>,
    /// What `rdma_resolve_addrinfo` has found.
    pub(super) resolved: Option<Answer>,
    /// Whether it is a client whose program gets CONNECT_RESPONSE, and calls `rdma_establish`.
    pub(super) confirms_itself: bool,
    pub(super) stand_in: Option<StandIn>,
    /// Until TIMEWAIT_EXIT.
    pub(super) time_wait: Option<Timeout>,
}

impl Inner {
    fn set_type_of_service(&mut self, class: u8) -> Result<()> {
        self.port_options.type_of_service = Some(class);
        match &mut self.stage {
            Stage::Bound(port) => port.set_type_of_service(class)?,
            Stage::AddressResolved(origin, _) | Stage::RouteResolved(origin, _) => {
                origin.set_type_of_service(class)?;
            }
            _ => {}
        }
        Ok(())
    }
}

pub(super) enum Stage {
    Idle,
    Bound(Port),
    AddressResolved(Origin, SocketAddr),
    RouteResolved(Origin, SocketAddr),
    Listening {
        _listener: Listener,
    },
    Requested(Incoming),
    Connecting(Weak<Qp>),
    Connected(Weak<Qp>, ReadDepths),
    /// Its connection is over, or never came about.
    Ended,
    Destroyed,
}

/// The domain that identifiers use by default, with their context. Neither is ever closed.
pub(super) fn default_pd() -> Result<Arc<Pd>> {
    static DEFAULT: PerProcess<Mutex<lock_order::DefaultPd, Option<Arc<Pd>>>> = PerProcess::new();
    match &mut *DEFAULT.get().lock() {
        Some(pd) => Ok(pd.clone()),
        none => Ok(none.insert(Pd::create(&Context::open()?)).clone()),
    }
}

impl Id {
    /// Without a channel, it is synchronous.
    pub(super) fn create(
        channel: Option<Arc<Channel>>,
        context: *mut c_void,
        stage: Stage,
    ) -> Result<Arc<Self>> {
        unused::used();
        let is_synchronous = channel.is_none();
        let channel = channel.map_or_else(Channel::create, Ok)?;
        let public = rdma_cm_id {
            channel: channel.as_ptr(),
            context,
            ps: RDMA_PS_TCP,
            qp_type: IBV_QPT_RC,
            ..Default::default()
        };
        let inner = Mutex::new(Inner {
            channel,
            is_synchronous,
            stage,
            port_options: PortOptions::default(),
            ack_timeout: None,
            template: None,
            resolved: None,
            confirms_itself: false,
            stand_in: None,
            time_wait: None,
        });
        Ok(Self::new(
            public,
            IdState {
                inner,
                events: Subject::default(),
                unacknowledged: Unacknowledged::default(),
                subscription: OnceLock::new(),
            },
        ))
    }

    pub(super) fn inner(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock()
    }

    /// A domain that the program has chosen stays.
    pub(super) fn bind_to_device(self: &Arc<Self>) -> Result<()> {
        let pd = default_pd()?;
        public!(self.verbs).set(pd.context.handle());
        public!(self.port_num).set(PORT);
        if public!(self.pd).get().is_null() {
            public!(self.pd).set(pd.as_ptr());
        }
        let id = Arc::downgrade(self);
        let observer = move |event| {
            id.upgrade().filter(|_| event == DeviceEvent::Fatal).inspect(Self::lose_device);
        };
        self.subscription.get_or_init(|| Device::get().subscribe(observer));
        Ok(())
    }

    /// Linux removes a device that has failed, and that is its identifiers' last event.
    fn lose_device(self: &Arc<Self>) {
        let mut inner = self.inner();
        if !matches!(inner.stage, Stage::Destroyed) {
            inner.notify(self, Details::of(RDMA_CM_EVENT_DEVICE_REMOVAL), None);
            inner.stage = Stage::Ended;
        }
    }

    /// Returns whether it can be freed.
    fn close(self: &Arc<Self>) -> bool {
        let mut inner = self.inner();
        let (stage, channel) =
            (mem::replace(&mut inner.stage, Stage::Destroyed), inner.channel.clone());
        let rest = (inner.stand_in.take(), inner.time_wait.take());
        drop(inner);
        if let Stage::Connecting(qp) | Stage::Connected(qp, _) = &stage
            && let Some(qp) = qp.upgrade()
        {
            qp.transport.rc().inspect(|rc| rc.abort(End::Aborted));
        }
        drop((stage, rest));
        channel.notices.withdraw(&self.events);
        self.forget_event();
        self.unacknowledged.settle()
    }

    /// Acknowledges the event that a synchronous call has left.
    pub(super) fn forget_event(&self) {
        let event = public!(self.event).take();
        // SAFETY: the field is null, or holds an event that is the identifier's to acknowledge.
        let _ = unsafe { release_event(event) };
    }
}

pub(super) fn check_port_space(space: u32) -> Result<()> {
    match space {
        // On iWARP too, programs bind a UDP one to learn which device has an address.
        RDMA_PS_TCP | RDMA_PS_IB | RDMA_PS_UDP => Ok(()),
        RDMA_PS_IPOIB => Err(unsupported("the port space RDMA_PS_IPOIB")),
        _ => Err(INVALID),
    }
}

pub(crate) unsafe extern "C" fn rdma_create_id(
    channel: *mut rdma_event_channel,
    id: *mut *mut rdma_cm_id,
    context: *mut c_void,
    port_space: u32,
) -> c_int {
    // SAFETY: `channel` is null or live, and `id` is null or has room for a pointer.
    minus_one(|| unsafe {
        process::start();
        admit(Call::CreateId)?;
        check_port_space(port_space)?;
        let created = Id::create(Channel::share(channel), context, Stage::Idle)?;
        created.set_port_space(port_space);
        output(id, created.as_ptr()).map(|()| _ = created.publish())
    })
}

pub(crate) unsafe extern "C" fn rdma_destroy_id(id: *mut rdma_cm_id) -> c_int {
    // SAFETY: `id` is null or live, and the program does not use it again.
    minus_one(|| unsafe { Id::destroy_with(id, |id| Ok(id.close())) })
}

pub(crate) unsafe extern "C" fn rdma_migrate_id(
    id: *mut rdma_cm_id,
    channel: *mut rdma_event_channel,
) -> c_int {
    minus_one(|| {
        // SAFETY: `id` and `channel` are null or live.
        let (id, given) = unsafe { (Id::get(id)?, Channel::share(channel)) };
        let is_synchronous = given.is_none();
        if is_synchronous && id.inner().is_synchronous {
            return Err(INVALID);
        }
        let next = given.map_or_else(Channel::create, Ok)?;
        id.forget_event();
        let mut inner = id.inner();
        let waiting = inner.channel.notices.withdraw(&id.events);
        waiting.into_iter().for_each(|notice| next.notices.push_about(&id.events, notice));
        public!(id.channel).set(next.as_ptr());
        (inner.channel, inner.is_synchronous) = (next, is_synchronous);
        drop(inner);
        id.unacknowledged.settle();
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn rdma_set_option(
    id: *mut rdma_cm_id,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: usize,
) -> c_int {
    // SAFETY: `id` is null or live. `value` holds `len` bytes, and each arm reads just the length
    // that it matches.
    minus_one(|| unsafe {
        let id = Id::get(id)?;
        match (level, name, len) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, 4) => {
                id.inner().port_options.only_v6 = Some(*input(value.cast::<[u8; 4]>())? != [0; 4]);
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, 1) => {
                id.inner().set_type_of_service(*input(value.cast())?)?;
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, 1) => {
                id.inner().ack_timeout = Some(*input(value.cast())?);
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, 4) => {
                id.inner().port_options.is_shared = *input(value.cast::<[u8; 4]>())? != [0; 4];
            }
            (RDMA_OPTION_ID, ..=RDMA_OPTION_ID_ACK_TIMEOUT, _) => return Err(INVALID),
            _ => {
                unsupported("this option of rdma_set_option");
                return Err(Errno(libc::ENOSYS));
            }
        }
        Ok(())
    })
}

/// `ibv_ece`: a vendor's options for a connection. iWARP has no place for them, so none are sent.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Ece {
    vendor_id: u32,
    options: u32,
    comp_mask: u32,
}

/// # Safety
/// `id` is null, or an identifier.
unsafe fn check_no_qp(id: *mut rdma_cm_id) -> Result<()> {
    // SAFETY: `id` is null or live for the whole call.
    let id = unsafe { Id::get(id) }?;
    if public!(id.qp).get().is_null() { Ok(()) } else { Err(INVALID) }
}

pub(crate) unsafe extern "C" fn rdma_set_local_ece(id: *mut rdma_cm_id, ece: *mut Ece) -> c_int {
    // SAFETY: `ece` is null or readable, and `id` is null or live.
    minus_one(|| unsafe {
        let ece = input(ece)?;
        if ece.vendor_id == 0 || ece.comp_mask != 0 { Err(INVALID) } else { check_no_qp(id) }
    })
}

pub(crate) unsafe extern "C" fn rdma_get_remote_ece(id: *mut rdma_cm_id, ece: *mut Ece) -> c_int {
    // SAFETY: `id` is null or live, and `ece` is null or writable.
    minus_one(|| unsafe { check_no_qp(id).and_then(|()| output(ece, Ece::default())) })
}

pub(crate) unsafe extern "C" fn rdma_get_devices(count: *mut c_int) -> *mut *mut ibv_context {
    // SAFETY: `count` is null or writable.
    pointer(|| Ok(unsafe { list_of_one(default_pd()?.context.handle(), count) }))
}

pub(crate) unsafe extern "C" fn rdma_free_devices(list: *mut *mut ibv_context) {
    // SAFETY: `list` is null or came from `rdma_get_devices`, and is freed once.
    unsafe { free_list(list) }
}
