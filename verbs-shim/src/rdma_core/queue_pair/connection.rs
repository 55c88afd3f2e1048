//! The connection rules, on top of rdma_cm's events.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use iwarp_rnic::{Operation, Remote, Role, Status};
use iwarp_sys::*;

use super::requests::{Progress, Requests};
use crate::{
    Cause, Config, ConnectionInfo, End, Error, ReadDepths, Result, Rtr, RtrSet, Stag, Stage, Wait,
    lifecycle::Lifecycle,
    rdma_core::{
        Device, Incoming, PORT_RETRIES, Pd,
        ffi::{CmEvent, CmId, Cq, Key},
        pump::{DeviceEvent, Handler, Pump, Subscription},
    },
};

/// How long after connecting an initiator sends another empty Write to a silent peer. siw overlooks
/// a first FPDU that follows its Reply closely, until more data arrives.
///
/// They are fewer than the software device's: here each needs a slot in every send queue, and a
/// peer that only Writes or Reads seems silent, so it gets them all.
const NUDGES: [Duration; 3] =
    [Duration::from_millis(20), Duration::from_millis(200), Duration::from_millis(1500)];
pub(crate) const HIDDEN_SENDS: u32 = 1 + NUDGES.len() as u32;
/// How long a responder whose device has no gate gives the initiator's first FPDU to arrive unseen.
const GRACE: Duration = Duration::from_millis(250);
/// How long a device may take to report what has become inevitable.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// What Chelsio's adapters send as their own empty Write has a key too.
const EMPTY_WRITE: Operation = Operation::Write(Remote { stag: Stag(1), offset: 0 });
const EMPTY_SEND: Operation = Operation::Send { solicited: false, invalidate: None };

/// Whether sends may go to the device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Gate {
    /// rdma_cm has yet to report the connection.
    Shut,
    /// Until the hidden receive completes. The application has not been told of the connection.
    AwaitingSend,
    /// Until a receive completes, or until this time if the initiator sends a hidden Write.
    Ajar(Option<Instant>),
    Open,
}

/// The device's side of a connection.
#[derive(Debug)]
struct Link {
    /// Dropped before the identifier.
    subscriptions: Vec<Subscription>,
    id: CmId,
    pump: &'static Pump,
    /// Whether rdma_cm has been told to disconnect.
    is_closing: bool,
}

pub(super) struct Connection {
    /// Dropped before the requests, whose memory it uses.
    link: Option<Link>,
    pub(super) requests: Requests,
    pub(super) stage: Stage,
    pub(super) peer: Option<SocketAddr>,
    device: &'static Device,
    pd: Arc<Pd>,
    lifecycle: Arc<Lifecycle>,
    /// The same, while it has a report that has not been announced.
    pub(super) news: Option<Arc<Lifecycle>>,
    itself: Weak<dyn Handler>,
    config: Config,
    role: Role,
    gate: Gate,
    /// An initiator's own private data until it is sent, then the peer's.
    private_data: Vec<u8>,
    nudges: Vec<Instant>,
    redials: u8,
    /// When to stop waiting, and with what result.
    deadline: Option<(Instant, End)>,
    /// The first error that the device reported, in words.
    failure: Option<String>,
}

fn is_port_taken(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::AddrInUse | io::ErrorKind::AddrNotAvailable)
}

impl Connection {
    pub(super) fn new(
        device: &'static Device,
        pd: Arc<Pd>,
        requests: Requests,
        lifecycle: Arc<Lifecycle>,
        itself: Weak<dyn Handler>,
    ) -> Self {
        Self {
            link: None,
            requests,
            stage: Stage::Idle,
            peer: None,
            device,
            pd,
            lifecycle,
            news: None,
            itself,
            config: Config::default(),
            role: Role::Initiator,
            gate: Gate::Shut,
            private_data: Vec::new(),
            nudges: Vec::new(),
            redials: PORT_RETRIES,
            deadline: None,
            failure: None,
        }
    }

    pub(super) fn connect(&mut self, peer: SocketAddr, config: &Config, data: &[u8]) -> Result<()> {
        self.device.check_private_data(data)?;
        let pump = self.configure(config)?;
        let id = pump.channel.create_id()?;
        self.private_data = data.to_vec();
        let resolving =
            self.begin(pump, id, peer).id.resolve_address(peer, config.timeouts.handshake);
        self.unless_failed(resolving);
        Ok(())
    }

