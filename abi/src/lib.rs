//! Drop-in replacements for rdma-core's libibverbs and librdmacm, over iwarp's software RNIC.
//!
//! To Rust this crate offers only the finished shared libraries, as bytes. A program uses them
//! when all are in one folder, that folder is in `LD_LIBRARY_PATH`, and each is in `LD_PRELOAD`.
//! The command `iwarp run` arranges that.

// This crate is the boundary with C.
#![allow(unsafe_code)]

// The build script compiles the libraries, so a crate that embeds them need not do so again.
// rustfmt finds modules in this macro, but not in `cfg_select!`.
cfg_if::cfg_if! {
    if #[cfg(any(shared_library, clippy, test))] {
        mod addrinfo;
        mod call;
        mod cm;
        mod exports;
        mod names;
        mod object;
        mod process;
        mod rsocket;
        mod sysfs;
        mod unneeded;
        mod unsupported;
        mod unused;
        mod verbs;
        mod wait;
    }
}

/// A shared library.
#[derive(Debug)]
#[non_exhaustive]
pub struct Library {
    /// The name that its file must have.
    pub name: &'static str,
    /// The file's contents.
    pub bytes: &'static [u8],
}

/// The libraries, in the order in which to preload them.
///
/// There are none unless the target is x86-64 or AArch64 with glibc.
pub static LIBRARIES: &[Library] = include!(concat!(env!("OUT_DIR"), "/libraries.rs"));

/// The name of the one that gives the device its files in `/sys` and `/dev`. It may be left out.
pub const SYSFS_LIBRARY: &str = env!("IWARP_ABI_SYSFS_LIBRARY");

/// Tells these libraries from those of another build.
pub const BUILD_ID: &str = env!("IWARP_ABI_BUILD_ID");
