//! Carriers: what moves a connection's bytes.
//!
//! Everything above sees a [`Carrier`] through the trait [`Stream`]. A new one implements that
//! trait in a file of this folder, and gets a variant here.

pub(crate) mod capture;
pub(crate) mod fault;
#[cfg(test)]
#[allow(dead_code, reason = "`tests/rig` uses it")]
pub(crate) mod memory;
pub(crate) mod ready;
pub(crate) mod shm;
pub(crate) mod stream;
pub(crate) mod tcp;
pub(crate) mod udp;

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use crate::{
    carrier::{
        capture::{Capture, Recording},
        fault::Faulty,
        ready::Ready,
        shm::{rings::Rings, stream::Shm},
        stream::{Path, Shutdown, Stream},
        tcp::stream::Tcp,
    },
    os::vectored::{Sink, Source},
};

/// An enum, so that sending and receiving cost no indirect call.
#[derive(Debug)]
pub(crate) enum Carrier {
    Tcp(Tcp),
    Shm(Box<Shm<Carrier>>),
    Capture(Box<Capture<Carrier>>),
    Fault(Box<Faulty<Carrier>>),
    #[cfg(test)]
    #[allow(dead_code, reason = "`tests/rig` uses it")]
    Memory(memory::Pipe),
}

macro_rules! dispatch {
    ($carrier:expr, $stream:ident => $call:expr) => {
        match $carrier {
            Carrier::Tcp($stream) => $call,
            Carrier::Shm($stream) => $call,
            Carrier::Capture($stream) => $call,
            Carrier::Fault($stream) => $call,
            #[cfg(test)]
            Carrier::Memory($stream) => $call,
        }
    };
}

impl Carrier {
    /// Wraps it in a recording, if there is one.
    pub(crate) fn recorded(self, recording: Option<Recording>) -> Self {
        match recording {
            Some(recording) => Self::Capture(Box::new(Capture::new(self, recording))),
            None => self,
        }
    }

    /// Its rings, once it has moved to shared memory. A wrapper hides them.
    #[inline]
    pub(crate) fn rings(&self) -> Option<&Rings<Carrier>> {
        if let Self::Shm(shm) = self { shm.rings() } else { None }
    }

    /// What to wait for on its descriptor, until it is ready as `wanted`. That has to be asked anew
    /// after any other call.
    #[inline]
    pub(crate) fn prepare_to_wait(&self, wanted: Ready) -> Ready {
        self.unimpaired().rings().map_or(wanted, |rings| rings.prepare_to_wait(wanted))
    }

    /// What it may be ready for, now that its descriptor is `ready`.
    pub(crate) fn woken(&self, ready: Ready) -> Ready {
        self.unimpaired().rings().map_or(ready, |rings| rings.woken(ready))
    }

    /// What a fault's wrapper holds, or else itself.
    #[inline]
    pub(crate) fn unimpaired(&self) -> &Self {
        if let Self::Fault(faulty) = self { &faulty.inner } else { self }
    }
}

impl Stream for Carrier {
    #[inline]
    fn send(&self, sources: &[Source<'_>]) -> io::Result<usize> {
        dispatch!(self, stream => stream.send(sources))
    }

    #[inline]
    fn receive(&self, sinks: &mut [Sink<'_>]) -> io::Result<usize> {
        dispatch!(self, stream => stream.receive(sinks))
    }

    fn shut_down(&self, how: Shutdown) -> io::Result<()> {
        dispatch!(self, stream => stream.shut_down(how))
    }

    fn path(&self) -> &dyn Path {
        dispatch!(self, stream => stream.path())
    }
}

impl AsFd for Carrier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.path().readiness()
    }
}
