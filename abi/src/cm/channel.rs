//! Event channels, and the events that programs take from them.

use std::{
    collections::HashMap,
    ffi::c_int,
    os::fd::AsRawFd,
    ptr,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
};

use iwarp_rnic::{Addresses, EventQueue, Incoming, ReadDepths, sync::Mutex};
use iwarp_sys::*;
use rustix::net::RecvFlags;

use super::{Id, Inner, Stage};
use crate::{
    call::{Errno, INVALID, Result, guard, minus_one, output, pointer},
    object::{Object, public},
    process::{self, PerProcess},
    wait::{self, Attempt},
};

pub(crate) type Channel = Object<rdma_event_channel, ChannelState>;

pub(crate) struct ChannelState {
    pub(super) notices: EventQueue<Notice>,
    /// Its key in [`CHANNELS`].
    address: AtomicUsize,
}

/// This process's channels by address, with an empty entry for a destroyed one. An event thread's
/// next call may come just after another thread has destroyed its channel, as in rping, and must
/// not touch that memory.
static CHANNELS: PerProcess<Mutex<HashMap<usize, Weak<Channel>>>> = PerProcess::new();

impl Drop for ChannelState {
    fn drop(&mut self) {
        CHANNELS.get().lock().insert(self.address.load(Ordering::Relaxed), Weak::new());
    }
}

/// An event that the program has not taken yet.
pub(super) struct Notice {
    id: Arc<Id>,
    details: Details,
    /// For a connection request, whose identifier is made when the event is taken.
    incoming: Option<Incoming>,
}

#[derive(Default)]
pub(super) struct Details {
    pub(super) kind: u32,
    /// Zero, or a negative error number.
    pub(super) status: c_int,
    pub(super) private_data: Vec<u8>,
    /// What this side should accept and issue.
    pub(super) depths: Option<ReadDepths>,
    pub(super) addresses: Option<Addresses>,
}

impl Details {
    pub(super) fn of(kind: u32) -> Self {
        Self { kind, ..Self::default() }
    }
}

/// An event that the program holds.
type Event = Object<rdma_cm_event, EventState>;

struct EventState {
    /// Whose destruction waits for the acknowledgement. For a connection request that is the
    /// listener, as in librdmacm: the new identifier may be migrated or destroyed before it.
    owner: Arc<Id>,
    _id: Arc<Id>,
    _private_data: Vec<u8>,
}

impl Notice {
    pub(super) fn concerns(&self, id: &Arc<Id>) -> bool {
        Arc::ptr_eq(&self.id, id)
    }

    /// Makes the program's event, unless the identifier has been destroyed.
    fn deliver(self) -> Result<Option<*mut rdma_cm_event>> {
        let Self { id: owner, details, incoming } = self;
        let inner = owner.inner();
        if matches!(inner.stage, Stage::Destroyed) {
            return Ok(None);
        }
        let (id, listen_id) = match incoming {
            None => (owner.clone(), ptr::null_mut()),
            Some(incoming) => {
                let channel = (!inner.is_synchronous).then(|| inner.channel.clone());
                let child = Id::create(channel, public!(owner.context).get())?;
                child.bind_to_device()?;
                child.inner().stage = Stage::Requested(incoming);
                child.clone().publish();
                (child, owner.as_ptr())
            }
        };
        owner.unacknowledged.add();
        drop(inner);
        if let Some(Addresses { local, peer }) = details.addresses {
            id.set_addresses(local, Some(peer));
        }
        let Details { kind: event, status, private_data: data, depths, .. } = details;
        let byte = |count: usize| u8::try_from(count).unwrap_or(u8::MAX);
        let mut public =
            rdma_cm_event { id: id.as_ptr(), listen_id, event, status, ..Default::default() };
        public.param.conn = rdma_conn_param {
            private_data: if data.is_empty() { ptr::null() } else { data.as_ptr().cast() },
            private_data_len: byte(data.len()),
            responder_resources: depths.map_or(0, |depths| byte(depths.ird.into())),
            initiator_depth: depths.map_or(0, |depths| byte(depths.ord.into())),
            ..Default::default()
        };
        Ok(Some(Event::new(public, EventState { owner, _id: id, _private_data: data }).publish()))
    }
}

