//! Copies to and from memory that others may be reading or writing.
//!
//! A plain copy would be a data race. These act as relaxed atomic accesses to each byte: they
//! call `memcpy` from assembly, of which the compiler may assume nothing more.

use std::sync::atomic::{AtomicU8, Ordering};

/// Copies `bytes` to `shared`. The last is stored last, with release order, since programs spin
/// on it.
///
/// # Safety
/// `shared` must be valid for writing `bytes.len()` bytes, to which no reference exists.
#[inline]
pub unsafe fn copy_in(shared: *mut u8, bytes: &[u8]) {
    let Some((last, rest)) = bytes.split_last() else { return };
    // SAFETY: the caller vouches for the target, which cannot overlap a live reference.
    unsafe {
        copy(rest.as_ptr(), shared, rest.len());
        AtomicU8::from_ptr(shared.add(rest.len())).store(*last, Ordering::Release);
    }
}

/// Copies `len` bytes from `shared` to `target`.
///
/// # Safety
/// `shared` must be valid for reading `len` bytes, and `target` for writing them, without overlap.
#[inline]
pub unsafe fn copy_out(shared: *const u8, target: *mut u8, len: usize) {
    // SAFETY: the caller's promise is the one needed.
    unsafe { copy(shared, target, len) }
}

#[inline]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    std::cfg_select! {
        // SAFETY: an ordinary C call, with the ranges that the caller vouches for.
        target_arch = "x86_64" => unsafe {
            std::arch::asm!(
                "call {}", in(reg) libc::memcpy as *const (),
                in("rdi") to, in("rsi") from, in("rdx") len, clobber_abi("C"),
            );
        }
        // SAFETY: likewise.
        target_arch = "aarch64" => unsafe {
            std::arch::asm!(
                "blr {}", in(reg) libc::memcpy as *const (),
                in("x0") to, in("x1") from, in("x2") len, clobber_abi("C"),
            );
        }
        _ => {
            for index in 0..len {
                // SAFETY: both bytes lie in the ranges that the caller vouches for.
                let (from, to) = unsafe {
                    (AtomicU8::from_ptr(from.add(index).cast_mut()), AtomicU8::from_ptr(to.add(index)))
                };
                to.store(from.load(Ordering::Relaxed), Ordering::Relaxed);
            }
        }
    }
}
