//! Programs that the dynamic loader will not give our libraries.

use std::{
    env,
    ffi::OsStr,
    fs::File,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Access, Mode, access, getxattr},
    process::getuid,
};

/// Why the program of this name may not see the device, as the rest of a sentence.
pub fn obstacle(name: &OsStr) -> Option<&'static str> {
    let path = find(name)?;
    let mode = Mode::from_raw_mode(path.metadata().ok()?.mode());
    if mode.intersects(Mode::SUID | Mode::SGID) {
        Some(
            "is setuid or setgid, so it will not see the device if it runs as another user or group",
        )
    } else if !getuid().is_root() && getxattr(&path, "security.capability", &mut [0; 64]).is_ok() {
        Some("has file capabilities, so it will not see the device")
    } else if is_static(&File::open(path).ok()?)? {
        Some("is statically linked, so only programs that it starts can see the device")
    } else {
        None
    }
}

fn find(name: &OsStr) -> Option<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let is_program = |path: &Path| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    env::split_paths(&env::var_os("PATH")?).map(|it| it.join(name)).find(|it| is_program(it))
}

/// Whether a 64-bit little-endian ELF file names no interpreter. `None` for any other file.
fn is_static(file: &File) -> Option<bool> {
    const MAGIC: [u8; 6] = *b"\x7fELF\x02\x01";
    const E_PHOFF: u64 = 32;
    const E_PHENTSIZE: u64 = 54;
    const E_PHNUM: u64 = 56;
    const PT_INTERP: u32 = 3;

    read(file, 0).filter(|magic| *magic == MAGIC)?;
    let table = u64::from_le_bytes(read(file, E_PHOFF)?);
    let entry_size = u64::from(u16::from_le_bytes(read(file, E_PHENTSIZE)?));
    for index in 0..u64::from(u16::from_le_bytes(read(file, E_PHNUM)?)) {
        if u32::from_le_bytes(read(file, table.checked_add(index * entry_size)?)?) == PT_INTERP {
            return Some(false);
        }
    }
    Some(true)
}

fn read<const N: usize>(file: &File, offset: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}
