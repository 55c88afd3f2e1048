//! Abstract Unix sockets, which need no folder and leave nothing behind.

use std::{
    fs, io,
    os::{
        fd::AsFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
};

use rustix::{net::sockopt::socket_peercred, process::geteuid};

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
    socket_peercred(socket).is_ok_and(|peer| {
        peer.uid.is_root()
            || peer.uid == geteuid() && (peer.uid.as_raw() != UNMAPPED || maps_all_users())
    })
}
