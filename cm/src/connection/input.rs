//! What a connection does with the peer's bytes, and with their end.

use std::{io, mem, time::Instant};

use iwarp_mpa::{self as mpa, Deframed, Framer, Framing, Kind, Parsed, Startup};
use iwarp_rdmap::{Cause, Opcode, Target, ddp::Header};

use super::{Connection, Open, Phase};
use crate::{
    End, Host, Role, Rtr, Wait, Warning,
    receiver::{Receiver, Step},
    sender::Sender,
    timers::Timer,
};

/// How much of its input a connection has used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Consumed {
    /// The bytes used. The driver keeps the rest, and offers it again with what follows.
    pub len: usize,
    /// How long the rest has to become before offering it is worthwhile.
    pub needed: usize,
}

impl<T> Connection<T> {
    /// Whether the driver should read. While it does not, TCP pushes back on the peer.
    #[inline]
    pub fn wants_input(&self) -> bool {
        self.can_hold_more() && self.expects_input()
    }

    /// Whether the transport has yet to report the end of the peer's bytes.
    #[inline]
    pub fn expects_input(&self) -> bool {
        self.end.is_none() && self.input_end.is_none() && !self.is_between_transports()
    }

    /// Processes bytes from the transport. Markers are removed from `input` in place. `now` is asked
    /// only if a timer has to start.
    #[inline]
    pub fn receive(
        &mut self,
        input: &mut [u8],
        now: impl Fn() -> Instant + Copy,
        host: &mut impl Host<Tag = T>,
    ) -> Consumed {
        let mut len = 0;
        let needed = loop {
            if self.ignores_input() {
                return Consumed { len: input.len(), needed: 0 };
            }
            match self.step(&mut input[len..], now, host) {
                Ok(Step::Finished(consumed)) => {
                    len += consumed;
                    self.timers.stop(Timer::Frame);
                    if len == input.len() {
                        break 0;
                    }
                }
                Ok(Step::Starved { consumed, needed }) => {
                    len += consumed;
                    break needed;
                }
                Err(end) => self.fail_on_input(end, now()),
            }
        };
        if let Phase::Open(open) = &mut self.phase {
            open.mid_frame = len < input.len() || open.receiver.is_placing();
        }
        self.time_input(now);
        Consumed { len, needed }
    }

    #[cold]
    pub(super) fn fail_on_input(&mut self, end: End, now: Instant) {
        match end {
            End::TerminateReceived(mut terminate) if self.is_agreed() => {
                terminate.rule_out_setup();
                self.fail(End::TerminateReceived(terminate));
            }
            end => self.refuse(end, now),
        }
    }

    /// Where the next bytes from the transport belong, and how many, if the driver may read them
    /// straight into place. That is never so with CRC on: a corrupt header can pass every check.
    #[inline]
    pub fn direct_target(&self) -> Option<(Target<'_, T>, usize)> {
        match &self.phase {
            Phase::Open(open) if !self.ignores_input() => open.receiver.direct_target(&self.stream),
            _ => None,
        }
    }

    /// Notes that the driver has read `len` bytes into the [target](Self::direct_target).
    #[inline]
    pub fn placed(&mut self, len: usize) {
        if let Phase::Open(open) = &mut self.phase {
            open.receiver.placed(len);
        }
    }

    /// Notes that the transport will bring no more: the peer has closed it, or it has failed.
    pub fn input_closed(&mut self, error: Option<io::Error>, now: Instant) {
        if self.is_between_transports() || self.redials_after(error.as_ref(), now) {
            return;
        }
        let wait = match self.phase {
            Phase::AwaitingReply { .. } => Some(Wait::Reply),
            Phase::Open(_) if !self.is_agreed() => Some(Wait::FirstFrame),
            _ => None,
        };
        let orderly = wait.map_or(End::Closed, End::Interrupted);
        // What is held has not been acknowledged, and so has failed at its sender.
        if self.stream.acknowledges() && self.awaits_receive() {
            self.stream.forget_input();
        }
        self.input_end.get_or_insert(error.map_or(orderly, End::from));
        self.time_input(|| now);
    }

