//! Protection domains, regions and windows.

use std::{
    ffi::{c_int, c_uint, c_void},
    mem::offset_of,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use iwarp_rnic::{self as rnic, Access, Device, Region, Sge, Window, fault::Call};
use iwarp_sys::*;

use super::Context;
use crate::{
    call::{BUSY, Errno, Result, admit, invalid, pointer, status, unsupported},
    object::Object,
    unused::{self, Use},
};

pub(crate) type Pd = Object<ibv_pd, PdState>;
type Mr = Object<ibv_mr, (Region, Arc<Pd>)>;
pub(super) type Mw = Object<ibv_mw, (Window, Arc<Pd>)>;

pub(crate) struct PdState {
    pub(super) domain: rnic::Pd,
    pub(crate) context: Arc<Context>,
    /// Whether one of its queue pairs has been connected without rdma_cm.
    pub(super) was_direct: AtomicBool,
    regions: AtomicUsize,
    _use: Use,
}

/// The flags that are rights. They have the same bits in [`Access`].
pub(super) const RIGHTS: u32 = IBV_ACCESS_LOCAL_WRITE
    | IBV_ACCESS_REMOTE_WRITE
    | IBV_ACCESS_REMOTE_READ
    | IBV_ACCESS_REMOTE_ATOMIC
    | IBV_ACCESS_MW_BIND;
/// The flags that a device may ignore.
const HINTS: u32 = IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;

const _: () = assert!(
    Access::LOCAL_WRITE.bits() == IBV_ACCESS_LOCAL_WRITE
        && Access::REMOTE_WRITE.bits() == IBV_ACCESS_REMOTE_WRITE
        && Access::REMOTE_READ.bits() == IBV_ACCESS_REMOTE_READ
        && Access::REMOTE_ATOMIC.bits() == IBV_ACCESS_REMOTE_ATOMIC
        && Access::BIND.bits() == IBV_ACCESS_MW_BIND
);

// Lists of these are posted without a copy.
const _: () = assert!(
    size_of::<Sge>() == size_of::<ibv_sge>()
        && align_of::<Sge>() == align_of::<ibv_sge>()
        && offset_of!(Sge, address) == offset_of!(ibv_sge, addr)
        && offset_of!(Sge, len) == offset_of!(ibv_sge, length)
        && offset_of!(Sge, lkey) == offset_of!(ibv_sge, lkey)
);

/// The other flags' bits mean something else in [`Access`].
pub(super) fn rights(flags: u32) -> Access {
    Access::from_bits_truncate(flags & RIGHTS)
}

impl Pd {
    pub(crate) fn create(context: &Arc<Context>) -> Arc<Self> {
        let state = PdState {
            domain: Device::get().create_pd(),
            context: context.clone(),
            was_direct: false.into(),
            regions: 0.into(),
            _use: Use::new(),
        };
        Self::new(ibv_pd { context: context.handle(), handle: 0 }, state)
    }

    /// QUIRK(perftest-forgotten-mr): perftest 4.5 registers a region for send credits on any iWARP
    /// device, but deregisters it only if it has used rdma_cm, and then fails on EBUSY. That region
    /// keeps the PD alive.
    fn has_only_forgotten_region(self: &Arc<Self>) -> bool {
        self.was_direct.load(Ordering::Relaxed)
            && self.regions.load(Ordering::Relaxed) == 1
            && Arc::strong_count(self) == 2
    }
}

pub(crate) unsafe extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    pointer(|| {
        admit(Call::AllocPd)?;
        // SAFETY: `context` is null or open.
        Ok(Pd::create(&*unsafe { Context::of(context) }?).publish())
    })
}

pub(crate) unsafe extern "C" fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
    let close =
        |pd: &Arc<Pd>| Ok(pd.has_only_forgotten_region() || pd.check_childless().map(|()| true)?);
    status(|| {
        admit(Call::DeallocPd)?;
        // SAFETY: `pd` is null or live, and the program does not use it again after success.
        unsafe { Pd::destroy_with(pd, close) }
    })
}

pub(crate) unsafe extern "C" fn ibv_reg_mr(
    pd: *mut ibv_pd,
    start: *mut c_void,
    len: usize,
    flags: c_uint,
) -> *mut ibv_mr {
    // SAFETY: `pd` is null or live, and the program keeps the range mapped while it is registered.
    unsafe { ibv_reg_mr_iova2(pd, start, len, start.addr() as u64, flags) }
}

pub(crate) use ibv_reg_mr_iova2 as ibv_reg_mr_iova;

