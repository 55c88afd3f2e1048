//! Making rsockets, connecting them, and ending them.

use std::{
    ffi::c_int,
    mem,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr},
    sync::Arc,
};

use iwarp::c_library::{Interest, Listener, Stream};
use iwarp_rnic::Origin;
use libc::{sockaddr, socklen_t};
use socket2::SockAddr;

use super::{
    errors::{self, AGAIN, NOT_CONNECTED},
    options::Options,
    socket::{Patience, Socket, Stage, State, Subject},
    wait::{self, Alarm, Step, Timer},
};
use crate::{
    call::{Errno, INVALID, Result, guard, in_out, minus_one, unsupported},
    cm::{bind_port, explain_port, sockaddr::from_c, to_program, to_wire},
    process::Settings,
};

/// Linux's default `somaxconn`.
const LONGEST_BACKLOG: usize = 4096;

pub(crate) extern "C" fn rsocket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    let open = || {
        // Under librspreload every `socket` comes here first, ours too. So this takes no lock yet.
        let any: IpAddr = match family {
            libc::AF_INET => Ipv4Addr::UNSPECIFIED.into(),
            libc::AF_INET6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => return Err(Errno(libc::EAFNOSUPPORT)),
        };
        match (kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC), protocol) {
            (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => {}
            (libc::SOCK_DGRAM, _) => return Err(unsupported("datagram rsockets")),
            _ => return Err(Errno(libc::EOPNOTSUPP)),
        }
        Settings::read()?;
        let mut state = State::new((any, 0).into(), Stage::Idle, Options::default());
        state.status_flags |= kind & libc::SOCK_NONBLOCK;
        state.descriptor_flags = if kind & libc::SOCK_CLOEXEC != 0 { libc::FD_CLOEXEC } else { 0 };
        state.enter()
    };
    guard(open).unwrap_or(-1)
}

/// Reads an address of the family of `own`.
///
/// # Safety
/// `address` is null, or has `len` bytes.
unsafe fn address_like(
    own: SocketAddr,
    address: *const sockaddr,
    len: socklen_t,
) -> Result<SocketAddr> {
    if address.is_null() || len < SockAddr::from(own).len() {
        return Err(INVALID);
    }
    // SAFETY: it has at least its family.
    if unsafe { address.cast::<libc::sa_family_t>().read_unaligned() }
        != SockAddr::from(own).family()
    {
        return Err(Errno(libc::EAFNOSUPPORT));
    }
    // SAFETY: it is as long as that family says.
    unsafe { from_c(address) }?.ok_or(INVALID)
}

/// Writes as much of the program's form of `address` as there is room for, and its whole length.
///
/// # Safety
/// `len` is null or writable, and `to` is null or has that many bytes.
pub(super) unsafe fn tell_address(
    address: SocketAddr,
    to: *mut sockaddr,
    len: *mut socklen_t,
) -> Result<()> {
    // SAFETY: `len` is null or writable.
    let (address, len) = (SockAddr::from(to_program(address)), unsafe { in_out(len) }?);
    if !to.is_null() {
        // SAFETY: neither has fewer bytes than are copied.
        unsafe {
            address.as_ptr().cast::<u8>().copy_to(to.cast(), address.len().min(*len) as usize)
        };
    }
    *len = address.len();
    Ok(())
}

impl State {
    fn bind(&mut self, address: SocketAddr) -> Result<()> {
        let Stage::Idle = self.stage else { return Err(INVALID) };
        let port = bind_port(address, self.options.port)?;
        (self.address, self.stage) = (port.address(), Stage::Bound(port));
        Ok(())
    }

    fn listen(&mut self, backlog: usize) -> Result<()> {
        if let Stage::Idle = self.stage {
            self.bind(self.address)?;
        }
        let port = match &self.stage {
            Stage::Bound(port) => port.try_clone()?,
            Stage::Listening(_) => return Ok(()),
            _ => return Err(INVALID),
        };
        let listener = Listener::new(port, &Settings::read()?.config, self.options.sizes, backlog);
        if let Err(iwarp::Error::Io(error)) = &listener {
            explain_port(self.address, error);
        }
        self.stage = Stage::Listening(Arc::new(listener?));
        Ok(())
    }

    /// As in Linux, it can connect again once a failure has been told.
    fn start_over(&mut self) {
        (self.stage, self.has_told_error) = (Stage::Idle, false);
    }

    fn connect(&mut self, peer: SocketAddr) -> Result<()> {
        let config = Settings::read()?.config;
        self.is_connecting = true;
        let origin = match mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Bound(port) => Origin::Bound(port),
            _ if self.address.port() != 0 => Origin::Preferred(self.address, self.options.port),
            _ if self.options.port.type_of_service.is_some() => {
                Origin::spare(self.address, self.options.port)
            }
            _ => Origin::Any,
        };
        self.stage = Stage::Stream(Arc::new(Stream::connect(
            origin,
            to_wire(peer),
            &config,
            self.options.sizes,
        )?));
        Ok(())
    }
}

pub(crate) unsafe extern "C" fn rbind(
    number: c_int,
    address: *const sockaddr,
    len: socklen_t,
) -> c_int {
    minus_one(|| {
        let socket = Socket::find(number)?;
        let mut state = socket.state();
        // SAFETY: `address` is null, or has `len` bytes.
        let address = unsafe { address_like(state.address, address, len) }?;
        state.bind(address)
    })
}

pub(crate) extern "C" fn rlisten(number: c_int, backlog: c_int) -> c_int {
    // As in Linux, one more than the backlog is completed.
    let backlog = usize::try_from(backlog).unwrap_or(usize::MAX).min(LONGEST_BACKLOG) + 1;
    minus_one(|| Socket::find(number)?.state().listen(backlog))
}

