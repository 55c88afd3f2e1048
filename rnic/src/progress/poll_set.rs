//! Waiting for any of many descriptors, by epoll.
//!
//! It is level-triggered, so that a turn may stop at its budget, and a connection may pass between
//! the worker and a poller, without anybody remembering its readiness.

use std::{
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use arrayvec::ArrayVec;
use rustix::{
    event::{
        PollFd, PollFlags, Timespec,
        epoll::{self, EventData, EventFlags},
    },
    io::Errno,
};

pub(crate) use crate::carrier::ready::Ready;
use crate::os::descriptor::Private;

/// Names an entry of a [`PollSet`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Token(pub(crate) u64);

/// Whether [`PollSet::wait`] sleeps until something is ready.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Sleep {
    Yes,
    No,
}

#[derive(Debug)]
pub(crate) struct PollSet(Private<OwnedFd>);

impl PollSet {
    pub(crate) fn new() -> io::Result<Self> {
        Private::open(|| Ok(epoll::create(epoll::CreateFlags::CLOEXEC)?)).map(Self)
    }

    /// Changes what `source` is waited on for. With no interest it leaves the set altogether, or
    /// its errors would still be reported.
    pub(crate) fn update(
        &self,
        source: impl AsFd,
        token: Token,
        old: Ready,
        new: Ready,
    ) -> io::Result<()> {
        let (data, flags) = (EventData::new_u64(token.0), EventFlags::from_bits_retain(new.bits()));
        Ok(match (old.is_empty(), new.is_empty()) {
            _ if old == new => Ok(()),
            (true, _) => epoll::add(&self.0, source, data, flags),
            (_, true) => epoll::delete(&self.0, source),
            _ => epoll::modify(&self.0, source, data, flags),
        }?)
    }

    /// Up to `N` of the entries that are ready. A signal may end the sleep with none.
    #[inline]
    pub(crate) fn wait<const N: usize>(
        &self,
        sleep: Sleep,
    ) -> io::Result<ArrayVec<(Token, Ready), N>> {
        let mut events = [MaybeUninit::uninit(); N];
        let timeout = matches!(sleep, Sleep::No).then(Timespec::default);
        let events = match epoll::wait(&self.0, &mut events, timeout.as_ref()) {
            Err(Errno::INTR) => return Ok(ArrayVec::new()),
            waited => waited?.0,
        };
        Ok(events.iter().map(|it| (Token(it.data.u64()), Ready::from_epoll(it.flags))).collect())
    }
}

/// Sleeps until one descriptor has input, a signal comes, or the time is over.
pub(crate) fn wait_for_input(source: impl AsFd, timeout: Duration) -> io::Result<()> {
    let timeout = timeout.try_into().ok();
    match rustix::event::poll(&mut [PollFd::new(&source, PollFlags::IN)], timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
