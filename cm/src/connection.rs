//! The state machine of one connection.

mod bare;
mod closing;
mod cut_through;
mod held;
mod infiniband;
mod input;

use std::{
    mem,
    time::{Duration, Instant},
};

use iwarp_mpa::{self as mpa, Gate, Kind};
use iwarp_rdmap::{Outcome, Request, Stag, Stream};

use self::{closing::Closing, held::Holding};
pub use self::{
    cut_through::MAX_CUT_THROUGH,
    infiniband::{ACKNOWLEDGE, Rnr},
    input::Consumed,
};
use crate::{
    Agreement, Config, ConnectRequest, End, Host, Linger, Role, Rtr, Wait, Warning,
    initiator::Initiator,
    quirks::{FinDelay, NUDGES, REDIALS},
    receiver::Receiver,
    sender::Sender,
    timers::{Timer, Timers, after},
    words::Words,
};

/// How long requests wait behind the gate before the log says why.
const GATE_WARNING: Duration = Duration::from_secs(2);

/// How far a connection has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// It has no transport yet. Requests are held.
    Idle,
    /// It is being set up. Requests are held.
    Connecting,
    /// It is up.
    Established,
    /// This side has disconnected; what was posted before is being finished, and nothing later.
    Closing,
    /// It is over. Requests are flushed.
    Closed,
}

/// Something for the driver to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Replace the transport with a new one to the same peer, and forget its input and output.
    Redial,
    /// Close the transport's sending direction.
    HalfClose,
    /// Call [`Connection::close`].
    Close,
    /// Tell the user.
    Warn(Warning),
}

#[derive(Debug)]
enum Phase {
    Idle,
    AwaitingReply {
        initiator: Initiator,
        /// What has arrived of the Reply.
        reply: Vec<u8>,
    },
    Open(Open),
    Closed,
}

#[derive(Debug)]
struct Open {
    agreement: Agreement,
    sender: Sender,
    receiver: Receiver,
    /// Whether an FPDU has arrived.
    heard: bool,
    /// Whether part of one has.
    mid_frame: bool,
    nudges: std::slice::Iter<'static, Duration>,
}

impl Open {
    fn new(agreement: Agreement, sender: Sender) -> Self {
        let receiver = Receiver::new(agreement.inbound());
        Self { agreement, sender, receiver, heard: false, mid_frame: false, nudges: NUDGES.iter() }
    }
}

/// One iWARP connection, from before its transport exists until it has ended. `T` is the host's
/// record of a request.
#[derive(Debug)]
pub struct Connection<T> {
    stream: Stream<T>,
    phase: Phase,
    config: Config,
    timers: Timers,
    /// A startup frame that has yet to be handed to the driver.
    startup: Vec<u8>,
    /// The length of this side's startup frame, which FPDU positions do not count.
    startup_len: u64,
    /// FPDUs of the connection's own that precede RDMAP's next.
    hidden: Vec<u8>,
    /// The bytes that the transport has taken.
    written: u64,
    established: bool,
    /// Whether FPDUs have neither CRC nor markers, whatever has been negotiated.
    is_bare: bool,
    /// Whether an initiator sends nothing behind its Request for now.
    withholds_rtr: bool,
    disconnecting: bool,
    closing: Option<Box<Closing>>,
    /// Requests posted since the disconnect, which fail (RFC 5041 §6.2.1). They are kept until the
    /// end, so that they complete behind the earlier ones.
    too_late: Vec<Request<T>>,
    redial: bool,
    /// The waits that are left before a refusal counts.
    redials: std::slice::Iter<'static, Duration>,
    fin_delay: FinDelay,
    nudge_due: bool,
    gate_warned: bool,
    warning: Option<Warning>,
    holding: Holding,
    /// Set if it follows InfiniBand.
    rnr: Option<Rnr>,
    /// How the connection ends once the held messages are delivered.
    input_end: Option<End>,
    /// How it ends once the responses that it owes are out.
    refusal: Option<End>,
    end: Option<End>,
}

