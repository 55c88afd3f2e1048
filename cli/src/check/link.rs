//! One connection: segments out exactly as told, messages in strictly checked.

use std::{
    fmt,
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, TcpStream},
    thread,
    time::{Duration, Instant},
};

use iwarp_mpa::{Deframed, Deframer, Framer, Framing, Kind, Parsed, Startup};
use iwarp_rdmap::{
    Opcode, ReadRequest, Remote, Terminate,
    ddp::{Header, Msn, QueueNumber, Stag, Tagged, Untagged},
};

/// The longest message of an `rping`.
pub const MAX_MESSAGE: usize = 65535;
/// What an empty tagged message names. Some adapters refuse STag 0.
pub const NOWHERE: Remote = Remote { stag: Stag(1), offset: 0 };
/// An STag that the peer has not given out.
pub const UNGRANTED: Remote = Remote { stag: Stag(0x7EAD_BE00), offset: 0x1000 };
/// siw can overlook a quick first FPDU until more data arrives.
const NUDGE_AFTER: Duration = Duration::from_millis(300);
/// Long enough for the peer to read each piece of a trickle by itself.
const TRICKLE_PAUSE: Duration = Duration::from_millis(1);

/// Why the peer's next message did not come.
#[derive(Debug)]
pub enum Fault {
    Terminate(Terminate),
    Closed,
    Silent(Duration),
    Wrong(String),
}

impl Fault {
    pub fn wrong(what: impl fmt::Display) -> Self {
        Self::Wrong(what.to_string())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Terminate(it) => {
                let flaw = if it.misencoded { "mis-encoded " } else { "" };
                write!(f, "{flaw}Terminate: {it}")
            }
            Self::Closed => f.write_str("the peer closed the connection"),
            Self::Silent(time) => write!(f, "no answer in {time:?}"),
            Self::Wrong(what) => f.write_str(what),
        }
    }
}

/// A TCP connection, and what has arrived on it.
#[derive(Debug)]
pub struct Socket {
    stream: TcpStream,
    input: Vec<u8>,
    patience: Duration,
}

impl Socket {
    pub fn new(stream: TcpStream, patience: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(patience))?;
        Ok(Self { stream, input: Vec::new(), patience })
    }

    /// A failure shows at the next read, after any Terminate that explains it.
    pub fn write(&mut self, bytes: &[u8], trickle: Option<usize>) {
        for piece in bytes.chunks(trickle.unwrap_or(usize::MAX)) {
            if self.stream.write_all(piece).is_err() {
                let _ = self.stream.shutdown(Shutdown::Write);
                return;
            }
            if trickle.is_some() {
                thread::sleep(TRICKLE_PAUSE);
            }
        }
    }

    pub fn startup(&mut self, kind: Kind) -> Result<Startup, Fault> {
        let deadline = Instant::now() + self.patience;
        loop {
            if let Parsed::Frame { frame, len } =
                Startup::parse(kind, &self.input).map_err(Fault::wrong)?
            {
                self.input.drain(..len);
                return Ok(frame);
            }
            self.fill(deadline)?;
        }
    }

    /// Waits for more input.
    fn fill(&mut self, deadline: Instant) -> Result<(), Fault> {
        let mut chunk = [0; 4096];
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(Fault::Silent(self.patience));
            }
            self.stream.set_read_timeout(Some(left)).map_err(Fault::wrong)?;
            match self.stream.read(&mut chunk) {
                Ok(len @ 1..) => {
                    self.input.extend(&chunk[..len]);
                    return Ok(());
                }
                Err(it) if matches!(it.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                _ => return Err(Fault::Closed),
            }
        }
    }
}

impl Drop for Socket {
    /// Closing with unread input sends a reset, which can cost siw its listener.
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Write);
        let deadline = Instant::now() + self.patience;
        while self.fill(deadline).is_ok() {
            self.input.clear();
        }
    }
}

/// The legal liberties that a link takes with what it sends.
#[derive(Debug, Clone, Copy)]
pub struct Style {
    /// The most payload in a segment of a Send, Write or Read Response.
    pub segment: usize,
    /// Whether each such message ends with a segment that has no payload.
    pub empty_last: bool,
    /// The bytes in each TCP segment. Otherwise each FPDU is written by itself, unless `packed`.
    pub trickle: Option<usize>,
    /// Whether FPDUs wait, to go in one write, until an answer is needed.
    pub packed: bool,
    /// Whether the reserved bits of both control bytes are set.
    pub reserved_bits: bool,
    pub send: Opcode,
}

