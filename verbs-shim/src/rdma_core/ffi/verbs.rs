//! Contexts, domains, regions and completion queues.

use std::{ffi::CStr, io, os::fd::BorrowedFd, ptr, sync::Arc};

use iwarp_rnic::{Access, Operation, Sge};
use iwarp_sys::*;
use rustix::process::{Resource, getrlimit};

use super::{
    Handle, Key, check,
    library::{Library, library},
};
use crate::{
    Error, Result, Stag,
    backend::{Owner, Registration},
};

/// librdmacm's context of a device, with one completion channel. Neither is ever closed.
#[derive(Debug)]
pub(crate) struct Context {
    pub(super) library: &'static Library,
    pub(super) handle: Handle<ibv_context>,
    channel: Handle<ibv_comp_channel>,
}

impl Context {
    pub(crate) fn open_all() -> Result<Vec<Self>, String> {
        let library = library()?;
        let mut count = 0;
        // SAFETY: the list has `count` contexts, which outlive it.
        let handles = unsafe {
            let list = (library.rdma_get_devices)(&raw mut count);
            if list.is_null() {
                return Ok(Vec::new());
            }
            let handles = std::slice::from_raw_parts(list, count as usize).to_vec();
            (library.rdma_free_devices)(list);
            handles
        };
        let open = |handle| {
            // SAFETY: the context is open.
            let channel = Handle::new(unsafe { (library.ibv_create_comp_channel)(handle) })?;
            let context = Self { library, handle: Handle::new(handle)?, channel };
            for descriptor in context.descriptors() {
                rustix::io::ioctl_fionbio(descriptor, true)?;
            }
            Ok(context)
        };
        handles.into_iter().map(open).collect::<io::Result<_>>().map_err(|it| it.to_string())
    }

    pub(crate) fn key(&self) -> Key {
        self.handle.key()
    }

    /// Its name, and whether it speaks iWARP.
    pub(crate) fn identity(&self) -> (String, bool) {
        // SAFETY: an open context has a device, whose name is a C string.
        unsafe {
            let device = &*(*self.handle.as_ptr()).device;
            let name = CStr::from_ptr(device.name.as_ptr()).to_string_lossy().into();
            (name, device.transport_type == IBV_TRANSPORT_IWARP)
        }
    }

    pub(crate) fn attributes(&self) -> io::Result<(ibv_device_attr, ibv_port_attr)> {
        let (mut device, mut port) = Default::default();
        // SAFETY: both structs are as large as the calls expect.
        unsafe {
            check((self.library.ibv_query_device)(self.handle.as_ptr(), &raw mut device))?;
            check((self.library.ibv_query_port)(self.handle.as_ptr(), 1, &raw mut port))?;
        }
        Ok((device, port))
    }

    /// Those of its asynchronous events and of its completion channel.
    pub(crate) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        // SAFETY: both stay open for ever.
        unsafe {
            [(*self.handle.as_ptr()).async_fd, (*self.channel.as_ptr()).fd]
                .map(|descriptor| BorrowedFd::borrow_raw(descriptor))
        }
    }

    /// Takes an asynchronous event. `find` is called while its object cannot be destroyed.
    pub(crate) fn next_async_event<T>(&self, find: impl FnOnce(Key) -> T) -> Option<(T, u32)> {
        let mut event = ibv_async_event::default();
        // SAFETY: the event is acknowledged once, after it has been filled in.
        unsafe {
            check((self.library.ibv_get_async_event)(self.handle.as_ptr(), &raw mut event)).ok()?;
            let found = find(Key(event.element.addr()));
            (self.library.ibv_ack_async_event)(&raw mut event);
            Some((found, event.event_type))
        }
    }

    /// Takes a completion event, likewise.
    pub(crate) fn next_completion_event<T>(&self, find: impl FnOnce(Key) -> T) -> Option<T> {
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: a queue is not destroyed before its events are acknowledged.
        unsafe {
            let get = self.library.ibv_get_cq_event;
            check(get(self.channel.as_ptr(), &raw mut cq, &raw mut context)).ok()?;
            let found = find(Key(cq.addr()));
            (self.library.ibv_ack_cq_events)(cq, 1);
            Some(found)
        }
    }
}

/// A failure to get memory, which a device pins, may be due to a limit that is easy to overlook.
pub(super) fn explain(action: &str, error: io::Error) -> io::Error {
    let is_refusal = matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM));
    let hint = getrlimit(Resource::Memlock).current.filter(|_| is_refusal).map(|bytes| {
        format!("; the limit on locked memory (ulimit -l, RLIMIT_MEMLOCK) is {} KiB", bytes >> 10)
    });
    io::Error::new(error.kind(), format!("cannot {action}: {error}{}", hint.unwrap_or_default()))
}

/// A protection domain.
#[derive(Debug)]
pub(crate) struct Pd {
    context: &'static Context,
    pub(super) handle: Handle<ibv_pd>,
}

struct Mr {
    handle: Handle<ibv_mr>,
    pd: Arc<Pd>,
    owner: Option<Owner>,
}

impl Pd {
    pub(in crate::rdma_core) fn new(context: &'static Context) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let handle =
            Handle::new(unsafe { (context.library.ibv_alloc_pd)(context.handle.as_ptr()) });
        Ok(Arc::new(Self { context, handle: handle.map_err(|it| explain("create a domain", it))? }))
    }

