//! Abstract Unix sockets, which need no folder and leave nothing behind.

use std::{
    fs, io,
    os::{
        fd::{AsFd, AsRawFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
};

use rustix::process::geteuid;

use crate::os::descriptor::Private;

/// What a user appears as, if this user namespace has no number for them.
const UNMAPPED: u32 = 65534;

pub(crate) fn listen(name: &str) -> io::Result<Private<UnixListener>> {
    let address = SocketAddr::from_abstract_name(name)?;
    let listener = Private::open(|| UnixListener::bind_addr(&address))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub(crate) fn accept(listener: &UnixListener) -> io::Result<Private<UnixStream>> {
    Private::open(|| Ok(listener.accept()?.0))
}

/// Whether the other end was opened by this process's user, or by root.
pub(crate) fn is_own_user_or_root(socket: impl AsFd) -> bool {
    let maps_all_users =
        || fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.contains("4294967295"));
    peer_credentials(socket).is_ok_and(|libc::ucred { uid, .. }| {
        uid == 0 || uid == geteuid().as_raw() && (uid != UNMAPPED || maps_all_users())
    })
}

/// Who has opened the other end. The process id is 0 if this namespace has none for it, which
/// rustix's type cannot hold.
pub fn peer_credentials(socket: impl AsFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: UNMAPPED, gid: UNMAPPED };
    let (value, mut len) = ((&raw mut peer).cast(), size_of_val(&peer) as libc::socklen_t);
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: the call writes at most `len` bytes, and any are a valid `ucred`.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut len) }
    {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
}
