//! The device, and the contexts that programs open on it.

use std::{
    ffi::{c_char, c_int},
    mem::offset_of,
    os::fd::AsRawFd,
    ptr,
    sync::{Arc, OnceLock},
};

use iwarp_rnic::{Device, EventQueue, Subscription, fault::Call, personality::Personality};
use iwarp_sys::*;

use super::{async_event::AsyncEvent, completion, cq, cq_ex, memory, post, qp, query};
use crate::{
    call::{INVALID, Result, admit, free_list, list_of_one, minus_one, pointer},
    object::{Borrowed, Object},
    process::{self, Settings},
    sysfs, unused,
    wait::{Directory, Listing},
};

pub(crate) type Context = Object<verbs_context, ContextState>;

pub(crate) struct ContextState {
    pub(crate) settings: Settings,
    pub(super) events: Arc<EventQueue<AsyncEvent>>,
    listing: Listing<Context>,
    _subscription: Subscription,
}

pub(super) static CONTEXTS: Directory<Context> = Directory::new();

/// Programs pick one by CPU or by thread. All are alike here.
pub(super) const COMPLETION_VECTORS: c_int = iwarp_rnic::limits::WORKERS as c_int;

/// The name of the node by which libibverbs would reach the kernel.
pub(crate) const UVERBS: &str = "uverbs0";

fn device() -> Result<*mut ibv_device> {
    static DEVICE: OnceLock<Arc<Object<ibv_device, ()>>> = OnceLock::new();
    let Personality { name, mimics_roce, .. } = process::personality()?;
    let describe = || {
        let mut device = ibv_device::default();
        (device.node_type, device.transport_type) = match mimics_roce {
            true => (IBV_NODE_CA, IBV_TRANSPORT_IB),
            false => (IBV_NODE_RNIC, IBV_TRANSPORT_IWARP),
        };
        copy_text(&mut device.name, name);
        copy_text(&mut device.dev_name, UVERBS);
        copy_text(&mut device.dev_path, &format!("/sys/class/infiniband_verbs/{UVERBS}"));
        copy_text(&mut device.ibdev_path, &format!("/sys/class/infiniband/{name}"));
        Object::new(device, ())
    };
    Ok(DEVICE.get_or_init(describe).as_ptr())
}

/// Fills the front of a zeroed C string.
pub(super) fn copy_text(field: &mut [c_char], text: &str) {
    let room = field.len() - 1;
    field[..room].iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
}

impl Context {
    pub(crate) fn open() -> Result<Arc<Self>> {
        let (settings, events) = (Settings::read()?, Arc::new(EventQueue::default()));
        // A fault may strike as soon as the device is open.
        let queue = events.clone();
        let _subscription = Device::get().subscribe(move |event| queue.push(event.into()));
        admit(Call::OpenDevice)?;
        if process::personality()?.has_sysfs {
            Device::get().observe_counts(sysfs::add_counts);
        }
        let mut public = verbs_context {
            sz: size_of::<verbs_context>(),
            query_port: Some(query::query_port),
            query_device_ex: Some(query::query_device_ex),
            create_cq_ex: Some(cq_ex::create_cq_ex),
            create_qp_ex: Some(qp::create_qp_ex),
            open_xrcd: Some(qp::open_xrcd),
            ..Default::default()
        };
        let context = &mut public.context;
        context.device = device()?;
        context.cmd_fd = -1;
        context.async_fd = events.descriptor()?.as_raw_fd();
        context.num_comp_vectors = COMPLETION_VECTORS;
        context.abi_compat = ptr::without_provenance_mut(usize::MAX);
        let ops = &mut context.ops;
        ops._compat_query_device = Some(query::ibv_query_device);
        ops._compat_query_port = Some(query::ibv_query_port);
        ops.alloc_mw = Some(memory::alloc_mw);
        ops.dealloc_mw = Some(memory::dealloc_mw);
        ops.poll_cq = Some(completion::poll_cq);
        ops.req_notify_cq = Some(cq::req_notify_cq);
        ops.post_send = Some(post::post_send);
        ops.post_recv = Some(post::post_recv);
        ops.post_srq_recv = Some(post::post_srq_recv);
        let context = Self::new(
            public,
            ContextState { settings, events, listing: Listing::new(), _subscription },
        );
        context.listing.enter(&CONTEXTS, context.handle(), &context);
        Ok(context)
    }

    /// The `ibv_context` at its end, which is what programs hold.
    pub(crate) fn handle(self: &Arc<Self>) -> *mut ibv_context {
        self.as_ptr().wrapping_byte_add(offset_of!(verbs_context, context)).cast()
    }

    /// # Safety
    /// `handle` is null, or that of an open context.
    pub(crate) unsafe fn of(handle: *mut ibv_context) -> Result<Borrowed<Self>> {
        // SAFETY: a handle lies at that offset in its open context, and null stays null.
        unsafe { Self::get(container(handle)) }
    }
}

fn container(handle: *mut ibv_context) -> *mut verbs_context {
    let offset = if handle.is_null() { 0 } else { offset_of!(verbs_context, context) };
    handle.wrapping_byte_sub(offset).cast()
}

pub(crate) unsafe extern "C" fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
    pointer(|| {
        let device = device()?;
        if !process::mimics_roce() {
            unused::looked();
        }
        // SAFETY: `count` is null or writable.
        Ok(unsafe { list_of_one(device, count) })
    })
}

pub(crate) unsafe extern "C" fn ibv_free_device_list(list: *mut *mut ibv_device) {
    // SAFETY: `list` is null or came from `ibv_get_device_list`, and is freed once.
    unsafe { free_list(list) }
}

pub(crate) unsafe extern "C" fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char {
    let name = device.wrapping_byte_add(offset_of!(ibv_device, name)).cast();
    if device.is_null() { ptr::null() } else { name }
}

/// The kernel has no index for it.
pub(crate) unsafe extern "C" fn ibv_get_device_index(_: *mut ibv_device) -> c_int {
    -1
}

pub(crate) unsafe extern "C" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
    pointer(|| {
        let context = if device == self::device()? { Context::open() } else { Err(INVALID) }?;
        let handle = context.handle();
        context.publish();
        Ok(handle)
    })
}

/// What was made on the context keeps it alive.
pub(crate) unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    // SAFETY: `context` is null or open, and the program does not use it again.
    minus_one(|| unsafe { Context::destroy_with(container(context), |_| Ok(true)) })
}
