//! The one place where a key and an offset become a pointer.
#![allow(unsafe_code)]

use std::{
    ops::Range,
    slice,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
    thread,
};

use iwarp_mpa::FpduWriter;
use iwarp_rdmap::{Atomic, Revoked, Stag};

use super::{Access, Domain, Region};
use crate::{Error, os::copy};

/// The bit of [`Mapping::state`] that ends access. The others count accesses in progress.
const REVOKED: u32 = 1 << 31;

/// Anything shorter is still in the first-level cache when its copy is checksummed.
const MIN_ONE_PASS: usize = 4096;

/// Tells one connection of a queue pair from every other in the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct StreamId(u64);

impl StreamId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// What a key names: a region, or a part of one through a window.
#[derive(Debug)]
pub(crate) struct Mapping {
    pub(crate) key: Stag,
    pub(crate) domain: Domain,
    pub(crate) access: Access,
    /// The address by which requests name the first byte.
    pub(crate) base: u64,
    len: usize,
    start: *mut u8,
    state: AtomicU32,
    /// For a window: its region, and the only stream that may use it.
    window: Option<(Arc<Mapping>, StreamId)>,
    /// For a region: how many windows are bound to it.
    windows: AtomicU32,
}

// SAFETY: the memory is reached only through a `Pinned`, in ways that tolerate other threads.
unsafe impl Send for Mapping {}
// SAFETY: likewise.
unsafe impl Sync for Mapping {}

impl Region {
    /// Registers the `len` bytes at `start`, which requests will name from address `base` on.
    ///
    /// # Safety
    /// Until the region is dropped the bytes must stay valid for reading, and for writing if
    /// `access` allows any. No reference to a byte may exist while a request or a peer can write
    /// it, and no mutable one while they can read it. Without [`Access::VOLATILE`], a byte must
    /// not change while a request that sends it is outstanding.
    pub unsafe fn register(
        domain: &Domain,
        start: *mut u8,
        len: usize,
        base: u64,
        access: Access,
    ) -> Result<Self, Error> {
        if base.checked_add(len as u64).is_none() || start.addr().checked_add(len).is_none() {
            return Err(Error::Invalid("the region wraps around the end of the address space"));
        }
        Self::publish(access, |key| Mapping {
            key,
            domain: domain.clone(),
            access,
            base,
            len,
            start,
            state: AtomicU32::new(0),
            window: None,
            windows: AtomicU32::new(0),
        })
    }
}

impl Mapping {
    /// A window on the `len` bytes at `offset` of a region.
    pub(super) fn window(
        region: &Arc<Self>,
        (offset, len): (usize, usize),
        key: Stag,
        base: u64,
        access: Access,
        stream: StreamId,
    ) -> Self {
        assert!(region.window.is_none() && region.contains(offset, len));
        region.windows.fetch_add(1, Ordering::Relaxed);
        Self {
            key,
            domain: region.domain.clone(),
            access,
            base,
            len,
            start: region.start.wrapping_add(offset),
            state: AtomicU32::new(0),
            window: Some((region.clone(), stream)),
            windows: AtomicU32::new(0),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The only stream that may use this, if it is a window.
    pub(crate) fn stream(&self) -> Option<StreamId> {
        self.window.as_ref().map(|(_, stream)| *stream)
    }

    pub(super) fn has_windows(&self) -> bool {
        self.windows.load(Ordering::Relaxed) > 0
    }

    #[inline]
    fn contains(&self, offset: usize, len: usize) -> bool {
        offset <= self.len && len <= self.len - offset
    }

    /// How far `address` is from the first byte, if `len` bytes there lie within.
    #[inline]
    pub(crate) fn offset_of(&self, address: u64, len: usize) -> Option<usize> {
        let offset = usize::try_from(address.checked_sub(self.base)?).ok()?;
        self.contains(offset, len).then_some(offset)
    }

    #[inline]
    pub(crate) fn is_valid(&self) -> bool {
        self.state.load(Ordering::Acquire) & REVOKED == 0
            && self.window.as_ref().is_none_or(|(region, _)| region.is_valid())
    }

    /// Lets no further access begin.
    pub(crate) fn revoke(&self) {
        let was_valid = self.state.fetch_or(REVOKED, Ordering::AcqRel) & REVOKED == 0;
        if was_valid && let Some((region, _)) = &self.window {
            region.windows.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Also waits for those in progress. Each is one copy or one non-blocking system call, so
    /// this never waits for a peer.
    pub(super) fn revoke_and_wait(&self) {
        self.revoke();
        while self.state.load(Ordering::Acquire) != REVOKED {
            thread::yield_now();
        }
    }

    /// Keeps `len` bytes at `offset` valid for one access.
    #[inline]
    pub(crate) fn pin(&self, offset: usize, len: usize) -> Result<Pinned<'_>, Revoked> {
        assert!(self.contains(offset, len));
        let own = Pin::new(&self.state)?;
        let region = self.window.as_ref().map(|(region, _)| Pin::new(&region.state)).transpose()?;
        Ok(Pinned {
            mapping: self,
            start: self.start.wrapping_add(offset),
            len,
            pins: Pins { _own: own, _region: region },
        })
    }
}

#[derive(Debug)]
struct Pin<'a>(&'a AtomicU32);

impl<'a> Pin<'a> {
    #[inline]
    fn new(state: &'a AtomicU32) -> Result<Self, Revoked> {
        let before = state.fetch_add(1, Ordering::Acquire);
        let pin = Self(state);
        if before & REVOKED == 0 { Ok(pin) } else { Err(Revoked) }
    }
}

impl Drop for Pin<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Release);
    }
}