impl Style {
    pub const PLAIN: Self = Self {
        segment: 1024,
        empty_last: false,
        trickle: None,
        packed: false,
        reserved_bits: false,
        send: Opcode::Send,
    };
}

/// A whole message from the peer.
#[derive(Debug)]
pub struct Message {
    pub opcode: Opcode,
    /// Where a tagged message begins.
    pub target: Option<Remote>,
    pub payload: Vec<u8>,
}

impl Message {
    pub fn read_request(&self) -> Option<ReadRequest> {
        ReadRequest::parse(&self.payload).filter(|_| self.opcode == Opcode::ReadRequest)
    }
}

/// A connection after its startup frames.
#[derive(Debug)]
pub struct Link {
    pub style: Style,
    socket: Socket,
    framer: Framer,
    deframer: Deframer,
    output: Vec<u8>,
    next_sent: [Msn; 4],
    next_received: [Msn; 4],
    may_nudge: bool,
}

impl Link {
    pub fn new(socket: Socket, ours: &Startup, theirs: &Startup, initiator: bool) -> Self {
        let crc = ours.crc || theirs.crc;
        Self {
            style: Style::PLAIN,
            socket,
            framer: Framer::initiator(Framing { crc, markers: theirs.markers }),
            deframer: Deframer::new(Framing { crc, markers: ours.markers }),
            output: Vec::new(),
            next_sent: [Msn::FIRST; 4],
            next_received: [Msn::FIRST; 4],
            may_nudge: initiator,
        }
    }

    /// The header of the next message of an untagged kind.
    pub fn untagged(&mut self, opcode: Opcode) -> Untagged {
        let queue = opcode.queue().unwrap_or(QueueNumber(0));
        let next = &mut self.next_sent[queue.0 as usize];
        let msn = std::mem::replace(next, next.next());
        Untagged { last: true, ulp_control: opcode.control(), ulp_data: 0, queue, msn, offset: 0 }
    }

    pub fn send(&mut self, payload: &[u8]) {
        let header = self.untagged(self.style.send);
        self.message(payload, |done, last| {
            Header::Untagged(Untagged { last, offset: done as u32, ..header })
        });
    }

    /// Sends a Write or a Read Response.
    pub fn place(&mut self, opcode: Opcode, at: Remote, payload: &[u8]) {
        self.message(payload, |done, last| {
            let offset = at.offset.wrapping_add(done as u64);
            Header::Tagged(Tagged { last, offset, ..tagged(opcode, at) })
        });
    }

    pub fn request_read(&mut self, request: ReadRequest) {
        let header = Header::Untagged(self.untagged(Opcode::ReadRequest));
        self.segment(header, &request.encode());
    }

    /// Reads the peer's memory.
    pub fn read(&mut self, source: Remote, len: u32) -> Result<Vec<u8>, Fault> {
        let sink = Remote { stag: Stag(0x5100), offset: 0x5000 };
        self.request_read(ReadRequest { sink, len, source });
        let response = self.expect(Opcode::ReadResponse)?;
        // RFC 5041 §5.2: an empty message's STag and offset are not checked.
        if response.payload.len() != len as usize || (len > 0 && response.target != Some(sink)) {
            return Err(Fault::wrong("a Read Response that does not match its Request"));
        }
        Ok(response.payload)
    }

    fn message(&mut self, payload: &[u8], header: impl Fn(usize, bool) -> Header) {
        let empty_last = self.style.empty_last || payload.is_empty();
        let mut done = 0;
        for piece in payload.chunks(self.style.segment) {
            self.segment(header(done, !empty_last && done + piece.len() == payload.len()), piece);
            done += piece.len();
        }
        if empty_last {
            self.segment(header(done, true), &[]);
        }
    }

    pub fn segment(&mut self, header: Header, payload: &[u8]) {
        let mut ulpdu = [&header.encode()[..], payload].concat();
        if self.style.reserved_bits {
            ulpdu[0] |= 0x3C;
            ulpdu[1] |= 0x30;
        }
        self.frame(&ulpdu);
        if !self.style.packed {
            self.flush();
        }
    }

    /// Queues any record, and returns the output, which ends with its FPDU.
    pub fn frame(&mut self, ulpdu: &[u8]) -> &mut [u8] {
        self.framer.frame(ulpdu, &mut self.output);
        &mut self.output
    }

    fn flush(&mut self) {
        self.socket.write(&std::mem::take(&mut self.output), self.style.trickle);
    }

