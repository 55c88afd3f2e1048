//! Where a program's path leads.

use std::{
    env,
    ffi::{CStr, CString, OsStr, c_char, c_int},
    fs,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Component, Path, PathBuf},
    ptr,
};

use iwarp_rnic::{Device, log};

use super::{
    files::{DEV, ROOTS},
    tree,
};
use crate::{call::guard, process};

/// Returns the path to use in place of `path`, from `malloc`, or null if that is to stay.
///
/// # Safety
/// `path` is a string. If it is relative, `folder` is a descriptor or `AT_FDCWD`.
pub(crate) unsafe extern "C" fn iwarp_redirect(folder: c_int, path: *const c_char) -> *mut c_char {
    // SAFETY: the caller promises a string.
    let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()));
    let target = guard(|| Ok(absolute(folder, path).and_then(|it| redirect(&it)))).ok().flatten();
    let target = target.and_then(|it| CString::new(it.into_os_string().into_vec()).ok());
    // SAFETY: it is a string, which lives until the copy has been made.
    target.map_or(ptr::null_mut(), |target| unsafe { libc::strdup(target.as_ptr()) })
}

fn absolute(folder: c_int, path: &Path) -> Option<PathBuf> {
    match folder {
        _ if path.is_absolute() => Some(path.into()),
        // `getcwd` hides the real folder, and a link in /proc does not.
        libc::AT_FDCWD => Some(env::current_dir().ok()?.join(path)),
        _ => {
            let base = fs::read_link(format!("/proc/self/fd/{folder}")).ok()?;
            let root = base.ancestors().find(|it| tree::is_root(it)).unwrap_or(Path::new("/"));
            Some(Path::new("/").join(base.strip_prefix(root).ok()?).join(path))
        }
    }
}

fn redirect(path: &Path) -> Option<PathBuf> {
    let is_inside = |path: &Path| ROOTS.iter().any(|root| path.starts_with(root));
    // Our folders hold no links, so `..` can be resolved from the text.
    let (mut plain, mut has_entered) = (PathBuf::new(), false);
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => _ = plain.pop(),
            _ => {}
        }
        has_entered |= is_inside(&plain);
    }
    if !has_entered || !process::personality().ok()?.has_sysfs {
        return None;
    }
    let Some(folder) = ROOTS.iter().find(|root| plain.starts_with(root)) else {
        return Some(Path::new("/").join(plain));
    };
    let explain = |error: &_| {
        log::warn(
            None,
            format_args!(
                "the device has no files in /sys: {error}; make /dev/shm or TMPDIR writable"
            ),
        )
    };
    let root = tree::root().inspect_err(explain).ok()?;
    let interfaces =
        Path::new(ROOTS[0]).join(&process::personality().ok()?.name).join("device/net");
    if let Ok(rest) = plain.strip_prefix(interfaces)
        && rest.iter().count() > 1
    {
        return Some(Path::new("/sys/class/net").join(rest));
    }
    // A real device keeps its files.
    match plain.strip_prefix(folder).ok()?.iter().next() {
        Some(entry) if !root.join(folder).join(entry).exists() => None,
        Some(_) if *folder == DEV && plain.parent() == Some(Path::new(DEV)) => {
            Some(tree::NODE.into())
        }
        _ => {
            if plain.iter().any(|name| name.as_bytes().ends_with(b"counters")) {
                Device::get().flush_counts();
            }
            Some(root.join(plain))
        }
    }
}