impl<T> Connection<T> {
    /// An idle connection whose Reads name `sink`; see [`Stream::new`].
    pub fn new(sink: Stag) -> Self {
        Self {
            stream: Stream::new(sink),
            phase: Phase::Idle,
            config: Config::default(),
            timers: Timers::default(),
            startup: Vec::new(),
            startup_len: 0,
            hidden: Vec::new(),
            written: 0,
            established: false,
            is_bare: false,
            withholds_rtr: false,
            disconnecting: false,
            closing: None,
            too_late: Vec::new(),
            redial: false,
            redials: [].iter(),
            fin_delay: FinDelay::default(),
            nudge_due: false,
            gate_warned: false,
            warning: None,
            holding: Holding::default(),
            rnr: None,
            input_end: None,
            refusal: None,
            end: None,
        }
    }

    /// Starts as the initiator, on a transport that may still be connecting.
    ///
    /// # Panics
    /// Unless the stage is [`Stage::Idle`].
    pub fn connect(
        &mut self,
        config: &Config,
        private_data: &[u8],
        now: Instant,
    ) -> Result<(), mpa::Error> {
        let initiator = Initiator::new(config, private_data);
        self.start(config, initiator.request()?);
        self.phase = Phase::AwaitingReply { initiator, reply: Vec::new() };
        self.timers.restart(Timer::Handshake, now, config.timeouts.handshake);
        Ok(())
    }

    /// Has an initiator dial again for half a second while the peer's TCP refuses.
    pub fn await_late_listener(&mut self) {
        self.redials = REDIALS.iter();
    }

    /// Notes that the peer, whose startup is under way, is on another host and so may be siw.
    pub fn peer_is_remote(&mut self, now: Instant) {
        self.fin_delay.measure_from(now);
    }

    /// Starts as the responder, on the transport that brought `request`.
    ///
    /// # Panics
    /// Unless the stage is [`Stage::Idle`].
    pub fn accept(
        &mut self,
        request: &ConnectRequest,
        config: &Config,
        private_data: &[u8],
        now: Instant,
    ) -> Result<(), mpa::Error> {
        let (reply, agreement) = request.answer(config, private_data);
        self.start(config, reply.encode(Kind::Reply)?);
        tracing::debug!("sending the MPA Reply: {}", Words(&reply));
        self.stream.start(agreement.read_depths);
        self.agree_on_acknowledgements(private_data);
        if agreement.opener(config) == Some(Rtr::Send) {
            self.stream.expect_empty_send();
        }
        let gate = Gate::new(agreement.outbound());
        self.phase = Phase::Open(Open::new(agreement, Sender::Gated(gate)));
        self.timers.restart(Timer::Handshake, now, config.timeouts.handshake);
        Ok(())
    }

    /// Starts on a transport that returns whatever is sent, so that there is nobody to negotiate
    /// with. It is established at once.
    ///
    /// # Panics
    /// Unless the stage is [`Stage::Idle`].
    pub fn loop_back(&mut self, config: &Config, host: &mut impl Host<Tag = T>) {
        let agreement = Agreement::with_itself(config);
        self.start(config, Vec::new());
        self.stream.start(agreement.read_depths);
        self.agree_on_acknowledgements(&ACKNOWLEDGE);
        let sender = Sender::Open(mpa::Framer::initiator(agreement.outbound()));
        self.phase = Phase::Open(Open::new(agreement, sender));
        self.establish(host);
    }

    fn start(&mut self, config: &Config, startup: Vec<u8>) {
        assert_eq!(self.stage(), Stage::Idle, "a connection starts only once");
        self.config = config.clone();
        self.queue_startup(startup);
    }

    fn queue_startup(&mut self, startup: Vec<u8>) {
        self.startup_len = startup.len() as u64;
        self.startup = startup;
    }

    /// How far the connection has come.
    #[inline]
    pub fn stage(&self) -> Stage {
        match self.phase {
            Phase::Idle => Stage::Idle,
            Phase::Closed => Stage::Closed,
            _ if !self.established => Stage::Connecting,
            _ if self.disconnecting => Stage::Closing,
            _ => Stage::Established,
        }
    }

