//! The numbers of the progress model, each with the reason or measurement that chose it.
//!
//! Ratios are from alternating runs on two cores. `docs/performance.md` gives the method.

use std::time::Duration;

// STAND ASIDE: the worker leaves the connections of a densely polled CQ to its pollers. Otherwise
// each message would wake it, which costs about as much as a round trip over loopback.

/// Polling is dense while the caller comes back within this. A peer's Read then waits for no longer
/// than the worker would take to wake twice. Time spent sending in a post does not count, and a check
/// asks only that longer gaps fill at most half its interval: stricter, it made Send latency on an
/// emulated CPU 2.6x. There even a spinning program can seem sparse: 200 µs makes its Read bandwidth
/// 1.2x, but would let a peer's Read wait that long on any CPU.
pub(crate) const DENSE_GAP: Duration = Duration::from_micros(50);
/// A turn that receives at most this from shared memory is too short to be worth a look at the clock.
pub(crate) const BRIEF_TURN: u64 = 4096;
/// How many dense polls in a row it takes for the worker to stand aside. Programs that sleep on
/// events poll two or three times in between, and a spinning one gets to this within one round trip.
/// Polls that find input count too: while two ends ring each other's doorbells, each answer is there
/// before it is polled for.
pub(crate) const DENSE_POLLS: u32 = 12;
/// When the worker first checks that polling goes on. The interval doubles from there, since each
/// check takes the core from the poller. The longest bounds the wait of the first request that
/// arrives after a program has stopped polling.
pub(crate) const FIRST_CHECK: Duration = Duration::from_micros(500);
pub(crate) const LONGEST_CHECK: Duration = Duration::from_millis(8);

// BACK OFF: if polling has become sparse and left input waiting, the worker does not stand aside
// for a while. That time grows with each such check, and halves with each that finds dense polling.

/// Short enough that a poller which was only preempted loses little.
pub(crate) const FIRST_BACKOFF: Duration = Duration::from_millis(4);
/// With this growth, a program that always leaves input waiting does so five times in its first
/// second, and then once a second.
pub(crate) const BACKOFF_GROWTH: u32 = 4;
pub(crate) const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

// YIELD: two pollers on one core would otherwise take turns by the time slice.

pub(crate) const EMPTY_POLLS_PER_YIELD: u32 = 64;
/// After this many empty polls, a poller that has taken the CPU from a busy worker sleeps instead,
/// until the worker does or for at most so long. Where a yield has no effect, a spinning program
/// otherwise keeps half of that CPU, and its peer's 1 MiB Reads reach 0.47x. With this, 0.97x.
pub(crate) const IDLE_POLLS: u32 = 4096;
pub(crate) const GIVE_WAY: Duration = Duration::from_millis(1);

// HOT CONNECTION: the only busy one of a CQ is read without asking epoll. Asking first makes Send
// latency 1.10x.

/// How many times it is read between two looks at the others.
pub(crate) const DIRECT_READS: u32 = 7;

// SCAN: a parked connection in shared memory gets no doorbell, and its pollers look at its rings.

/// How many a poll looks at, in about the time of one read from TCP. Further ones stay with the
/// worker. At each check that finds this many, all go back to it, and the busy ones return.
pub(crate) const SCANNED_PER_CQ: usize = 128;

// BOUNDED TURNS: nobody waits for long behind a busy connection or listener.

/// The bytes that a connection may move in each direction in one turn: about 300 µs of work.
pub(crate) const TURN_BUDGET: usize = 1 << 20;
pub(crate) const DATAGRAMS_PER_TURN: usize = 32;
pub(crate) const CONNECTIONS_PER_POLL: usize = 16;
pub(crate) const EVENTS_PER_WAKE_UP: usize = 64;
/// Few enough that the Requests of those accepted are read before newcomers can displace them.
pub(crate) const ACCEPTS_PER_TURN: usize = 16;