/// A range of registered memory whose deregistration waits until this is dropped.
#[derive(Debug)]
pub(crate) struct Pinned<'a> {
    mapping: &'a Mapping,
    start: *mut u8,
    len: usize,
    pins: Pins<'a>,
}

/// What keeps a [`Pinned`] range valid.
#[derive(Debug)]
pub(crate) struct Pins<'a> {
    _own: Pin<'a>,
    _region: Option<Pin<'a>>,
}

impl<'a> Pinned<'a> {
    pub(crate) fn into_pins(self) -> Pins<'a> {
        self.pins
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.mapping.access.intersects(Access::ANY_WRITE)
    }

    /// Overwrites the whole range.
    #[inline]
    pub(crate) fn write(&self, bytes: &[u8]) {
        assert!(self.is_writable() && bytes.len() == self.len);
        // SAFETY: the range is pinned, and was registered for writing.
        unsafe { copy::copy_in(self.start, bytes) }
    }

    #[inline]
    pub(crate) fn append_to(&self, out: &mut Vec<u8>) {
        self.append_part(0..self.len, out);
    }

    /// Copies the range into an FPDU, whose checksum is then that of the copy.
    #[inline]
    pub(crate) fn copy_into(&self, fpdu: &mut FpduWriter<'_>) {
        if self.len < MIN_ONE_PASS {
            return self.append_to(fpdu.buffer());
        }
        let head = self.start.align_offset(align_of::<AtomicU64>());
        self.append_part(0..head, fpdu.buffer());
        let count = (self.len - head) / size_of::<AtomicU64>();
        // SAFETY: the words are pinned and aligned, and others may change atomic ones.
        let words = unsafe { slice::from_raw_parts(self.start.add(head).cast(), count) };
        let copied = head + fpdu.copy_words(words);
        self.append_part(copied..self.len, fpdu.buffer());
    }

    #[inline]
    fn append_part(&self, part: Range<usize>, out: &mut Vec<u8>) {
        assert!(part.start <= part.end && part.end <= self.len);
        out.reserve(part.len());
        // SAFETY: the part is pinned, and the copy initializes the reserved bytes.
        unsafe {
            let room = out.spare_capacity_mut().as_mut_ptr().cast();
            copy::copy_out(self.start.add(part.start), room, part.len());
            out.set_len(out.len() + part.len());
        }
    }

    /// The bytes of an outstanding request that sends them.
    #[inline]
    pub(crate) fn being_sent(&self) -> &[u8] {
        assert!(!self.mapping.access.contains(Access::VOLATILE));
        // SAFETY: the range is pinned, and its registrar has promised that it does not change.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }

    /// Applies `operation` to the range, which must be an aligned word, and returns its old value.
    pub(crate) fn atomic(&self, operation: &Atomic) -> Result<u64, Revoked> {
        assert!(self.is_writable() && self.len == size_of::<u64>());
        // A base address of the registrar's choice can misalign a word whose address is aligned.
        if !self.start.cast::<AtomicU64>().is_aligned() {
            return Err(Revoked);
        }
        // SAFETY: the word is pinned, aligned, and registered for writing.
        let word = unsafe { AtomicU64::from_ptr(self.start.cast()) };
        Ok(word.update(Ordering::SeqCst, Ordering::SeqCst, |original| operation.apply(original)))
    }
}