    /// Whether the peer sends anything within `time`.
    pub fn speaks_within(&mut self, time: Duration) -> Result<bool, Fault> {
        if !self.socket.input.is_empty() {
            return Ok(true);
        }
        match self.socket.fill(Instant::now() + time) {
            Err(Fault::Silent(_)) => Ok(false),
            filled => filled.map(|()| true),
        }
    }

    /// The next message, which must be of this kind. Empty Writes and Reads may come first.
    pub fn expect(&mut self, opcode: Opcode) -> Result<Message, Fault> {
        let deadline = Instant::now() + self.socket.patience;
        loop {
            let message = self.receive_by(deadline)?;
            if self.absorb(&message) {
                continue;
            }
            if message.opcode != opcode {
                return Err(Fault::Wrong(format!("an unexpected {:?}", message.opcode)));
            }
            return Ok(message);
        }
    }

    /// Deals with an empty Write or Read, and says whether `message` was one.
    pub fn absorb(&mut self, message: &Message) -> bool {
        if let Some(ReadRequest { sink, len: 0, .. }) = message.read_request() {
            self.place(Opcode::ReadResponse, sink, &[]);
            return true;
        }
        message.opcode == Opcode::Write && message.payload.is_empty()
    }

    /// The next message, whatever it is.
    pub fn receive(&mut self) -> Result<Message, Fault> {
        self.receive_by(Instant::now() + self.socket.patience)
    }

    fn receive_by(&mut self, deadline: Instant) -> Result<Message, Fault> {
        self.flush();
        if std::mem::take(&mut self.may_nudge) && !self.speaks_within(NUDGE_AFTER)? {
            self.place(Opcode::Write, NOWHERE, &[]);
            self.flush();
        }
        let mut partial = None;
        loop {
            let ulpdu = self.next_ulpdu(deadline)?;
            let header = Header::parse(&ulpdu).map_err(Fault::wrong)?;
            let mut message = self.continued(partial, header)?;
            message.payload.extend(&ulpdu[header.wire_len()..]);
            if message.payload.len() > MAX_MESSAGE {
                return Err(Fault::wrong("a message longer than any that was asked for"));
            }
            match (header.is_last(), message.opcode) {
                (false, _) => partial = Some(message),
                (true, Opcode::Terminate) => {
                    let terminate = Terminate::parse(&message.payload).map(Fault::Terminate);
                    return Err(terminate.unwrap_or(Fault::wrong("a truncated Terminate")));
                }
                (true, _) => return Ok(message),
            }
        }
    }

    /// The message that a segment begins or continues, if its header is right for that.
    fn continued(&mut self, partial: Option<Message>, header: Header) -> Result<Message, Fault> {
        let opcode = Opcode::parse(header.ulp_control()).map_err(Fault::wrong)?;
        let target = match header {
            Header::Tagged(it) => Some(Remote { stag: it.stag, offset: it.offset }),
            Header::Untagged(_) => None,
        };
        // A Terminate may cut a message short.
        let partial = partial.filter(|it| it.opcode == opcode || opcode != Opcode::Terminate);
        let message = partial.unwrap_or(Message { opcode, target, payload: Vec::new() });
        let done = message.payload.len() as u64;
        let fits = match (header, opcode.queue()) {
            (Header::Tagged(_), None) => {
                let next = |at: Remote| Remote { offset: at.offset.wrapping_add(done), ..at };
                target == message.target.map(next)
            }
            (Header::Untagged(it), Some(queue)) => {
                let next = &mut self.next_received[queue.0 as usize];
                let fits = (it.queue, it.msn, u64::from(it.offset)) == (queue, *next, done);
                *next = if it.last { next.next() } else { *next };
                fits
            }
            _ => false,
        };
        if !fits || message.opcode != opcode {
            let segment = header.encode();
            let segment = iwarp_rdmap::describe(&segment, 0);
            return Err(Fault::Wrong(format!("a header out of sequence ({segment})")));
        }
        Ok(message)
    }

    fn next_ulpdu(&mut self, deadline: Instant) -> Result<Vec<u8>, Fault> {
        loop {
            let input = &mut self.socket.input;
            if let Deframed::Fpdu(fpdu) = self.deframer.next(input).map_err(Fault::wrong)? {
                let (ulpdu, len) = (fpdu.ulpdu().to_vec(), fpdu.wire_len());
                input.drain(..len);
                return Ok(ulpdu);
            }
            self.socket.fill(deadline)?;
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.flush();
    }
}

/// The header of a tagged message of one segment.
pub fn tagged(opcode: Opcode, at: Remote) -> Tagged {
    Tagged { last: true, ulp_control: opcode.control(), stag: at.stag, offset: at.offset }
}
