//! What a process's software device holds, and what it waits for. No payload or key is among it.
//!
//! Words, such as a connection's state, are strings, and later versions may add to them.

use std::{net::SocketAddr, time::Duration};

use serde::{Deserialize, Serialize};

/// Missing fields get their defaults, because the process that answers may be of another version.
macro_rules! figures {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        $item
    )*};
}

figures! {
    /// The device of one process. Its objects are in the order of their creation.
    pub struct Stats {
        /// Every RC QP, connected or not.
        pub connections: Vec<Connection>,
        /// Every UD QP. Only C programs have them.
        pub datagram_qps: Vec<DatagramQp>,
        /// Every listening port.
        pub listeners: Vec<Listener>,
        /// Every CQ.
        pub completion_queues: Vec<CompletionQueue>,
        /// Every SRQ.
        pub shared_receive_queues: Vec<SharedReceiveQueue>,
        /// Registered memory, by its access rights.
        pub regions: Vec<Regions>,
        /// How many memory windows there are.
        pub windows: u64,
        /// The last 16 failures and warnings, the oldest first.
        pub failures: Vec<Failure>,
        /// The faults that have been ordered.
        pub faults: Vec<Fault>,
    }

    /// A fault that has been ordered.
    pub struct Fault {
        /// What it is, as `--fault` takes it.
        pub spec: String,
        /// How often it has fired.
        pub fired: u64,
    }

    /// A QP, with its connection.
    pub struct Connection {
        /// The QP's number.
        pub qp: u32,
        /// This side's address, once it has one.
        pub local: Option<SocketAddr>,
        /// The other side's.
        pub peer: Option<SocketAddr>,
        /// `idle`, `connecting`, `established`, `closing` or `closed`.
        pub state: String,
        /// What moves its bytes, while anything does: `tcp` or `shared-memory`.
        pub carrier: Option<String>,
        /// What the startup frames have settled, while the connection lasts.
        pub negotiated: Option<Negotiated>,
        /// What this side has sent.
        pub sent: Traffic,
        /// What has arrived, and has been placed.
        pub received: Traffic,
        /// Its SQ.
        pub send_queue: Queue,
        /// Its RQ, unless it has an SRQ.
        pub receive_queue: Option<Queue>,
        /// The [`id`](SharedReceiveQueue::id) of that SRQ.
        pub srq: Option<u64>,
        /// The [`id`](CompletionQueue::id) of the CQ of its sends.
        pub send_cq: u64,
        /// That of the CQ of its receives.
        pub receive_cq: u64,
        /// How many of the peer's Sends are held for want of a receive. More may wait in TCP.
        pub held_sends: u64,
        /// What TCP knows. In shared memory, all but the round trip and the retransmissions are of
        /// the rings, and times are good to a quarter of a second.
        pub tcp: Option<Tcp>,
        /// What it waits for, in words for people.
        pub waiting: Vec<String>,
        /// Why it has ended, likewise.
        pub end: Option<String>,
    }

    /// A UD QP.
    pub struct DatagramQp {
        /// Its number.
        pub qp: u32,
        /// The address of its UDP socket.
        pub local: Option<SocketAddr>,
        /// `reset`, `init`, `rtr`, `rts` or `error`.
        pub state: String,
        /// What it has sent.
        pub sent: Traffic,
        /// What has reached its receives.
        pub received: Traffic,
        /// What has not.
        pub dropped: Dropped,
    }

    /// The datagrams that a QP has dropped, by the reason.
    pub struct Dropped {
        /// Not in our format, cut short, or longer than the MTU.
        pub malformed: u64,
        /// For another QP or Q_Key, or come while the QP was not ready.
        pub stray: u64,
        /// Longer than the next receive.
        pub too_long: u64,
        /// No receive was posted.
        pub no_receive: u64,
    }

    /// What MPA has negotiated.
    pub struct Negotiated {
        /// `initiator` or `responder`.
        pub role: String,
        /// The MPA revision.
        pub mpa_rev: u8,
        /// Whether FPDUs carry a CRC.
        pub crc: bool,
        /// Whether either side sends markers.
        pub markers: bool,
        /// The ready-to-receive message: `write`, `read` or `send`.
        pub rtr: Option<String>,
        /// How many Reads and atomics this side accepts at once.
        pub ird: u16,
        /// How many it issues at once.
        pub ord: u16,
    }

    /// What has gone one way.
    pub struct Traffic {
        /// The payload of Sends, Writes and Read Responses.
        pub bytes: u64,
        /// Messages as on the wire, where a Read is one each way. Empty Writes and Reads are left
        /// out.
        pub messages: u64,
    }

    /// The size and use of a queue.
    pub struct Queue {
        /// How many slots it has.
        pub depth: u32,
        /// How many are taken. A request keeps its slot until its completion has been polled.
        pub fill: u32,
    }

    /// A TCP connection.
    pub struct Tcp {
        /// Its smoothed round-trip time.
        #[serde(rename = "rtt_us", with = "microseconds")]
        pub rtt: Duration,
        /// How many segments it has sent again.
        pub retransmissions: u64,
        /// The bytes that it has taken and the peer's host has not acknowledged.
        pub unacknowledged: u64,
        /// The time since it last sent data.
        #[serde(rename = "since_sent_us", with = "microseconds")]
        pub since_sent: Duration,
        /// The time since data last arrived.
        #[serde(rename = "since_received_us", with = "microseconds")]
        pub since_received: Duration,
    }

    /// A CQ.
    pub struct CompletionQueue {
        /// Tells it from the others of its process.
        pub id: u64,
        /// How many completions it has room for.
        pub depth: u32,
        /// How many wait to be polled.
        pub fill: u32,
        /// Whether it will announce its next completion, or its next solicited one.
        pub armed: bool,
    }

    /// An SRQ.
    pub struct SharedReceiveQueue {
        /// Tells it from the others of its process.
        pub id: u64,
        /// How many receives it has room for.
        pub depth: u32,
        /// How many are posted.
        pub fill: u32,
    }

    /// The regions that have the same rights.
    pub struct Regions {
        /// Any of `local-write`, `remote-write`, `remote-read` and `remote-atomic`.
        pub access: Vec<String>,
        /// How many there are.
        pub count: u64,
        /// The sum of their lengths.
        pub bytes: u64,
    }

    /// A failure or a warning.
    pub struct Failure {
        /// The peer that it concerns.
        pub peer: Option<SocketAddr>,
        /// What has happened, in words for people.
        pub text: String,
        /// How long ago.
        #[serde(rename = "age_us", with = "microseconds")]
        pub age: Duration,
    }
}

/// A listening port.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Listener {
    /// Where it listens.
    pub address: SocketAddr,
    /// How many connections have yet to send their Request.
    pub handshakes: u64,
    /// How many Requests the program has neither accepted nor rejected.
    pub undecided: u64,
}

mod microseconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(time.as_micros().try_into().unwrap_or(u64::MAX))
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Duration, D::Error> {
        u64::deserialize(from).map(Duration::from_micros)
    }
}
