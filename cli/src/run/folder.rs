//! Where the libraries are unpacked. Whoever can write there can run code as the user.

use std::{
    env,
    fs::{self, DirBuilder, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    },
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use iwarp_abi::{BUILD_ID, LIBRARIES};
use rustix::{
    fs::{Mode, StatVfsMountFlags, statvfs},
    process::{geteuid, umask},
};

use crate::output;

/// A file's name and contents. ThreadSanitizer cannot see our locks, and would take the calls of
/// libc that they guard for races.
pub const TSAN_SUPPRESSIONS: (&str, &[u8]) = ("tsan.supp", b"called_from_lib:libibverbs.so.1\n");

const PRIVATE: u32 = 0o700;
const PUBLIC: u32 = 0o755;
const OTHERS_WRITE: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// Returns a folder that holds the libraries: `chosen`, or else one of the user's own.
pub fn unpack(chosen: Option<&Path>) -> Result<PathBuf> {
    let inherited = umask(Mode::from_raw_mode(OTHERS_WRITE));
    let folder = chosen.map_or_else(unpack_privately, |folder| unpack_into(folder, PUBLIC));
    umask(inherited);
    folder
}

fn unpack_privately() -> Result<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    if let Some(cache) = cache {
        match unpack_into(&cache.join("iwarp").join(BUILD_ID), PRIVATE) {
            Ok(folder) => return Ok(folder),
            // Services and containers often have no home that they can write.
            Err(error) if error.is::<io::Error>() => {}
            Err(error) => output::note(format_args!("iwarp: {error:#}; trying another folder")),
        }
    }
    let temporary = absolute("TMPDIR").unwrap_or("/tmp".into());
    unpack_into(&temporary.join(format!("iwarp-{}", geteuid().as_raw())).join(BUILD_ID), PRIVATE)
        .context("name a folder for the libraries with --lib-dir")
}

fn unpack_into(folder: &Path, mode: u32) -> Result<PathBuf> {
    let unpack = || -> Result<PathBuf> {
        let folder = create(&path::absolute(folder)?, mode)?;
        ensure!(is_protected(&fs::metadata(&folder)?, false), "another user can write to it");
        let is_special = |byte: &u8| b":;$".contains(byte) || byte.is_ascii_whitespace();
        ensure!(
            !folder.as_os_str().as_bytes().iter().any(is_special),
            "the loader cannot use a path with a space, ':', ';' or '$'"
        );
        let is_noexec = statvfs(&folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
        ensure!(!is_noexec, "its file system is mounted noexec");
        let libraries = LIBRARIES.iter().map(|library| (library.name, library.bytes));
        libraries.chain([TSAN_SUPPRESSIONS]).try_for_each(|file| install(&folder, file))?;
        Ok(folder)
    };
    unpack().with_context(|| format!("cannot use {}", folder.display()))
}

/// Creates what is missing of `folder`, below folders that no other user can tamper with.
/// Returns its path without links, which could be changed later.
fn create(folder: &Path, mode: u32) -> Result<PathBuf> {
    if let (false, Some(parent)) = (folder.try_exists()?, folder.parent()) {
        create(parent, mode)?;
        match DirBuilder::new().mode(mode).create(folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => created?,
        }
    }
    let folder = folder.canonicalize()?;
    for above in folder.ancestors() {
        let is_safe = is_protected(&fs::symlink_metadata(above)?, true);
        ensure!(is_safe, "another user can write to {}", above.display());
    }
    Ok(folder)
}

/// In a sticky folder others can add names, but not replace ours.
fn is_protected(file: &fs::Metadata, allow_sticky: bool) -> bool {
    // In a user namespace, root's files have another owner than 0.
    let is_system = |uid| uid == 0 || fs::metadata("/").is_ok_and(|root| root.uid() == uid);
    let is_sticky = allow_sticky && file.mode() & STICKY != 0;
    (file.uid() == geteuid().as_raw() || is_system(file.uid()))
        && (file.mode() & OTHERS_WRITE == 0 || is_sticky)
}

/// A file appears whole or not at all, and one that a program has loaded is never written to.
fn install(folder: &Path, (name, contents): (&str, &[u8])) -> io::Result<()> {
    let path = folder.join(name);
    let is_trusted = fs::symlink_metadata(&path).is_ok_and(|file| is_protected(&file, false));
    if is_trusted && fs::read(&path).is_ok_and(|bytes| bytes == contents) {
        return Ok(());
    }
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.persist(path)?;
    Ok(())
}