    /// Whether the peer's first FPDU has arrived. With it, the last timer of set-up stops.
    #[inline]
    pub fn has_heard(&self) -> bool {
        matches!(self.phase, Phase::Open(Open { heard: true, .. }))
    }

    /// What the startup frames settled, while the connection lasts.
    pub fn agreement(&self) -> Option<&Agreement> {
        match &self.phase {
            Phase::Open(open) => Some(&open.agreement),
            _ => None,
        }
    }

    /// Why the connection ended, or is about to.
    pub fn end(&self) -> Option<&End> {
        self.end.as_ref()
    }

    /// Its RDMAP stream, to look at.
    #[inline]
    pub fn stream(&self) -> &Stream<T> {
        &self.stream
    }

    /// What the connection itself, and not one of its requests, needs from the peer.
    pub fn wait(&self) -> Option<Wait> {
        match &self.phase {
            Phase::Idle | Phase::Closed => None,
            Phase::AwaitingReply { .. } => Some(Wait::Reply),
            Phase::Open(Open { sender: Sender::Gated(_), .. }) => Some(Wait::FirstFrame),
            Phase::Open(Open { sender: Sender::Finished, .. }) => Some(Wait::Disconnect),
            Phase::Open(open) => {
                let is_unfinished = open.mid_frame || self.stream.is_mid_message();
                (is_unfinished && !self.awaits_receive()).then_some(Wait::Frame)
            }
        }
    }

    /// Queues a request. It is held until the connection may send, and flushed if it never may.
    #[inline]
    pub fn post(&mut self, request: Request<T>, host: &mut impl Host<Tag = T>) {
        if matches!(self.phase, Phase::Closed) {
            host.completed(request, Outcome::Flushed);
        } else if self.disconnecting {
            self.too_late.push(request);
        } else {
            self.stream.post(request);
        }
    }

    /// The requests that have not yet been handed back.
    #[inline]
    pub fn pending(&self) -> usize {
        self.stream.pending() + self.too_late.len()
    }

    /// Whether the transport has failed, and is about to be replaced.
    #[inline]
    fn is_between_transports(&self) -> bool {
        self.redial || self.timers.deadline(Timer::Redial).is_some()
    }

    /// Whether [`transmit`](Self::transmit) has anything to do.
    #[inline]
    pub fn has_output(&self) -> bool {
        let has_fpdus = |open: &Open| match open.sender {
            Sender::Open(_) if self.withholds_rtr => false,
            Sender::Open(_) => {
                self.stream.has_output() || self.nudge_due || !self.hidden.is_empty()
            }
            Sender::Gated(_) | Sender::Finished => false,
        };
        self.end.is_none()
            && !self.is_between_transports()
            && (!self.startup.is_empty()
                || matches!(&self.phase, Phase::Open(open) if has_fpdus(open)))
    }

    /// Appends the next bytes to `out`, in FPDUs that fit TCP segments of `emss` bytes. A startup
    /// frame comes alone, since peers expect it in a TCP segment of its own.
    #[inline]
    pub fn transmit(&mut self, emss: usize, out: &mut Vec<u8>, host: &mut impl Host<Tag = T>) {
        if self.end.is_some() || self.is_between_transports() {
            return;
        }
        if !self.startup.is_empty() {
            return out.extend(mem::take(&mut self.startup));
        }
        let (Phase::Open(open), false) = (&mut self.phase, self.withholds_rtr) else { return };
        if !self.hidden.is_empty() {
            out.extend(mem::take(&mut self.hidden));
        }
        if mem::take(&mut self.nudge_due) {
            open.sender.nudge(&mut self.stream, out);
        }
        let emss = if self.config.large_frames && !self.is_bare { u16::MAX.into() } else { emss };
        if let Err(terminate) = open.sender.transmit(&mut self.stream, emss, out, host) {
            self.fail(End::TerminateSent(terminate));
        }
    }