// SPIN: where no call of the program's is there to read the next message, a short spin saves the
// worker's wake-up. The worker spins after it has answered a Read, which makes `ib_read_lat` 0.67x.
// A poll spins for the Write that its caller is about to watch memory for, which makes
// `ib_write_lat` less than 0.5x. Nothing spins for a program that has armed a CQ.

/// How many times a spin looks. A count, unlike a time, scales with the cost of a wake-up on a slow
/// or emulated CPU.
pub(crate) const SPIN_LOOKS: u32 = 400;
/// How many looks at a ring take about as long as one system call.
pub(crate) const RING_LOOKS: u32 = 32;
/// On how many connections in shared memory the worker spins at once.
pub(crate) const SPUN_ON: usize = 128;
/// How many successes are remembered: enough to outlast a peer's hiccup or two.
pub(crate) const SPIN_MAX_CREDIT: i32 = 64;
/// A failed spin cancels this many successes, and twice as many each further time. So traffic that
/// never rewards a spin pays for one in 4096 messages.
pub(crate) const SPIN_MIN_PENALTY: i32 = 8;
pub(crate) const SPIN_MAX_PENALTY: i32 = 4096;
/// A spin that was preempted and took longer than this has waited out another thread's time slice.
pub(crate) const TIME_SLICE: Duration = Duration::from_micros(600);

// LEAD: of the threads and tasks that wait for the connections of a group, one polls for all.

/// How many polls it makes before it lets other tasks run: about a round trip in shared memory.
pub(crate) const LEAD_LOOKS: u32 = 16;
/// It gives up when no connection has had input for so long, which is what a few wake-ups cost.
pub(crate) const LEAD_IDLE: Duration = Duration::from_micros(100);
/// Another waiter may take over from one that has not looked for so long.
pub(crate) const LEAD_LAPSE: Duration = Duration::from_millis(2);
/// In place of [`DENSE_GAP`]: between two polls, the tasks of [`CONNECTIONS_PER_POLL`] have their turns.
pub(crate) const GROUP_GAP: Duration = Duration::from_micros(250);
/// In place of [`LONGEST_CHECK`], since others may be asleep when a leader turns to other work.
pub(crate) const GROUP_CHECK: Duration = Duration::from_millis(1);

// COALESCE: posts that follow each other closely share a system call. Without this, the rate of
// 64 B Writes is that of bare TCP, a tenth.

/// A pause longer than this ends a burst. A system call takes about as long.
pub(crate) const BURST_GAP: Duration = Duration::from_micros(3);
/// The longest that a post waits. A shorter time would wake the worker too often.
pub(crate) const BURST_DELAY: Duration = Duration::from_micros(250);
/// A burst leaves at this size. It beats 64 KiB by 20 to 40% for messages of 4 to 64 KiB.
pub(crate) const BURST_BYTES: u64 = 256 << 10;
/// How many posts of a burst leave at once, at first: a Write and the Send that announces it. This
/// falls to 1 for a program that polls, and rises for one that was left to wait for the deadline.
pub(crate) const BURST_FIRST_PROMPT: u32 = 2;
pub(crate) const BURST_MAX_PROMPT: u32 = 1 << 10;
/// Where requests await acknowledgements, a burst also leaves at a signaled one, once it fills this
/// fraction of the SQ. That makes the rate of 64 B Sends 1.15x and of Writes 1.3x. Leaving at a
/// half or a quarter of the SQ, signaled or not, gained less.
pub(crate) const BURST_SHARE: u32 = 4;

// RIDE: an acknowledgement waits for the answer of a program that has been answering.

/// The longest that it waits, unless the worker stands aside. Then the next poll or check sends it.
pub(crate) const RIDE_DELAY: Duration = Duration::from_millis(1);

// LIVENESS: a connection that has had traffic is checked until its bytes have been acknowledged.

/// The time between checks, and so the most by which `--dead-peer-timeout` is noticed late.
pub(crate) const LIVENESS_PERIOD: Duration = Duration::from_millis(250);
