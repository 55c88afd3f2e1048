//! Recording connections in a pcap file, from the bytes that pass through their sockets.

mod file;
mod packets;

use std::{
    io,
    net::{Shutdown, SocketAddr},
    sync::Arc,
    time::Duration,
};

pub(crate) use file::CaptureFile;
use iwarp_mpa::{Kind, Splitter};
use packets::{Flags, Packets};

use crate::{
    Addresses, Config, Role,
    socket::{self, Socket},
    sync::Mutex,
};

/// The way to a connection's socket, which records what passes if that was asked for.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tap(Option<Arc<Mutex<Recording>>>);

impl Tap {
    /// It stays off if the other end already records this connection in the same file.
    pub(crate) fn new(config: &Config, addresses: Addresses, role: Role) -> io::Result<Self> {
        let Some(path) = &config.pcap else { return Ok(Self(None)) };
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
        if !file.claim(ends)? {
            return Ok(Self(None));
        }
        let (frames, packets) = (Splitter::default(), Packets::new(ends));
        let recording = Recording { file: Some(file), own, frames, packets, ended: [false; 2] };
        Ok(Self(Some(Arc::new(Mutex::new(recording)))))
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn send(&self, socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
        let sent = socket::send(socket, bytes);
        self.record(|it| match &sent {
            Ok(len) => it.data(it.own, &bytes[..*len]),
            Err(error) => it.failed(error),
        });
        sent
    }

    pub(crate) fn receive(&self, socket: &Socket, buffer: &mut [u8]) -> io::Result<usize> {
        let received = socket::receive(socket, buffer);
        self.record(|it| match &received {
            Ok(0) => it.end(it.own.other(), Flags::FIN),
            Ok(len) => it.data(it.own.other(), &buffer[..*len]),
            Err(error) => it.failed(error),
        });
        received
    }

    pub(crate) fn half_close(&self, socket: &Socket) -> io::Result<()> {
        socket.shutdown(Shutdown::Write)?;
        self.record(|it| it.end(it.own, Flags::FIN));
        Ok(())
    }

    pub(crate) fn reset_on_close(&self, socket: &Socket) -> io::Result<()> {
        socket.set_linger(Some(Duration::ZERO))?;
        self.record(|it| it.end(it.own, Flags::RST));
        Ok(())
    }

    fn record(&self, event: impl FnOnce(&mut Recording)) {
        if let Some(recording) = &self.0 {
            let mut recording = recording.lock();
            event(&mut recording);
            recording.save();
        }
    }
}

/// Who sent something. It indexes what is kept for each direction.
#[derive(Debug, Clone, Copy)]
enum Side {
    Initiator,
    Responder,
}

impl Side {
    fn direction(self) -> Kind {
        match self {
            Self::Initiator => Kind::Request,
            Self::Responder => Kind::Reply,
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Initiator => Self::Responder,
            Self::Responder => Self::Initiator,
        }
    }
}

#[derive(Debug)]
struct Recording {
    /// Gone once a write has failed.
    file: Option<CaptureFile>,
    own: Side,
    /// Wireshark finds MPA frames best one to a packet.
    frames: Splitter,
    packets: Packets,
    ended: [bool; 2],
}

impl Recording {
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
            crate::log::warn(None, format_args!("{error}; the connection goes on unrecorded"));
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
