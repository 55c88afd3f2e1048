//! Event channels, and the events that programs take from them.

use std::{ffi::c_int, os::fd::AsRawFd, ptr, sync::Arc};

use iwarp_rnic::{Addresses, EventQueue, Incoming, ReadDepths, fault::Call};
use iwarp_sys::*;

use super::{Id, Inner, Stage};
use crate::{
    call::{Errno, INVALID, Result, admit, guard, minus_one, output, pointer},
    object::{Object, public},
    process,
    wait::{self, Attempt, Directory, Listing},
};

const RDMA_CM_EVENT_USER: u32 = 18;
/// The kernel's buffer for private data. Programs read beyond the length, and find zeros.
const PRIVATE_DATA_ROOM: usize = 256;

pub(crate) type Channel = Object<rdma_event_channel, ChannelState>;

pub(crate) struct ChannelState {
    pub(super) notices: EventQueue<Notice>,
    listing: Listing<Channel>,
}

static CHANNELS: Directory<Channel> = Directory::new();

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
    /// Zero, a negative error number, or the reason for a rejection on RoCE.
    pub(super) status: c_int,
    pub(super) private_data: Vec<u8>,
    /// What this side should accept and issue.
    pub(super) depths: Option<ReadDepths>,
    pub(super) addresses: Option<Addresses>,
    /// The way to a UD QP, and its number.
    pub(super) datagram_peer: Option<(ibv_ah_attr, u32)>,
    /// What the program has put in an event of its own.
    pub(super) argument: u64,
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
                let child =
                    Id::create(channel, public!(owner.context).get(), Stage::Requested(incoming))?;
                public!(child.ps).set(public!(owner.ps).get());
                public!(child.qp_type).set(public!(owner.qp_type).get());
                child.bind_to_device()?;
                child.clone().publish();
                (child, owner.as_ptr())
            }
        };
        owner.unacknowledged.add();
        drop(inner);
        if let Some(Addresses { local, peer }) = details.addresses {
            id.set_addresses(local, Some(peer));
        }
        let Details {
            kind: event,
            status,
            private_data: mut data,
            depths,
            argument,
            datagram_peer,
            ..
        } = details;
        let len = data.len();
        if len > 0 {
            data.resize(PRIVATE_DATA_ROOM.max(len), 0);
        }
        let byte = |count: usize| u8::try_from(count).unwrap_or(u8::MAX);
        let mut public =
            rdma_cm_event { id: id.as_ptr(), listen_id, event, status, ..Default::default() };
        public.param.conn = rdma_conn_param {
            // The union's member `arg` lies here.
            private_data: match len {
                0 => ptr::without_provenance(argument as usize),
                _ => data.as_ptr().cast(),
            },
            private_data_len: byte(len),
            responder_resources: depths.map_or(0, |depths| byte(depths.ird.into())),
            initiator_depth: depths.map_or(0, |depths| byte(depths.ord.into())),
            ..Default::default()
        };
        // Both members of the union begin with the private data.
        if let Some((ah_attr, qp_num)) = datagram_peer {
            (public.param.ud.ah_attr, public.param.ud.qp_num, public.param.ud.qkey) =
                (ah_attr, qp_num, RDMA_UDP_QKEY);
        }
        Ok(Some(Event::new(public, EventState { owner, _id: id, _private_data: data }).publish()))
    }
}

impl Channel {
    pub(super) fn create() -> Result<Arc<Self>> {
        process::start();
        admit(Call::CreateEventChannel)?;
        let notices = EventQueue::default();
        let fd = notices.descriptor()?.as_raw_fd();
        let state = ChannelState { notices, listing: Listing::new() };
        let channel = Self::new(rdma_event_channel { fd }, state);
        channel.listing.enter(&CHANNELS, channel.as_ptr(), &channel);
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
            self.channel
                .notices
                .push_about(&id.events, Notice { id: id.clone(), details, incoming });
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
                return match unsafe { ((*event).event, (*event).status) } {
                    (_, 0) => Ok(()),
                    (RDMA_CM_EVENT_REJECTED, _) => Err(Errno(libc::ECONNREFUSED)),
                    (_, status) => Err(Errno(status.abs())),
                };
            }
            let waited = rustix::io::read(channel.notices.descriptor()?, &mut [0; 8]);
            waited.map_err(|errno| Errno(errno.raw_os_error()))?;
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
    // SAFETY: `event` is null or was published by `deliver`, and the caller gives it up.
    unsafe { Event::destroy_with(event, close) }
}

pub(crate) unsafe extern "C" fn rdma_create_event_channel() -> *mut rdma_event_channel {
    pointer(|| Ok(Channel::create()?.publish()))
}

pub(crate) unsafe extern "C" fn rdma_destroy_event_channel(channel: *mut rdma_event_channel) {
    // SAFETY: the program destroys a channel once. A thread that still waits on it holds no
    // pointer.
    let _ = guard(|| unsafe { Channel::destroy_with(channel, |_| Ok(true)) });
}

pub(crate) unsafe extern "C-unwind" fn rdma_get_cm_event(
    channel: *mut rdma_event_channel,
    event: *mut *mut rdma_cm_event,
) -> c_int {
    let take = move |channel: &Arc<Channel>| match channel.take()? {
        // SAFETY: the program has room for a pointer.
        Some(taken) => unsafe { output(event, taken) }.map(|()| Attempt::Taken),
        None => Ok(channel.nothing_yet()),
    };
    wait::for_event(
        move || if event.is_null() { Err(INVALID) } else { CHANNELS.attempt(channel, take) },
    )
}

pub(crate) unsafe extern "C" fn rdma_write_cm_event(
    id: *mut rdma_cm_id,
    kind: u32,
    status: c_int,
    argument: u64,
) -> c_int {
    minus_one(|| {
        // SAFETY: `id` is null or an identifier that the program has not destroyed.
        let id = if kind == RDMA_CM_EVENT_USER { unsafe { Id::get(id) } } else { Err(INVALID) }?;
        id.inner().notify(&id, Details { status, argument, ..Details::of(kind) }, None);
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    // SAFETY: the program acknowledges each event that it has taken once.
    minus_one(|| unsafe { release_event(event) })
}