    pub(super) fn accept(
        &mut self,
        incoming: &mut Incoming,
        config: &Config,
        data: &[u8],
    ) -> Result<()> {
        if !std::ptr::eq(incoming.device, self.device) {
            return Err(Error::invalid("the request came through another device"));
        }
        let pump = self.configure(config)?;
        let id = incoming.decide(data)?;
        self.begin(pump, id, incoming.peer);
        (self.role, self.private_data) = (Role::Responder, incoming.private_data.clone());
        let depths = &mut self.config.read_depths;
        depths.ord = depths.ord.min(incoming.read_depths.map_or(u16::MAX, |peer| peer.ird));
        if self.opens_with_send() {
            self.requests.hide_receive();
        }
        let accepting = self.start(data);
        self.unless_failed(accepting);
        Ok(())
    }

    fn configure(&mut self, config: &Config) -> Result<&'static Pump> {
        let (default, can) = (Config::default(), &self.device.capabilities);
        let wire = |it: &Config| (it.crc, it.markers, it.large_frames, it.revision);
        if wire(config) != wire(&default) {
            return Err(Error::Unsupported("a choice of CRC, markers, frame size or MPA revision"));
        }
        if config.pcap.is_some() {
            return Err(Error::Unsupported("recording to a pcap file"));
        }
        if config.rtr != RtrSet::NONE && config.rtr.intersection(can.rtr) == RtrSet::NONE {
            return Err(Error::Unsupported("a Read as the only ready-to-receive message"));
        }
        self.config = config.clone();
        let ReadDepths { ird, ord } = &mut self.config.read_depths;
        (*ird, *ord) = (can.max_read_depth.min(*ird), can.max_read_depth.min(*ord));
        Ok(Pump::get()?)
    }

    fn begin(&mut self, pump: &'static Pump, id: CmId, peer: SocketAddr) -> &Link {
        (self.stage, self.peer) = (Stage::Connecting, Some(peer));
        let subscriptions = vec![pump.subscribe(id.key(), self.itself.clone())];
        self.link.insert(Link { subscriptions, id, pump, is_closing: false })
    }

    /// Starts again from another port.
    fn redial(&mut self) -> io::Result<()> {
        let (Some(pump), Some(peer)) = (self.link.take().map(|link| link.pump), self.peer) else {
            return Ok(());
        };
        self.requests.take_back_receives();
        let (id, timeout) = (pump.channel.create_id()?, self.config.timeouts.handshake);
        self.begin(pump, id, peer).id.resolve_address(peer, timeout)
    }

    fn opens_with_send(&self) -> bool {
        self.config.rtr == Rtr::Send.into()
    }

    /// Creates the queue pair, gives it its receives, and connects or accepts.
    fn start(&mut self, private_data: &[u8]) -> io::Result<()> {
        let Some(link) = &mut self.link else { return Ok(()) };
        let mut size = self.requests.capacity;
        (size.sends, size.receives) = (size.sends + HIDDEN_SENDS, size.receives + 1);
        (size.send_sges, size.receive_sges) = (size.send_sges.max(1), size.receive_sges.max(1));
        let cq = Cq::new(&self.device.context, size.sends + size.receives)?;
        let keys: [Key; 2] = [cq.key(), link.id.create_qp(&self.pd, cq, size)?];
        link.subscriptions.extend(keys.map(|key| link.pump.subscribe(key, self.itself.clone())));
        link.id.cq().map(Cq::arm).transpose()?;
        self.requests.submit_receives(&link.id)?;
        let accepts = self.role == Role::Responder;
        link.id.start(accepts, self.config.read_depths, private_data)?;
        let wait = if accepts { Wait::FirstFrame } else { Wait::Reply };
        self.give_up_after(self.config.timeouts.handshake, End::TimedOut(wait));
        Ok(())
    }

    pub(super) fn handle(&mut self, event: DeviceEvent) {
        let mut outcome = Ok(());
        match event {
            DeviceEvent::Connection(event) => outcome = self.on_event(event),
            DeviceEvent::Async(kind) => self.on_async_event(kind),
            DeviceEvent::Completion => outcome = self.cq().map_or(Ok(()), Cq::arm),
            DeviceEvent::Timer => self.on_timer(Instant::now()),
        }
        self.unless_failed(outcome);
        self.advance();
    }

    fn on_event(&mut self, event: CmEvent) -> io::Result<()> {
        let Some(Link { id, .. }) = &self.link else { return Ok(()) };
        tracing::debug!(kind = event.kind, status = event.status, "rdma_cm reports an event");
        match event.kind {
            RDMA_CM_EVENT_ADDR_RESOLVED if id.device() != self.device.context.key() => {
                return Err(io::Error::other(format!("{} has no route there", self.device.name)));
            }
            RDMA_CM_EVENT_ADDR_RESOLVED => id.resolve_route(self.config.timeouts.handshake)?,
            RDMA_CM_EVENT_ROUTE_RESOLVED => {
                let own = std::mem::take(&mut self.private_data);
                match self.start(&own) {
                    Err(error) if is_port_taken(&error) && self.redials > 0 => {
                        (self.private_data, self.redials) = (own, self.redials - 1);
                        self.redial()?;
                    }
                    started => started?,
                }
            }
            RDMA_CM_EVENT_ESTABLISHED => self.on_established(event),
            RDMA_CM_EVENT_DISCONNECTED if self.gate == Gate::Shut => {
                self.close(End::Interrupted(Wait::FirstFrame));
            }
            RDMA_CM_EVENT_DISCONNECTED => self.close(End::Closed),
            RDMA_CM_EVENT_REJECTED => {
                self.close(self.device.driver.rejection(event.status, event.private_data));
            }
            RDMA_CM_EVENT_TIMEWAIT_EXIT | RDMA_CM_EVENT_ADDR_CHANGE => {}
            _ if event.status < 0 => return Err(io::Error::from_raw_os_error(-event.status)),
            other => return Err(io::Error::other(format!("rdma_cm reports event {other}"))),
        }
        Ok(())
    }

    fn on_established(&mut self, event: CmEvent) {
        let now = Instant::now();
        self.gate = match self.role {
            Role::Initiator => Gate::Open,
            Role::Responder if self.opens_with_send() => return self.gate = Gate::AwaitingSend,
            Role::Responder if self.device.capabilities.enforces_gate => Gate::Open,
            Role::Responder if self.config.rtr == RtrSet::NONE => Gate::Ajar(None),
            Role::Responder => Gate::Ajar(Some(self.wake_at(now + GRACE))),
        };
        if self.role == Role::Initiator {
            self.private_data = event.private_data;
            if self.config.rtr != RtrSet::NONE {
                self.requests.hide_send(if self.opens_with_send() {
                    EMPTY_SEND
                } else {
                    EMPTY_WRITE
                });
                self.nudges = NUDGES.iter().rev().map(|wait| self.wake_at(now + *wait)).collect();
            }
        }
        self.announce();
    }

    fn announce(&mut self) {
        let (Some(local), Some(peer)) =
            (self.link.as_ref().and_then(|it| it.id.local()), self.peer)
        else {
            return;
        };
        (self.stage, self.deadline) = (Stage::Established, None);
        self.news.insert(self.lifecycle.clone()).established(ConnectionInfo {
            local,
            peer,
            private_data: std::mem::take(&mut self.private_data),
            read_depths: self.config.read_depths,
            peer_must_send_first: self.role == Role::Responder && self.config.rtr == RtrSet::NONE,
            wire: None,
        });
    }

    fn on_async_event(&mut self, kind: u32) {
        let what = match kind {
            IBV_EVENT_QP_ACCESS_ERR => "a violation of access rights",
            IBV_EVENT_QP_REQ_ERR => "an invalid request",
            IBV_EVENT_QP_FATAL | IBV_EVENT_CQ_ERR => "a fatal error on the connection",
            _ => return,
        };
        self.fail_soon(Some(format!("the device reports {what}")));
    }

    fn on_timer(&mut self, now: Instant) {
        if self.nudges.pop_if(|due| *due <= now).is_some() {
            self.requests.hide_send(EMPTY_WRITE);
        }
        if matches!(self.gate, Gate::Ajar(Some(until)) if until <= now) {
            self.gate = Gate::Open;
        }
        if let Some((_, end)) = self.deadline.take_if(|(deadline, _)| *deadline <= now) {
            self.close(end);
        }
    }

    /// Takes the device's completions, and gives it the requests that it may have.
    pub(super) fn advance(&mut self) {
        if self.stage == Stage::Closed {
            return self.requests.flush();
        }
        let finished = self.requests.finished_sends();
        let outcome = self.harvest().and_then(|()| {
            // The linger bounds a lack of progress, which a real device shows only by completions.
            if let Some((_, end @ End::TimedOut(Wait::Disconnect))) = &self.deadline
                && self.requests.finished_sends() > finished
            {
                self.give_up_after(self.config.timeouts.linger, end.clone());
            }
            self.submit()
        });
        self.unless_failed(outcome);
        if self.requests.overflowed {
            self.close(End::TerminateSent { cause: Cause::LOCAL_CATASTROPHE });
        }
    }

    /// Completions wait on the device until the application has heard of the connection.
    fn harvest(&mut self) -> io::Result<()> {
        while self.gate != Gate::Shut
            && let Some(done) = self.cq().map(Cq::poll).transpose()?.flatten()
        {
            match self.requests.count_off(&done) {
                Progress::Sent => {}
                Progress::Heard => {
                    self.nudges.clear();
                    if std::mem::replace(&mut self.gate, Gate::Open) == Gate::AwaitingSend {
                        self.announce();
                    }
                }
                Progress::Failed(Status::Flushed) => self.fail_soon(None),
                Progress::Failed(status) => self.fail_soon(Some(status.to_string())),
            }
        }
        Ok(())
    }

    fn submit(&mut self) -> io::Result<()> {
        let Some(link) =
            self.link.as_mut().filter(|link| link.id.cq().is_some() && !link.is_closing)
        else {
            return Ok(());
        };
        let mut submitted = self.requests.submit_receives(&link.id);
        if self.gate == Gate::Open {
            submitted = submitted.and_then(|()| self.requests.submit_sends(&link.id));
        }
        if let Err(error) = submitted {
            // A device refuses requests once the connection is down, and says why a little later.
            self.fail_soon(None);
            self.give_up_after(LAST_WORDS, End::transport(error));
        } else if self.stage == Stage::Closing && !self.requests.has_sends() {
            link.is_closing = true;
            link.id.disconnect()?;
        }
        Ok(())
    }

    pub(super) fn disconnect(&mut self) {
        match self.stage {
            Stage::Idle | Stage::Connecting => self.close(End::Aborted),
            Stage::Established => {
                self.stage = Stage::Closing;
                self.give_up_after(self.config.timeouts.linger, End::TimedOut(Wait::Disconnect));
                self.advance();
            }
            _ => {}
        }
    }

    /// The connection is lost. Its end waits for rdma_cm's event, and so for the cause.
    fn fail_soon(&mut self, cause: Option<String>) {
        self.failure = self.failure.take().or(cause);
        if let Some(link) = self.link.as_mut().filter(|link| !link.is_closing) {
            link.is_closing = true;
            let _ = link.id.disconnect();
            self.give_up_after(LAST_WORDS, End::Closed);
        }
    }

    fn unless_failed(&mut self, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            self.close(End::transport(error));
        }
    }

    /// Completes what has finished, flushes the rest, and only then reports the end.
    fn close(&mut self, end: End) {
        if self.stage == Stage::Closed {
            return;
        }
        if let Some(link) = self.link.as_mut().filter(|_| self.gate != Gate::Shut) {
            link.is_closing = true;
            let _ = link.id.halt();
            let patience = Instant::now() + LAST_WORDS / 10;
            while self.harvest().is_ok() && !self.requests.is_drained() && Instant::now() < patience
            {
                std::thread::yield_now();
            }
        }
        let end = match (self.failure.take(), end) {
            (Some(failure), _) => End::transport(io::Error::other(failure)),
            (None, End::Closed) if self.stage == Stage::Connecting => {
                End::Interrupted(Wait::FirstFrame)
            }
            (None, end) => end,
        };
        tracing::debug!(%end, "connection ended");
        self.shut_down();
        self.requests.flush();
        self.news.insert(self.lifecycle.clone()).ended(end);
    }

    pub(super) fn abort(&mut self, end: End) {
        self.hang_up();
        self.close(end);
    }

    pub(super) fn close_silently(&mut self) {
        self.hang_up();
        self.shut_down();
        self.requests.discard();
    }

    fn hang_up(&self) {
        if let Some(link) =
            self.link.as_ref().filter(|it| !it.is_closing && self.gate != Gate::Shut)
        {
            let _ = link.id.disconnect();
        }
    }

    fn shut_down(&mut self) {
        (self.link, self.stage, self.deadline) = (None, Stage::Closed, None);
        self.nudges.clear();
    }

    fn cq(&self) -> Option<&Cq> {
        self.link.as_ref()?.id.cq()
    }

    fn give_up_after(&mut self, wait: Duration, end: End) {
        self.deadline =
            Instant::now().checked_add(wait).map(|deadline| (self.wake_at(deadline), end));
    }

    fn wake_at(&self, deadline: Instant) -> Instant {
        self.link.as_ref().inspect(|link| link.pump.wake_at(deadline, self.itself.clone()));
        deadline
    }
}