impl Channel {
    pub(super) fn create() -> Result<Arc<Self>> {
        process::start_log();
        let notices = EventQueue::default();
        let fd = notices.descriptor()?.as_raw_fd();
        let state = ChannelState { notices, address: AtomicUsize::new(0) };
        let channel = Self::new(rdma_event_channel { fd }, state);
        let address = channel.as_ptr().addr();
        channel.address.store(address, Ordering::Relaxed);
        CHANNELS.get().lock().insert(address, Arc::downgrade(&channel));
        Ok(channel)
    }

    pub(super) fn take(&self) -> Result<Option<*mut rdma_cm_event>> {
        while let Some(notice) = self.notices.try_pop() {
            if let Some(event) = notice.deliver()? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    pub(super) fn nothing_yet(&self) -> Attempt {
        Attempt::WaitFor(public!(self.fd).get())
    }
}

impl Inner {
    /// Queues an event of `id`, whose state this is.
    pub(super) fn notify(&self, id: &Arc<Id>, details: Details, incoming: Option<Incoming>) {
        if !matches!(self.stage, Stage::Destroyed) {
            self.channel.notices.push(Notice { id: id.clone(), details, incoming });
        }
    }
}

impl Id {
    /// If it is synchronous, waits for its next event, leaves that in the `event` field, and
    /// returns its status.
    pub(super) fn complete(&self) -> Result<()> {
        let inner = self.inner();
        let Some(channel) = inner.is_synchronous.then(|| inner.channel.clone()) else {
            return Ok(());
        };
        drop(inner);
        self.forget_event();
        loop {
            if let Some(event) = channel.take()? {
                public!(self.event).set(event);
                // SAFETY: the event has just been made.
                let status = unsafe { (*event).status };
                return if status == 0 { Ok(()) } else { Err(Errno(-status)) };
            }
            let peeked =
                rustix::net::recv(channel.notices.descriptor()?, &mut [0], RecvFlags::PEEK);
            peeked.map_err(|errno| Errno(errno.raw_os_error()))?;
        }
    }
}

/// # Safety
/// `event` is null, or has been taken and is not used again.
pub(super) unsafe fn release_event(event: *mut rdma_cm_event) -> Result<()> {
    let close = |event: &Arc<Event>| {
        event.owner.unacknowledged.acknowledge(1);
        Ok(true)
    };
    // SAFETY: the caller's promise is the one needed.
    unsafe { Event::destroy_with(event, close) }
}

pub(crate) unsafe extern "C" fn rdma_create_event_channel() -> *mut rdma_event_channel {
    pointer(|| Ok(Channel::create()?.publish()))
}

pub(crate) unsafe extern "C" fn rdma_destroy_event_channel(channel: *mut rdma_event_channel) {
    // SAFETY: see the module `verbs`.
    let _ = guard(|| unsafe { Channel::destroy_with(channel, |_| Ok(true)) });
}

pub(crate) unsafe extern "C-unwind" fn rdma_get_cm_event(
    channel: *mut rdma_event_channel,
    event: *mut *mut rdma_cm_event,
) -> c_int {
    // SAFETY: see the module `verbs`.
    wait::for_event(move || unsafe {
        if channel.is_null() || event.is_null() {
            return Err(INVALID);
        }
        let live = CHANNELS
            .get()
            .lock()
            .get(&channel.addr())
            .map(Weak::upgrade)
            .ok_or(Errno(libc::EBADF))?;
        let Some(channel) = live else { return Ok(Attempt::Destroyed) };
        match channel.take()? {
            Some(taken) => output(event, taken).map(|()| Attempt::Taken),
            None => Ok(channel.nothing_yet()),
        }
    })
}

pub(crate) unsafe extern "C" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    // SAFETY: see the module `verbs`.
    minus_one(|| unsafe { release_event(event) })
}
