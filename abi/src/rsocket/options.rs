//! `rsetsockopt`, `rgetsockopt` and `rfcntl`.

use std::{
    collections::BTreeMap,
    ffi::{c_int, c_long, c_void},
    mem,
    ops::RangeInclusive,
    time::Duration,
};

use iwarp::c_library::{MAX_MAP_SLOTS, Sizes};
use iwarp_rnic::PortOptions;
use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET, linger, socklen_t, timeval};

use super::{
    errors,
    socket::{Socket, Stage, State},
};
use crate::call::{Errno, INVALID, Result, guard, in_out, invalid, minus_one};

const SOL_RDMA: c_int = 0x10000;
const RDMA_SQSIZE: c_int = 0;
const RDMA_RQSIZE: c_int = 1;
const RDMA_INLINE: c_int = 2;
const RDMA_IOMAPSIZE: c_int = 3;

/// Options that are only remembered, with their defaults. Writes always leave at once, a port can
/// always be bound again, and the dead-peer timeout stands in for keepalives.
const REMEMBERED: [((c_int, c_int), c_int); 9] = [
    ((SOL_SOCKET, libc::SO_REUSEADDR), 0),
    ((SOL_SOCKET, libc::SO_KEEPALIVE), 0),
    ((SOL_SOCKET, libc::SO_OOBINLINE), 0),
    ((IPPROTO_TCP, libc::TCP_NODELAY), 0),
    ((IPPROTO_TCP, libc::TCP_KEEPIDLE), 7200),
    ((IPPROTO_TCP, libc::TCP_KEEPINTVL), 75),
    ((IPPROTO_TCP, libc::TCP_KEEPCNT), 9),
    ((IPPROTO_TCP, libc::TCP_MAXSEG), 2048),
    ((SOL_RDMA, RDMA_INLINE), 64),
];

#[derive(Clone, Default)]
pub(super) struct Options {
    pub(super) sizes: Sizes,
    pub(super) port: PortOptions,
    /// Zero means none.
    pub(super) receive_timeout: Duration,
    pub(super) send_timeout: Duration,
    remembered: BTreeMap<(c_int, c_int), c_int>,
    /// `SO_LINGER`, likewise.
    linger: (c_int, c_int),
}

pub(super) fn duration(time: &timeval) -> Result<Duration> {
    match (time.tv_sec.try_into(), time.tv_usec.try_into()) {
        (Ok(seconds), Ok(micros)) => {
            Ok(Duration::from_secs(seconds).saturating_add(Duration::from_micros(micros)))
        }
        _ => Err(INVALID),
    }
}

pub(super) fn timeval_of(time: Duration) -> timeval {
    timeval { tv_sec: time.as_secs() as _, tv_usec: time.subsec_micros().into() }
}

/// Not logged as a warning, since programs try options that they can do without.
fn unknown((level, name): (c_int, c_int)) -> Errno {
    tracing::info!("rsockets have no option {name} at level {level}");
    Errno(libc::EOPNOTSUPP)
}

fn clamp<T: Ord + Copy + TryFrom<i64>>(value: i64, range: RangeInclusive<T>) -> T {
    let (least, most) = range.into_inner();
    T::try_from(value).map_or(if value < 0 { least } else { most }, |it| it.clamp(least, most))
}

impl State {
    fn set_number(&mut self, option: (c_int, c_int), value: c_int) -> Result<()> {
        let (Options { sizes, port, remembered, .. }, wide) = (&mut self.options, i64::from(value));
        let has_stream = matches!(self.stage, Stage::Stream(_));
        match option {
            _ if REMEMBERED.iter().any(|(known, _)| *known == option) => {
                _ = remembered.insert(option, value)
            }
            (SOL_RDMA, _) if has_stream => {
                return Err(invalid("that option has to be set before connecting"));
            }
            (SOL_SOCKET, libc::SO_RCVBUF | libc::SO_SNDBUF) if has_stream => {}
            // Linux doubles these two.
            (SOL_SOCKET, libc::SO_RCVBUF) => sizes.receive_buffer = clamp(2 * wide, Sizes::BUFFERS),
            (SOL_SOCKET, libc::SO_SNDBUF) => sizes.send_buffer = clamp(2 * wide, Sizes::BUFFERS),
            (SOL_RDMA, RDMA_SQSIZE) => sizes.sends = clamp(wide, Sizes::DEPTHS),
            (SOL_RDMA, RDMA_RQSIZE) => sizes.receives = clamp(wide, Sizes::DEPTHS),
            (SOL_RDMA, RDMA_IOMAPSIZE) => sizes.map_slots = clamp(wide, 0..=MAX_MAP_SLOTS),
            (IPPROTO_IPV6, libc::IPV6_V6ONLY) => port.only_v6 = Some(value != 0),
            (IPPROTO_IP, libc::IP_TOS) => {
                port.type_of_service = Some(value as u8);
                if let Stage::Bound(port) = &mut self.stage {
                    port.set_type_of_service(value as u8)?;
                }
            }
            _ => return Err(unknown(option)),
        }
        if let Stage::Listening(listener) = &self.stage {
            listener.set_sizes(*sizes);
        }
        Ok(())
    }