pub(crate) unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: *mut ibv_pd,
    start: *mut c_void,
    len: usize,
    base: u64,
    flags: c_uint,
) -> *mut ibv_mr {
    pointer(|| {
        unused::used();
        admit(Call::RegMr)?;
        // SAFETY: `pd` is null or a PD that the program has not freed.
        let parent = unsafe { Pd::get(pd) }?;
        if flags & IBV_ACCESS_ON_DEMAND != 0 {
            return Err(unsupported("on-demand paging"));
        }
        if flags & !(RIGHTS | HINTS | IBV_ACCESS_ZERO_BASED) != 0 {
            return Err(invalid("unknown access flags"));
        }
        let base = if flags & IBV_ACCESS_ZERO_BASED == 0 { base } else { 0 };
        // Live migration, for one, changes memory that it is sending.
        let access = rights(flags) | Access::VOLATILE;
        // SAFETY: the program keeps the memory mapped while it is registered. Nobody knows the key
        // yet.
        let region = unsafe { Region::register(&parent.domain, start.cast(), len, base, access) }?;
        check_mapped(start, len, access.contains(Access::LOCAL_WRITE))?;
        let (context, key) = (parent.context.handle(), region.key().0);
        let public =
            ibv_mr { context, pd, addr: start, length: len, handle: 0, lkey: key, rkey: key };
        parent.regions.fetch_add(1, Ordering::Relaxed);
        Ok(Mr::new(public, (region, parent.clone())).publish())
    })
}

/// Faults the pages in, as pinning them would, so that a wrong range fails now and not when a peer
/// touches it.
fn check_mapped(start: *mut c_void, len: usize, writable: bool) -> Result<()> {
    // SAFETY: this only asks.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (first, len) = (start.map_addr(|at| at / page * page), len + start.addr() % page);
    let advice = if writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    // SAFETY: none of the calls changes the contents of memory.
    let is_mapped = unsafe {
        // Linux before 5.14 and gVisor refuse the advice even for our stack, and only tell of holes.
        let stack = (&raw const page).cast_mut().map_addr(|at| at / page * page);
        libc::madvise(first, len, advice) == 0
            || libc::madvise(stack.cast(), page, advice) != 0
                && libc::msync(first, len, libc::MS_ASYNC) == 0
    };
    if is_mapped {
        return Ok(());
    }
    tracing::info!(
        "cannot register the memory at {start:?}: it is not all mapped with those rights"
    );
    Err(Errno(libc::EFAULT))
}

pub(crate) unsafe extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
    let close = |mr: &Arc<Mr>| {
        if mr.0.has_windows() {
            return Err(BUSY);
        }
        mr.1.regions.fetch_sub(1, Ordering::Relaxed);
        Ok(true)
    };
    status(|| {
        admit(Call::DeregMr)?;
        // SAFETY: `mr` is null or registered, and the program does not use it again after success.
        unsafe { Mr::destroy_with(mr, close) }
    })
}

pub(super) unsafe extern "C" fn alloc_mw(pd: *mut ibv_pd, type_: u32) -> *mut ibv_mw {
    pointer(|| {
        admit(Call::AllocMw)?;
        // SAFETY: `pd` is null or a PD that the program has not freed.
        let parent = unsafe { Pd::get(pd) }?;
        let window = match type_ {
            IBV_MW_TYPE_2 => Window::new(&parent.domain)?,
            IBV_MW_TYPE_1 => return Err(unsupported("memory windows of type 1")),
            _ => return Err(invalid("unknown type of memory window")),
        };
        let (context, rkey) = (parent.context.handle(), window.key().0);
        let public = ibv_mw { context, pd, rkey, handle: 0, type_ };
        Ok(Mw::new(public, (window, parent.clone())).publish())
    })
}

pub(super) unsafe extern "C" fn dealloc_mw(mw: *mut ibv_mw) -> c_int {
    // SAFETY: `mw` is null or live, and the program does not use it again after success.
    status(|| unsafe { Mw::destroy(mw) })
}

/// UCX and NCCL pass the descriptor -1 to learn whether the call exists, which merits no warning.
pub(crate) extern "C" fn ibv_reg_dmabuf_mr(
    _: *mut ibv_pd,
    _offset: u64,
    _len: usize,
    _iova: u64,
    fd: c_int,
) -> *mut ibv_mr {
    pointer(|| Err(if fd < 0 { Errno(libc::EOPNOTSUPP) } else { unsupported("dma-buf") }))
}
