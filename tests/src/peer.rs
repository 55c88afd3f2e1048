//! A scripted peer on a blocking TCP socket.
//!
//! It shares no wire code with the product, sends whatever it is told, and panics when what it
//! reads is malformed or late. It knows nothing of markers.

mod segment;
mod startup;

use std::{
    io::{ErrorKind, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    time::Duration,
};

use iwarp::{Config, Event, Rtr};
pub use segment::{Place, Segment};
use socket2::{Domain, SockRef, Socket, Type};
pub use startup::Startup;

use crate::{Endpoint, PATIENCE, any_port};

/// The other end of one connection.
#[derive(Debug)]
pub struct Peer {
    stream: TcpStream,
    /// Whether a startup frame in either direction has asked for CRCs.
    crc: bool,
}

impl Peer {
    fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { stream, crc: false }
    }

    /// Opens a TCP connection, and sends nothing.
    pub fn dial(address: SocketAddr) -> Self {
        Self::new(TcpStream::connect(address).unwrap())
    }

    /// The same, announcing `mss` as its maximum segment size.
    pub fn dial_with_mss(address: SocketAddr, mss: u32) -> Self {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
        socket.set_tcp_mss(mss).unwrap();
        socket.connect(&address.into()).unwrap();
        Self::new(socket.into())
    }

    /// The same, with a window so small that little is in flight when it stops reading.
    pub fn dial_with_small_window(address: SocketAddr) -> Self {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
        socket.set_tcp_mss(1460).and_then(|()| socket.set_recv_buffer_size(2048)).unwrap();
        socket.connect(&address.into()).unwrap();
        Self::new(socket.into())
    }

    /// A listener whose connections announce `mss` as their maximum segment size.
    pub fn listener_with_mss(mss: u32) -> TcpListener {
        let listener = TcpListener::bind(any_port()).unwrap();
        SockRef::from(&listener).set_tcp_mss(mss).unwrap();
        listener
    }

    /// Takes the next TCP connection, and reads nothing.
    pub fn accept(listener: &TcpListener) -> Self {
        SockRef::from(listener).set_read_timeout(Some(PATIENCE)).unwrap();
        Self::new(listener.accept().expect("nobody has connected").0)
    }

    /// Has `server` accept `request`, and reads the Reply. The first FPDU is left to the caller.
    #[track_caller]
    pub fn requesting(server: &Endpoint, config: &Config, request: &Startup) -> (Self, Startup) {
        let listener = server.domain.device().listen(any_port(), config).unwrap();
        let mut peer = Self::dial(listener.address());
        peer.send_startup(request);
        let mut request = listener.requests().next_timeout(PATIENCE).expect("no request has come");
        server.pair.accept(&mut request, &[]).unwrap();
        let reply = peer.startup();
        (peer, reply)
    }

    /// Connects to `server`, with CRCs if `config` asks, and takes its [`Event::Established`].
    #[track_caller]
    pub fn connected_to(server: &Endpoint, config: &Config) -> Self {
        let request = Startup::enhanced(Some(Rtr::Write)).without_crc();
        let (mut peer, _) = Self::requesting(server, config, &request);
        peer.send(&Segment::rtr(Rtr::Write));
        let event = server.event();
        assert!(matches!(event, Event::Established(_)), "{event:?}");
        peer
    }

    /// Sends bytes as they are.
    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    /// The same, and returns whether the connection was still open.
    pub fn try_send_bytes(&mut self, bytes: &[u8]) -> bool {
        self.stream.write_all(bytes).is_ok()
    }

    /// Sends a Request or Reply.
    #[track_caller]
    pub fn send_startup(&mut self, frame: &Startup) {
        self.crc |= frame.flags & Startup::CRC != 0;
        self.send_bytes(&frame.encode());
    }

    /// Sends a segment in an FPDU.
    #[track_caller]
    pub fn send(&mut self, segment: &Segment) {
        self.send_bytes(&fpdu(&segment.encode()));
    }

    /// Sends segments until TCP pushes back, and returns how many went whole. The next may have
    /// gone in part.
    #[track_caller]
    pub fn send_until_blocked(&mut self, segments: impl IntoIterator<Item = Segment>) -> usize {
        self.stream.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
        let mut results = segments.into_iter().map(|it| self.stream.write_all(&fpdu(&it.encode())));
        let sent = results.position(|result| {
            result.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::WouldBlock)).is_err()
        });
        self.stream.set_write_timeout(Some(PATIENCE)).unwrap();
        sent.expect("TCP never pushed back")
    }

    /// Its socket.
    pub fn stream(&self) -> &TcpStream {
        &self.stream
    }

    /// Sends a FIN.
    pub fn half_close(&self) {
        self.stream.shutdown(Shutdown::Write).unwrap();
    }

    /// Sends a reset.
    pub fn reset(self) {
        SockRef::from(&self.stream).set_linger(Some(Duration::ZERO)).unwrap();
    }

    #[track_caller]
    fn read(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.stream.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Reads a Request or Reply.
    #[track_caller]
    pub fn startup(&mut self) -> Startup {
        let header = self.read(20);
        let (key, flags, revision) = (header[..16].try_into().unwrap(), header[16], header[17]);
        self.crc |= flags & Startup::CRC != 0;
        let private_data = self.read(u16::from_be_bytes([header[18], header[19]]).into());
        Startup { key, flags, revision, private_data }
    }

    /// Reads a Request or Reply that has to arrive all at once, and alone.
    #[track_caller]
    pub fn lone_startup(&mut self) -> Startup {
        let arrived = self.stream.peek(&mut [0; 1024]).unwrap();
        let frame = self.startup();
        assert_eq!(arrived, frame.encode().len(), "the frame came in parts, or with more");
        frame
    }

    /// Reads an FPDU, and checks its pad and CRC.
    #[track_caller]
    pub fn segment(&mut self) -> Segment {
        let mut frame = self.read(2);
        let end = 2 + usize::from(u16::from_be_bytes([frame[0], frame[1]]));
        frame.extend(self.read(end.next_multiple_of(4) + 2));
        assert!(!self.crc || frame == fpdu(&frame[2..end]), "wrong pad or CRC");
        Segment::parse(&frame[2..end])
    }

    /// Reads a message and joins its segments, skipping empty Writes and Read Responses.
    #[track_caller]
    pub fn message(&mut self) -> Segment {
        let mut message = self.segment();
        while message.is_empty_and_tagged() {
            message = self.segment();
        }
        while !message.last {
            let next = self.segment();
            assert_eq!(next.opcode, message.opcode);
            message.payload.extend(next.payload);
            message.last = next.last;
        }
        message
    }

    /// Reads up to a FIN.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.stream.read_to_end(&mut bytes).unwrap();
        bytes
    }

    /// Waits for input, and returns whether it is a FIN or a reset.
    pub fn is_closed(&self) -> bool {
        let peeked = self.stream.peek(&mut [0]);
        peeked.map_or_else(|error| error.kind() == ErrorKind::ConnectionReset, |len| len == 0)
    }

    /// Waits for input, and returns whether it is a reset.
    pub fn is_reset(&self) -> bool {
        self.stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::ConnectionReset)
    }

    /// Whether there is nothing to read at this moment, not even a FIN.
    pub fn hears_nothing(&self) -> bool {
        self.stream.set_nonblocking(true).unwrap();
        let peeked = self.stream.peek(&mut [0]);
        self.stream.set_nonblocking(false).unwrap();
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

/// Frames any bytes with length, pad and CRC (RFC 5044 §4.1).
pub fn fpdu(ulpdu: &[u8]) -> Vec<u8> {
    let mut frame = [&u16::try_from(ulpdu.len()).unwrap().to_be_bytes(), ulpdu].concat();
    frame.resize(frame.len().next_multiple_of(4), 0);
    frame.extend(crc32c::crc32c(&frame).to_le_bytes());
    frame
}