    /// Arranges another attempt, if the transport has ended in a way that calls for one.
    fn redials_after(&mut self, error: Option<&io::Error>, now: Instant) -> bool {
        let Phase::AwaitingReply { initiator, reply } = &mut self.phase else { return false };
        match error.map(io::Error::kind) {
            Some(io::ErrorKind::ConnectionRefused) => {
                let Some(wait) = self.redials.next() else { return false };
                self.timers.restart(Timer::Redial, now, *wait);
            }
            None | Some(io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe)
                if reply.is_empty() && initiator.fall_back() =>
            {
                tracing::debug!("the peer closed on a revision 2 Request; trying revision 1");
                self.redial = true;
                self.timers.restart(Timer::Handshake, now, self.config.timeouts.handshake);
            }
            _ => return false,
        }
        let request = initiator.request().expect("it has been encoded before, and is no longer");
        self.queue_startup(request);
        true
    }

    pub(super) fn end_of_input(&mut self) {
        match self.input_end.take() {
            // Only now is it known whether the held segments added up to whole messages.
            Some(End::Closed) if self.is_cut_short() => self.fail(End::Interrupted(Wait::Frame)),
            Some(end) => self.fail(end),
            None => {}
        }
    }

    /// A peer that is told to go may stop wherever it is; any other must finish its message.
    fn is_cut_short(&self) -> bool {
        let Phase::Open(open) = &self.phase else { return false };
        let was_told = matches!(open.sender, Sender::Finished);
        !was_told && (open.mid_frame || self.stream.is_mid_message())
    }

    /// Runs the timers that follow from the state of the input.
    #[inline]
    pub(super) fn time_input(&mut self, now: impl Fn() -> Instant) {
        let timeouts = &self.config.timeouts;
        // A frame cannot be late while this side is not reading.
        let mid_frame = matches!(&self.phase, Phase::Open(open) if open.mid_frame);
        // An unfinished message ties up a receive, which may be one that others share.
        let mid_message = self.stream.is_mid_message() && !self.awaits_receive();
        if (mid_frame || mid_message) && self.wants_input() {
            self.timers.start_if_stopped(Timer::Frame, now(), timeouts.frame);
        } else {
            self.timers.stop(Timer::Frame);
        }
        if self.awaits_receive() {
            self.time_held(now())
        } else if self.input_end.is_some() {
            self.end_of_input()
        }
    }

    #[inline]
    fn step(
        &mut self,
        input: &mut [u8],
        now: impl Fn() -> Instant,
        host: &mut impl Host<Tag = T>,
    ) -> Result<Step, End> {
        let Phase::Open(open) = &mut self.phase else { return self.step_reply(input, now(), host) };
        if let Some(step) = open.receiver.continue_placing(input, &mut self.stream, host)? {
            return Ok(step);
        }
        let fpdu = match open.receiver.deframe(input) {
            Ok(Deframed::Fpdu(fpdu)) => fpdu,
            // An FPDU that opens the gate or establishes the connection has to be whole first.
            Ok(Deframed::Incomplete { needed }) if !open.heard || !self.established => {
                return Ok(Step::Starved { consumed: 0, needed });
            }
            Ok(Deframed::Incomplete { needed }) => {
                return self.step_incomplete(input, needed, host);
            }
            Err(error) => return Err(framing_error(error, &open.sender)),
        };
        let is_rtr = !self.established && open.agreement.role == Role::Responder;
        self.fin_delay.heard(now, is_rtr);
        if !mem::replace(&mut open.heard, true) {
            open.sender.open_gate(&fpdu);
            self.timers.stop(Timer::Nudge);
            self.timers.stop(Timer::GateWarning);
        }
        if !self.established && starts_a_conversation(fpdu.ulpdu()) {
            self.establish(host);
        }
        self.stream.receive(fpdu.ulpdu(), host)?;
        if self.awaits_receive()
            && (self.config.strict || self.config.timeouts.no_receive.is_zero())
        {
            self.warning = self.config.strict.then_some(Warning::NoReceiveWhenStrict);
            self.give_up_on_held();
        }
        Ok(Step::Finished(fpdu.wire_len()))
    }

