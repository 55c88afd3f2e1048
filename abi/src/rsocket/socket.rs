//! An rsocket, and the table that finds it by its number.

use std::{
    cell::Cell,
    collections::HashMap,
    ffi::c_int,
    net::SocketAddr,
    os::fd::IntoRawFd,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use iwarp::c_library::{Interest, Listener, Stream};
use iwarp_rnic::{
    Port, lock_order,
    sync::{Mutex, MutexGuard},
};
use rustix::event::{EventfdFlags, eventfd};

use super::{errors::NOT_CONNECTED, iomap::Mapping, options::Options};
use crate::{
    call::{Errno, Result},
    process::PerProcess,
};

static SOCKETS: PerProcess<Mutex<lock_order::Leaf, HashMap<c_int, Arc<Socket>>>> =
    PerProcess::new();

pub(super) struct Socket {
    state: Mutex<lock_order::Rsocket, State>,
    /// Tells it from later ones that get its number.
    serial: u64,
}

/// The rsocket of a call, which another thread may close between two of its steps.
pub(super) struct Subject {
    number: c_int,
    serial: Cell<Option<u64>>,
}

impl Subject {
    pub(super) fn new(number: c_int) -> Self {
        Self { number, serial: Cell::new(None) }
    }

    pub(super) fn find(&self) -> Result<Arc<Socket>> {
        let socket = Socket::find(self.number)?;
        let serial = self.serial.get().unwrap_or(socket.serial);
        self.serial.set(Some(serial));
        if serial == socket.serial { Ok(socket) } else { Err(Errno(libc::EBADF)) }
    }
}

pub(super) struct State {
    /// Its own address as TCP has it, until it has a stream. At first that only tells the family.
    pub(super) address: SocketAddr,
    pub(super) stage: Stage,
    pub(super) options: Options,
    /// Those of `F_SETFL` and of `F_SETFD`.
    pub(super) status_flags: c_int,
    pub(super) descriptor_flags: c_int,
    pub(super) mappings: Vec<Mapping>,
    /// Whether `rconnect` has yet to tell of its connection, and `SO_ERROR` has told of its failure.
    pub(super) is_connecting: bool,
    pub(super) has_told_error: bool,
}

pub(super) enum Stage {
    Idle,
    Bound(Port),
    Listening(Arc<Listener>),
    /// Connecting, connected or ended.
    Stream(Arc<Stream>),
}

/// How long a call may wait.
#[derive(Debug, Clone, Copy)]
pub(super) enum Patience {
    None,
    For(Duration),
    Endless,
}

impl State {
    pub(super) fn new(address: SocketAddr, stage: Stage, options: Options) -> Self {
        let (status_flags, descriptor_flags, mappings) = (libc::O_RDWR, 0, Vec::new());
        Self {
            address,
            stage,
            options,
            status_flags,
            descriptor_flags,
            mappings,
            is_connecting: false,
            has_told_error: false,
        }
    }

    /// Gives it a number. That is an inert descriptor's, so that no file of the program's has it.
    pub(super) fn enter(self) -> Result<c_int> {
        let number = eventfd(0, EventfdFlags::CLOEXEC).map_err(std::io::Error::from)?.into_raw_fd();
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let socket =
            Socket { state: Mutex::new(self), serial: SERIALS.fetch_add(1, Ordering::Relaxed) };
        // There is an earlier one if the program has closed its number with `close`.
        let _earlier = SOCKETS.get().lock().insert(number, Arc::new(socket));
        Ok(number)
    }

    pub(super) fn stream(&self) -> Result<Arc<Stream>> {
        match &self.stage {
            Stage::Stream(stream) => Ok(stream.clone()),
            _ => Err(NOT_CONNECTED),
        }
    }

    /// For a call with these `MSG_*` flags.
    pub(super) fn patience(&self, interest: Interest, flags: c_int) -> Patience {
        if self.status_flags & libc::O_NONBLOCK != 0 || flags & libc::MSG_DONTWAIT != 0 {
            return Patience::None;
        }
        let Options { receive_timeout, send_timeout, .. } = self.options;
        let timeout = if interest == Interest::Input { receive_timeout } else { send_timeout };
        if timeout.is_zero() { Patience::Endless } else { Patience::For(timeout) }
    }
}

impl Socket {
    pub(super) fn find(number: c_int) -> Result<Arc<Self>> {
        SOCKETS.get().lock().get(&number).cloned().ok_or(Errno(libc::EBADF))
    }

    /// Takes it out of the table, and frees its number.
    pub(super) fn remove(number: c_int) -> Result<Arc<Self>> {
        let socket = SOCKETS.get().lock().remove(&number).ok_or(Errno(libc::EBADF))?;
        // SAFETY: the descriptor is the one that `enter` has opened, and nothing else closes it.
        unsafe { rustix::io::close(number) };
        Ok(socket)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}