    /// Notes that the transport has taken the next `len` bytes of output.
    #[inline]
    pub fn written(&mut self, len: usize, host: &mut impl Host<Tag = T>) {
        self.written += len as u64;
        let (Some(position), Phase::Open(open)) =
            (self.written.checked_sub(self.startup_len), &self.phase)
        else {
            return;
        };
        // An initiator's ready-to-receive message goes first, so that whatever its application
        // does next, such as dialing again, reaches the peer behind it.
        let is_ready = match &open.sender {
            Sender::Open(_) if open.agreement.role == Role::Initiator => self.hidden.is_empty(),
            _ => open.agreement.peer_must_send_first,
        };
        if !self.established && is_ready {
            self.establish(host);
        }
        self.stream.transmitted(position, host);
    }

    /// Whether the connection is up, or lacks only the sending of its ready-to-receive message.
    fn is_agreed(&self) -> bool {
        self.established || self.agreement().is_some_and(|it| it.role == Role::Initiator)
    }

    fn establish(&mut self, host: &mut impl Host<Tag = T>) {
        if let Phase::Open(open) = &self.phase {
            tracing::debug!("established: {}", Words(&open.agreement));
            self.established = true;
            self.timers.stop(Timer::Handshake);
            host.established(&open.agreement);
        }
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next due. `now` is asked only if a timer
    /// has to start.
    #[inline]
    pub fn deadline(&mut self, now: impl Fn() -> Instant) -> Option<Instant> {
        if self.waits_at_gate() && !self.gate_warned {
            self.timers.start_if_stopped(Timer::GateWarning, now(), GATE_WARNING);
        }
        if self.stage() == Stage::Closing {
            self.timers.start_if_stopped(Timer::Disconnect, now(), self.config.timeouts.linger);
        }
        self.timers.earliest()
    }

    #[inline]
    fn waits_at_gate(&self) -> bool {
        matches!(self.phase, Phase::Open(Open { sender: Sender::Gated(_), .. }))
            && self.pending() > 0
    }

    /// Acts on the timers that have run out.
    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(timer) = self.timers.expired(now) {
            match (timer, &mut self.phase) {
                (Timer::Handshake, Phase::Open(_)) => self.fail(End::TimedOut(Wait::FirstFrame)),
                (Timer::Handshake, _) => self.fail(End::TimedOut(Wait::Reply)),
                (Timer::Frame, _) => self.fail(End::TimedOut(Wait::Frame)),
                (Timer::Disconnect, _) => self.fail(End::TimedOut(Wait::Disconnect)),
                (Timer::NoReceive, _) => self.give_up_on_held(),
                (Timer::NoReceiveWarning, _) => self.warn_of_held(),
                (Timer::LastCall, _) => self.end_before_held(),
                (Timer::Redial, _) => self.redial = true,
                (Timer::HalfClose, _) => {}
                (Timer::Nudge, Phase::Open(open)) => {
                    self.nudge_due = true;
                    if let Some(wait) = open.nudges.next() {
                        self.timers.restart(Timer::Nudge, now, *wait);
                    }
                }
                (Timer::Nudge, _) => {}
                (Timer::GateWarning, _) => self.warn_of_gate(),
            }
        }
    }

    fn warn_of_gate(&mut self) {
        self.gate_warned = true;
        if self.waits_at_gate() {
            self.warning = Some(Warning::HeldAtGate);
        }
    }

    /// Starts an orderly close: what has been posted is finished, this direction is closed, and
    /// messages are received until the peer closes too. A connection that is not up is aborted.
    pub fn disconnect(&mut self, now: Instant) {
        self.withholds_rtr = false;
        match self.stage() {
            Stage::Idle | Stage::Connecting => self.fail(End::Aborted),
            Stage::Established => {
                self.disconnecting = true;
                self.timers.restart(Timer::Disconnect, now, self.config.timeouts.linger);
                self.timers.stop(Timer::LastCall);
                self.time_held(now);
            }
            Stage::Closing => {}
            Stage::Closed => self.drop_held(),
        }
    }

    /// Like [`disconnect`](Self::disconnect), but a connection that is being set up comes up first.
    pub fn disconnect_when_up(&mut self, now: Instant) {
        match self.stage() {
            Stage::Connecting => (self.disconnecting, self.withholds_rtr) = (true, false),
            _ => self.disconnect(now),
        }
    }