    fn step_incomplete(
        &mut self,
        input: &[u8],
        needed: usize,
        host: &mut impl Host<Tag = T>,
    ) -> Result<Step, End> {
        let starved = Step::Starved { consumed: 0, needed };
        let Phase::Open(Open { receiver, .. }) = &mut self.phase else { return Ok(starved) };
        let Some(header_len) = receiver.begin_placing(input, &mut self.stream, host)? else {
            return Ok(starved);
        };
        Ok(match receiver.continue_placing(&input[header_len..], &mut self.stream, host)? {
            Some(Step::Starved { consumed, needed }) => {
                Step::Starved { consumed: header_len + consumed, needed }
            }
            _ => unreachable!("the FPDU is incomplete"),
        })
    }

    #[cold]
    fn step_reply(
        &mut self,
        input: &[u8],
        now: Instant,
        host: &mut impl Host<Tag = T>,
    ) -> Result<Step, End> {
        let Phase::AwaitingReply { initiator, reply } = &mut self.phase else {
            return Ok(Step::Starved { consumed: input.len(), needed: 0 });
        };
        let mut consumed = 0;
        let frame = loop {
            match Startup::parse(Kind::Reply, reply).map_err(End::Mpa)? {
                Parsed::Frame { frame, .. } => break frame,
                Parsed::Incomplete { .. } if consumed == input.len() => {
                    return Ok(Step::Starved { consumed, needed: 1 });
                }
                Parsed::Incomplete { needed } => {
                    let end = input.len().min(consumed + needed - reply.len());
                    reply.extend_from_slice(&input[consumed..end]);
                    consumed = end;
                }
            }
        };

        let mut accepted = initiator.reply(&self.config, frame)?;
        self.stream.start(accepted.agreement.read_depths);
        self.agree_on_acknowledgements(&accepted.agreement.private_data);
        let objection = accepted.objection;
        if self.is_bare {
            accepted.framer = Framer::initiator(Framing::BARE);
        }
        if objection.is_none() {
            accepted.open_gate(&self.config, &mut self.stream, &mut self.hidden);
        }
        let mut open = Open::new(accepted.agreement, Sender::Open(accepted.framer));
        if self.is_bare {
            open.receiver = Receiver::bare();
        } else if open.agreement.opener(&self.config).is_some_and(|opener| opener != Rtr::Send)
            && let Some(wait) = open.nudges.next()
        {
            self.timers.restart(Timer::Nudge, now, *wait);
        }
        self.phase = Phase::Open(open);
        if let Some(cause) = objection {
            return Err(End::TerminateSent(Box::new(cause.into())));
        }
        self.fin_delay.heard(|| now, true);
        if self.hidden.is_empty() || self.withholds_rtr {
            self.establish(host);
        }
        Ok(Step::Finished(consumed))
    }
}

/// Whether a first FPDU is the peer's go-ahead, and not its Terminate or something unreadable.
fn starts_a_conversation(segment: &[u8]) -> bool {
    let opcode =
        Header::parse(segment).ok().and_then(|header| Opcode::parse(header.ulp_control()).ok());
    opcode.is_some_and(|opcode| opcode != Opcode::Terminate)
}

fn framing_error(error: mpa::Error, sender: &Sender) -> End {
    let cause = if error == mpa::Error::Crc { Cause::CRC } else { Cause::MARKER };
    match sender {
        // RFC 5044 §7.1.2, rule 4 has no exception for a Terminate.
        Sender::Gated(_) => End::Mpa(error),
        _ => End::TerminateSent(Box::new(cause.into())),
    }
}