    /// # Safety
    /// As for [`iwarp_rnic::Region::register`], until `owner` is dropped.
    pub(crate) unsafe fn register(
        self: &Arc<Self>,
        start: *mut u8,
        len: usize,
        base: Option<u64>,
        access: Access,
        owner: Owner,
    ) -> Result<Registration> {
        if base.is_some() {
            return Err(Error::Unsupported("regions with a chosen base address"));
        }
        // Devices refuse an empty region, so it becomes one byte that nothing may touch.
        static NOTHING: u8 = 0;
        let (start, len, rights) = match len {
            0 => ((&raw const NOTHING).cast_mut(), 1, 0),
            _ => (start, len, access.difference(Access::VOLATILE).bits()),
        };
        let register = self.context.library.ibv_reg_mr;
        // SAFETY: the PD is live, and the bytes stay valid until `owner` is dropped, after the
        // region.
        let handle =
            Handle::new(unsafe { register(self.handle.as_ptr(), start.cast(), len, rights) })
                .map_err(|error| explain(&format!("register {len} bytes"), error))?;
        // SAFETY: the region has just been made.
        let ibv_mr { lkey, rkey, .. } = unsafe { *handle.as_ptr() };
        let keys = [Stag(lkey), Stag(rkey)];
        let region = Mr { handle, pd: self.clone(), owner: Some(owner) };
        Ok(Registration::new(keys, start.addr() as u64, region))
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        // SAFETY: its regions and queue pairs each hold a reference, so they are gone.
        unsafe { (self.context.library.ibv_dealloc_pd)(self.handle.as_ptr()) };
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let returned = unsafe { (self.pd.context.library.ibv_dereg_mr)(self.handle.as_ptr()) };
        if let Err(error) = check(returned) {
            // A peer may still write the memory, so it must never be put to another use.
            std::mem::forget(self.owner.take());
            tracing::error!("cannot deregister a region, whose memory is leaked: {error}");
        }
    }
}

/// A completion queue on its context's channel.
#[derive(Debug)]
pub(crate) struct Cq {
    pub(super) context: &'static Context,
    pub(super) handle: Handle<ibv_cq>,
}

impl Cq {
    pub(crate) fn new(context: &'static Context, size: u32) -> io::Result<Self> {
        let (device, channel) = (context.handle.as_ptr(), context.channel.as_ptr());
        // SAFETY: the context and its channel are open.
        let cq = unsafe {
            (context.library.ibv_create_cq)(device, size as _, ptr::null_mut(), channel, 0)
        };
        Ok(Self { context, handle: Handle::new(cq).map_err(|it| explain("create a queue", it))? })
    }

    pub(crate) fn key(&self) -> Key {
        self.handle.key()
    }

    pub(super) fn operations(&self) -> &ibv_context_ops {
        // SAFETY: the context is open, and its table does not change.
        unsafe { &(*self.context.handle.as_ptr()).ops }
    }

    pub(crate) fn arm(&self) -> io::Result<()> {
        let arm = self.operations().req_notify_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue exists.
        check(unsafe { arm(self.handle.as_ptr(), 0) })
    }

    pub(crate) fn poll(&self) -> io::Result<Option<ibv_wc>> {
        let poll = self.operations().poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        let mut completion = ibv_wc::default();
        // SAFETY: the queue exists, and there is room for the one entry asked for.
        match unsafe { poll(self.handle.as_ptr(), 1, &raw mut completion) } {
            1 => Ok(Some(completion)),
            other => check(other).map(|()| None),
        }
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: its queue pair, which owned it, is gone.
        unsafe { (self.context.library.ibv_destroy_cq)(self.handle.as_ptr()) };
    }
}

/// A signaled Send, Write or Read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SendRequest<'a> {
    pub(crate) id: u64,
    pub(crate) operation: Operation,
    pub(crate) sges: &'a [Sge],
}

impl SendRequest<'_> {
    pub(super) fn to_c(self) -> io::Result<ibv_send_wr> {
        let mut request = ibv_send_wr {
            wr_id: self.id,
            // irdma's provider reads the first entry of any list that is not null.
            sg_list: if self.sges.is_empty() {
                ptr::null_mut()
            } else {
                self.sges.as_ptr().cast_mut().cast()
            },
            num_sge: self.sges.len() as _,
            send_flags: IBV_SEND_SIGNALED,
            ..Default::default()
        };
        let (opcode, remote) = match self.operation {
            Operation::Send { solicited, invalidate } => {
                request.send_flags |= if solicited { IBV_SEND_SOLICITED } else { 0 };
                request.imm_data = invalidate.map_or(0, |key| key.0);
                (invalidate.map_or(IBV_WR_SEND, |_| IBV_WR_SEND_WITH_INV), None)
            }
            Operation::Write(remote) => (IBV_WR_RDMA_WRITE, Some(remote)),
            Operation::Read(remote) => (IBV_WR_RDMA_READ, Some(remote)),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        request.opcode = opcode;
        if let Some(remote) = remote {
            (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (remote.offset, remote.stag.0);
        }
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_request_has_no_list() {
        let operation = Operation::Send { solicited: false, invalidate: None };
        assert!(SendRequest { id: 0, operation, sges: &[] }.to_c().unwrap().sg_list.is_null());
    }
}