pub(crate) unsafe extern "C-unwind" fn raccept(
    number: c_int,
    peer: *mut sockaddr,
    len: *mut socklen_t,
) -> c_int {
    let (subject, timer) = (&Subject::new(number), &Timer::default());
    let accepted = wait::repeat(|| {
        let socket = subject.find()?;
        let state = socket.state();
        let Stage::Listening(listener) = &state.stage else { return Err(INVALID) };
        let Some(stream) = listener.accept() else {
            let left = timer.left(state.patience(Interest::Input, 0))?;
            let alarm = Alarm::of_this_thread()?;
            listener.wake(&alarm.sleeper()?);
            return Ok(if listener.is_ready() {
                Step::Again
            } else {
                Step::Read(alarm.descriptor()?, left)
            });
        };
        if let Some(addresses) = stream.addresses().filter(|_| !peer.is_null()) {
            // SAFETY: `len` is null or writable, and `peer` has that many bytes.
            unsafe { tell_address(addresses.peer, peer, len) }?;
        }
        State::new(state.address, Stage::Stream(Arc::new(stream)), state.options.clone())
            .enter()
            .map(Step::Done)
    });
    accepted.unwrap_or(-1)
}

pub(crate) unsafe extern "C-unwind" fn rconnect(
    number: c_int,
    peer: *const sockaddr,
    len: socklen_t,
) -> c_int {
    let (subject, timer) = (&Subject::new(number), &Timer::default());
    let connected = wait::repeat(|| {
        let socket = subject.find()?;
        let mut state = socket.state();
        let patience = state.patience(Interest::Room, 0);
        let has_failed = |stream: Arc<Stream>| matches!(stream.connected(), Some(Err(_)));
        if state.has_told_error && state.stream().is_ok_and(has_failed) {
            state.start_over();
        }
        match state.stage {
            Stage::Stream(_) if state.is_connecting => {}
            Stage::Listening(_) | Stage::Stream(_) => return Err(Errno(libc::EISCONN)),
            Stage::Idle | Stage::Bound(_) => {
                // SAFETY: `peer` is null, or has `len` bytes.
                let peer = unsafe { address_like(state.address, peer, len) }?;
                state.connect(peer)?;
                if let Patience::None = patience {
                    return Err(Errno(libc::EINPROGRESS));
                }
            }
        }
        let stream = state.stream()?;
        match wait::attempt(&stream, Interest::Room, (timer, patience), || stream.connected()) {
            Err(AGAIN) if matches!(patience, Patience::None) => Err(Errno(libc::EALREADY)),
            Err(AGAIN) => Err(Errno(libc::EINPROGRESS)),
            step => step?.then(|outcome| {
                state.is_connecting = false;
                outcome
                    .inspect_err(|_| state.start_over())
                    .map(Step::Done)
                    .map_err(|end| errors::of_end(&end))
            }),
        }
    });
    connected.map_or(-1, |()| 0)
}

/// Waits until the transport has taken all, even if the rsocket does not block: the program may be
/// about to exit.
fn flush(number: c_int) -> Result<()> {
    let (subject, timer) = (&Subject::new(number), &Timer::default());
    wait::repeat(|| {
        let stream = subject.find()?.state().stream()?;
        wait::attempt(&stream, Interest::Sent, (timer, Patience::Endless), || {
            stream.flushed().map(drop)
        })
    })
}

pub(crate) extern "C-unwind" fn rshutdown(number: c_int, how: c_int) -> c_int {
    let is_ending = guard(|| {
        let how = match how {
            libc::SHUT_RD => Shutdown::Read,
            libc::SHUT_WR => Shutdown::Write,
            libc::SHUT_RDWR => Shutdown::Both,
            _ => return Err(INVALID),
        };
        let socket = Socket::find(number)?;
        let mut state = socket.state();
        match (&state.stage, how) {
            (Stage::Listening(_), Shutdown::Write) => {}
            // That is how programs stop a thread which waits to accept.
            (Stage::Listening(_), _) => state.stage = Stage::Idle,
            _ => return state.stream().map(|it| it.shut_down(how)).map(|()| how == Shutdown::Both),
        }
        Ok(false)
    });
    // Only the linger of a full shutdown bounds this wait.
    is_ending.and_then(|it| if it { flush(number) } else { Ok(()) }).map_or(-1, |()| 0)
}

pub(crate) extern "C-unwind" fn rclose(number: c_int) -> c_int {
    let is_interrupted =
        || std::io::Error::last_os_error().kind() == std::io::ErrorKind::Interrupted;
    while rshutdown(number, libc::SHUT_RDWR) < 0 && is_interrupted() {}
    minus_one(|| Socket::remove(number).map(|socket| socket.state().mappings.clear()))
}

pub(crate) unsafe extern "C" fn rgetsockname(
    number: c_int,
    to: *mut sockaddr,
    len: *mut socklen_t,
) -> c_int {
    minus_one(|| {
        let socket = Socket::find(number)?;
        let state = socket.state();
        let addresses = state.stream().ok().and_then(|stream| stream.addresses());
        // SAFETY: `len` is null or writable, and `to` is null or has that many bytes.
        unsafe { tell_address(addresses.map_or(state.address, |it| it.local), to, len) }
    })
}

pub(crate) unsafe extern "C" fn rgetpeername(
    number: c_int,
    to: *mut sockaddr,
    len: *mut socklen_t,
) -> c_int {
    minus_one(|| {
        let stream = Socket::find(number)?.state().stream()?;
        let addresses = stream.addresses().filter(|_| matches!(stream.connected(), Some(Ok(()))));
        // SAFETY: `len` is null or writable, and `to` is null or has that many bytes.
        unsafe { tell_address(addresses.ok_or(NOT_CONNECTED)?.peer, to, len) }
    })
}