    /// Ends the connection for the reason given, unless it has one already.
    pub fn fail(&mut self, end: End) {
        self.end.get_or_insert(self.refusal.take().unwrap_or(end));
    }

    /// What the driver has to do now. `now` is asked only during a disconnect.
    #[inline]
    pub fn poll_action(&mut self, now: impl FnOnce() -> Instant) -> Option<Action> {
        if let Some(warning) = self.warning.take() {
            return Some(Action::Warn(warning));
        }
        if let Some(end) = self.refusal.take_if(|_| !self.stream.owes_responses()) {
            self.fail(end);
        }
        if self.end.is_some() {
            return (!matches!(self.phase, Phase::Closed)).then_some(Action::Close);
        }
        if mem::take(&mut self.redial) {
            self.written = 0;
            return Some(Action::Redial);
        }
        let Phase::Open(open) = &mut self.phase else { return None };
        let has_sent_all = self.disconnecting
            && self.established
            && match &open.sender {
                Sender::Gated(_) => true,
                Sender::Open(framer) => {
                    self.stream.is_idle() && self.written == self.startup_len + framer.position()
                }
                Sender::Finished => false,
            };
        let now = has_sent_all.then(now)?;
        // The delay starts once, so that a peer that keeps sending cannot put the FIN off.
        let delay = mem::take(&mut self.fin_delay).left(now);
        if !delay.is_zero() {
            self.timers.restart(Timer::HalfClose, now, delay.min(self.config.timeouts.linger / 2));
        }
        self.timers.deadline(Timer::HalfClose).is_none().then(|| {
            open.sender = Sender::Finished;
            Action::HalfClose
        })
    }

    /// Ends the connection: flushes its requests, tells the host, and returns what is left to do
    /// on the transport.
    ///
    /// `unsent` is the output that the transport has not taken, or `None` if that is lost, so
    /// that nothing may follow what it did take.
    pub fn close(
        &mut self,
        unsent: Option<Vec<u8>>,
        now: Instant,
        host: &mut impl Host<Tag = T>,
    ) -> Linger {
        let end = self.end.get_or_insert(End::Aborted).clone();
        // The peer has accepted, and may well have closed again before it could be answered.
        if !self.established && self.is_agreed() && !matches!(end, End::TerminateSent(_)) {
            self.establish(host);
        }
        let phase = mem::replace(&mut self.phase, Phase::Closed);
        let linger = match end {
            // Nobody is there to wait for.
            End::Transport(_) | End::TimedOut(Wait::Disconnect | Wait::Frame) => Duration::ZERO,
            _ => self.config.timeouts.linger,
        };
        let deadline = after(now, linger);
        let lingering = match (phase, unsent) {
            (Phase::Closed, _) => return Linger::new(Vec::new(), now),
            (Phase::Open(mut open), Some(mut output)) => {
                output.append(&mut self.startup);
                output.append(&mut self.hidden);
                open.sender.acknowledge(&mut self.stream, &mut output);
                if let End::TerminateSent(terminate) = &end {
                    open.sender.terminate(&mut self.stream, terminate, &mut output);
                }
                let mut lingering = Linger::new(output, deadline);
                if matches!(end, End::Aborted) {
                    let delayed = now + self.fin_delay.left(now).min(linger / 2);
                    lingering.not_before = self.timers.deadline(Timer::HalfClose).or(Some(delayed));
                }
                lingering
            }
            (Phase::AwaitingReply { initiator, reply }, _) => {
                let requested = !self.is_between_transports() && self.written == self.startup_len;
                let mut lingering = Linger::new(Vec::new(), if requested { deadline } else { now });
                if requested && matches!(end, End::Aborted | End::TimedOut(_)) {
                    lingering.await_reply(initiator, self.config.clone(), reply);
                }
                lingering
            }
            _ => Linger::new(Vec::new(), deadline),
        };
        tracing::debug!(%end, "connection ended");
        self.timers = Timers::default();
        self.stream.flush(host);
        if !self.holding.outlives_connection() {
            self.stream.forget_input();
        }
        self.too_late.drain(..).for_each(|request| host.completed(request, Outcome::Flushed));
        host.ended(&end, self.established);
        lingering
    }
}