    fn number(&mut self, option: (c_int, c_int)) -> Result<c_int> {
        let Options { sizes, port, remembered, .. } = &self.options;
        if let Some((_, default)) = REMEMBERED.iter().find(|(known, _)| *known == option) {
            return Ok(*remembered.get(&option).unwrap_or(default));
        }
        Ok(match option {
            (SOL_SOCKET, libc::SO_ERROR) => {
                let end = self.stream().ok().and_then(|stream| stream.error());
                end.filter(|_| !mem::replace(&mut self.has_told_error, true))
                    .map_or(0, |end| errors::of_end(&end).0)
            }
            (SOL_SOCKET, libc::SO_TYPE) => libc::SOCK_STREAM,
            (SOL_SOCKET, libc::SO_PROTOCOL) => IPPROTO_TCP,
            (SOL_SOCKET, libc::SO_DOMAIN) if self.address.is_ipv4() => libc::AF_INET,
            (SOL_SOCKET, libc::SO_DOMAIN) => libc::AF_INET6,
            (SOL_SOCKET, libc::SO_ACCEPTCONN) => matches!(self.stage, Stage::Listening(_)).into(),
            (SOL_SOCKET, libc::SO_RCVBUF) => sizes.receive_buffer as c_int,
            (SOL_SOCKET, libc::SO_SNDBUF) => sizes.send_buffer as c_int,
            (SOL_RDMA, RDMA_SQSIZE) => sizes.sends.into(),
            (SOL_RDMA, RDMA_RQSIZE) => sizes.receives.into(),
            (SOL_RDMA, RDMA_IOMAPSIZE) => sizes.map_slots.into(),
            (IPPROTO_IPV6, libc::IPV6_V6ONLY) => port.only_v6.unwrap_or(false).into(),
            (IPPROTO_IP, libc::IP_TOS) => port.type_of_service.unwrap_or(0).into(),
            _ => return Err(unknown(option)),
        })
    }
}

/// # Safety
/// `value` is null, or has `len` bytes. Any bytes are a `T`.
unsafe fn take<T>(value: *const c_void, len: socklen_t) -> Result<T> {
    let fits = !value.is_null() && len as usize >= size_of::<T>();
    // SAFETY: it has that many bytes.
    fits.then(|| unsafe { value.cast::<T>().read_unaligned() }).ok_or(INVALID)
}

/// # Safety
/// `to` is null, or has `len` writable bytes.
unsafe fn give<T>(value: T, to: *mut c_void, len: &mut socklen_t) -> Result<()> {
    if to.is_null() {
        return Err(Errno(libc::EFAULT));
    }
    *len = (*len).min(size_of::<T>() as socklen_t);
    // SAFETY: neither has fewer bytes than are copied.
    unsafe { (&raw const value).cast::<u8>().copy_to(to.cast(), *len as usize) };
    Ok(())
}

pub(crate) unsafe extern "C" fn rsetsockopt(
    number: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: socklen_t,
) -> c_int {
    minus_one(|| {
        let socket = Socket::find(number)?;
        let mut state = socket.state();
        // SAFETY: `value` is null or has `len` bytes, and each of these types is made of integers.
        unsafe {
            match (level, name) {
                (SOL_SOCKET, libc::SO_RCVTIMEO) => {
                    state.options.receive_timeout = duration(&take(value, len)?)?
                }
                (SOL_SOCKET, libc::SO_SNDTIMEO) => {
                    state.options.send_timeout = duration(&take(value, len)?)?
                }
                (SOL_SOCKET, libc::SO_LINGER) => {
                    let linger { l_onoff, l_linger } = take(value, len)?;
                    state.options.linger = (l_onoff, l_linger);
                }
                option => state.set_number(option, take(value, len)?)?,
            }
        }
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn rgetsockopt(
    number: c_int,
    level: c_int,
    name: c_int,
    to: *mut c_void,
    len: *mut socklen_t,
) -> c_int {
    minus_one(|| {
        let socket = Socket::find(number)?;
        let mut state = socket.state();
        let Options { receive_timeout, send_timeout, linger: (l_onoff, l_linger), .. } =
            state.options;
        // SAFETY: `len` is null or writable, and `to` is null or has that many bytes.
        unsafe {
            let len = in_out(len)?;
            match (level, name) {
                (SOL_SOCKET, libc::SO_RCVTIMEO) => give(timeval_of(receive_timeout), to, len),
                (SOL_SOCKET, libc::SO_SNDTIMEO) => give(timeval_of(send_timeout), to, len),
                (SOL_SOCKET, libc::SO_LINGER) => give(linger { l_onoff, l_linger }, to, len),
                option => give(state.number(option)?, to, len),
            }
        }
    })
}

/// It is variadic in C. On both our targets a third integer is passed as a named one would be.
pub(crate) extern "C" fn rfcntl(number: c_int, command: c_int, argument: c_long) -> c_int {
    let control = || {
        let socket = Socket::find(number)?;
        let mut state = socket.state();
        match command {
            libc::F_GETFL => return Ok(state.status_flags),
            libc::F_GETFD => return Ok(state.descriptor_flags),
            libc::F_SETFL => {
                state.status_flags = libc::O_RDWR | argument as c_int & libc::O_NONBLOCK
            }
            libc::F_SETFD => state.descriptor_flags = argument as c_int & libc::FD_CLOEXEC,
            _ => return Err(Errno(libc::EOPNOTSUPP)),
        }
        Ok(0)
    };
    guard(control).unwrap_or(-1)
}
