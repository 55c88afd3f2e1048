//! The folder that holds the files. It is made when it is first needed, and then stays.

use std::{
    env,
    fs::{self, Permissions},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use super::files::{self, Content};
use crate::process;

/// `preload/sysfs.c` knows such a folder by this.
const PREFIX: &str = "iwarp-sysfs-";
pub(super) const NODE: &str = "/dev/null";

pub(super) fn root() -> Result<&'static Path, &'static io::Error> {
    static ROOT: OnceLock<io::Result<PathBuf>> = OnceLock::new();
    ROOT.get_or_init(find_or_make).as_deref()
}

/// Whether this process, or another, has made that folder.
pub(super) fn is_root(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

fn find_or_make() -> io::Result<PathBuf> {
    let (Ok(personality), Ok(gids)) = (process::personality(), process::gids()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let (files, user) = (files::list(personality, gids), rustix::process::geteuid().as_raw());
    // Processes share it if they would write the same.
    let mut hasher = DefaultHasher::new();
    files.hash(&mut hasher);
    let name = format!("{PREFIX}{user}-{:016x}", hasher.finish());
    let within = |parent: &Path| {
        let root = parent.canonicalize()?.join(&name);
        if !root.exists() {
            make(&root, &files)?;
        }
        // Anybody can take a name there.
        let found = fs::symlink_metadata(&root)?;
        let is_ours = found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0;
        if is_ours {
            Ok(root)
        } else {
            Err(io::Error::other(format!("{} is not ours", root.display())))
        }
    };
    within(Path::new("/dev/shm")).or_else(|_| within(&env::temp_dir()))
}

/// It appears whole or not at all. Another process may be first.
fn make(root: &Path, files: &[(String, Content)]) -> io::Result<()> {
    let draft = tempfile::Builder::new()
        .prefix(".iwarp")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(root.parent().unwrap_or(root))?;
    for (path, content) in files {
        let path = draft.path().join(path);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        match content {
            Content::Line(line) => {
                fs::write(&path, format!("{line}\n"))?;
                fs::set_permissions(&path, Permissions::from_mode(0o444))?;
            }
            Content::Counter => fs::write(&path, "0\n")?,
            Content::Folder => fs::create_dir(&path)?,
            Content::Node if path.exists() => {}
            Content::Node => symlink(NODE, &path)?,
        }
    }
    fs::rename(draft.path(), root).or_else(|error| if root.exists() { Ok(()) } else { Err(error) })
}
