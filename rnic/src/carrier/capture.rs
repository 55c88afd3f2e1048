//! A wrapper that records what passes through a stream in a pcap file.
//!
//! It makes the same calls as the connection would without it, and copies their bytes afterwards.
//! With CRCs off, a payload may be registered memory: what the program changes at that moment can
//! then differ between the recording and the wire.

pub(crate) mod file;
mod packets;

use std::{io, net::SocketAddr};

use iwarp_cm::{Config, Role};
use iwarp_mpa::Splitter;

use crate::{
    carrier::{
        capture::{
            file::CaptureFile,
            packets::{Flags, Packets, Side},
        },
        stream::{Addresses, Path, Shutdown, Stream},
    },
    lock_order, log,
    os::vectored::{Sink, Source},
    sync::Mutex,
};

#[derive(Debug)]
pub(crate) struct Capture<S> {
    recording: Mutex<lock_order::Recording, Recording>,
    inner: S,
}

impl<S> Capture<S> {
    pub(super) fn new(inner: S, recording: Recording) -> Self {
        Self { recording: Mutex::new(recording), inner }
    }

    fn record(&self, event: impl FnOnce(&mut Recording)) {
        let mut recording = self.recording.lock();
        event(&mut recording);
        recording.save();
    }
}

impl<S: Stream> Stream for Capture<S> {
    #[inline(never)]
    fn send(&self, sources: &[Source<'_>]) -> io::Result<usize> {
        let sent = self.inner.send(sources);
        self.record(|it| match &sent {
            Ok(len) => it.data(it.own, &first_bytes(*len, sources.iter().copied())),
            Err(error) => it.failed(error),
        });
        sent
    }

    #[inline(never)]
    fn receive(&self, sinks: &mut [Sink<'_>]) -> io::Result<usize> {
        let received = self.inner.receive(sinks);
        self.record(|it| match &received {
            Ok(0) => it.end(it.own.other(), Flags::FIN),
            Ok(len) => {
                it.data(it.own.other(), &first_bytes(*len, sinks.iter().map(Sink::as_source)))
            }
            Err(error) => it.failed(error),
        });
        received
    }

    fn shut_down(&self, how: Shutdown) -> io::Result<()> {
        self.inner.shut_down(how)?;
        self.record(|it| {
            it.end(it.own, if how == Shutdown::Reset { Flags::RST } else { Flags::FIN })
        });
        Ok(())
    }

    fn path(&self) -> &dyn Path {
        self.inner.path()
    }
}

fn first_bytes<'a>(len: usize, ranges: impl Iterator<Item = Source<'a>>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len);
    for range in ranges {
        range.append_to(len - bytes.len(), &mut bytes);
    }
    bytes
}

/// One connection's part of a pcap file.
#[derive(Debug)]
pub(crate) struct Recording {
    /// Gone once a write has failed.
    file: Option<CaptureFile>,
    own: Side,
    /// Wireshark finds MPA frames best one to a packet.
    frames: Splitter,
    packets: Packets,
    ended: [bool; 2],
}

impl Recording {
    /// Starts one if `config` asks for it, unless the other end already records this connection in
    /// the same file.
    pub(crate) fn start(
        config: &Config,
        addresses: Addresses,
        role: Role,
    ) -> io::Result<Option<Self>> {
        let Some(path) = &config.pcap else { return Ok(None) };
        let [local, mut peer] = [addresses.local, addresses.peer]
            .map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()));
        // The kernel takes a wildcard to mean this host.
        if peer.ip().is_unspecified() {
            peer.set_ip(local.ip());
        }
        let (own, ends) = match role {
            Role::Initiator => (Side::Initiator, [local, peer]),
            Role::Responder => (Side::Responder, [peer, local]),
        };
        let file = CaptureFile::open(path)?;
        Ok(file.claim(ends)?.then(|| {
            let (frames, packets) = (Splitter::default(), Packets::new(ends));
            Self { file: Some(file), own, frames, packets, ended: [false; 2] }
        }))
    }

    fn data(&mut self, from: Side, bytes: &[u8]) {
        self.frames.split(from.direction(), bytes, |frame| self.packets.data(from, frame));
    }

    fn failed(&mut self, error: &io::Error) {
        if error.kind() == io::ErrorKind::ConnectionReset {
            self.end(self.own.other(), Flags::RST);
            self.ended = [true; 2];
        }
    }

    fn end(&mut self, from: Side, how: Flags) {
        self.packets.data(from, &self.frames.take_unfinished(from.direction()));
        if !std::mem::replace(&mut self.ended[from as usize], true) {
            self.packets.end(from, how);
        }
    }

    /// Nothing waits in memory for a later write, so a kill loses no whole frame.
    fn save(&mut self) {
        let records = self.packets.take();
        if let Some(file) = self.file.as_ref().filter(|_| !records.is_empty())
            && let Err(error) = file.append(&records)
        {
            log::warn(None, format_args!("{error}; the connection goes on unrecorded"));
            self.file = None;
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let peer = self.own.other();
        self.packets.data(peer, &self.frames.take_unfinished(peer.direction()));
        self.end(self.own, Flags::FIN);
        self.save();
    }
}
