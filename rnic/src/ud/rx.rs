//! From a UD QP's socket to its receives. Whatever is wrong with a datagram, it is only dropped.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use crate::{
    cm::verbs_qp::QpState,
    log,
    os::clock,
    pool::STAGINGS,
    progress::policy::DATAGRAMS_PER_TURN,
    queue::wc::{Kind, Status, WorkCompletion},
    ud::{
        datagram::{Flags, GRH_LEN, Header},
        endpoint::Endpoint,
        flow::WINDOW,
    },
};

/// A datagram that finds no receive is dropped, as on InfiniBand. But in a long run of them, the
/// program may only be waiting for the core that we are using. Then it gets this long to post one.
const GRACE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Rx {
    /// How many datagrams have been delivered in close succession, and when the last was.
    run: Option<(u32, Instant)>,
    /// One that waits for a receive. Those behind it stay in the socket.
    held: Option<(Vec<u8>, SocketAddr)>,
}

impl Rx {
    /// When the datagram that is held has waited long enough.
    pub(super) fn expiry(&self) -> Option<Instant> {
        self.held.as_ref().and(self.grace_ends())
    }

    fn grace_ends(&self) -> Option<Instant> {
        self.run.filter(|(count, _)| *count >= WINDOW).map(|(_, last)| last + GRACE)
    }

    fn delivered(&mut self, now: Instant) {
        let before = self.run.filter(|(_, last)| now < *last + GRACE).map_or(0, |(count, _)| count);
        self.run = Some((before.saturating_add(1), now));
    }
}

impl<T> Endpoint<T> {
    /// Returns whether anything has arrived.
    pub(super) fn receive(&mut self) -> bool {
        self.deliver_held();
        let (mut staging, mut count) = (STAGINGS.take(), 0);
        while count < DATAGRAMS_PER_TURN
            && self.rx.held.is_none()
            && let Ok((len, from)) = self.socket.receive(&mut staging.0)
        {
            self.process(&staging.0[..len], from);
            count += 1;
        }
        STAGINGS.give_back(staging);
        count > 0
    }

    pub(super) fn deliver_held(&mut self) {
        if let Some((datagram, from)) = self.rx.held.take() {
            self.process(&datagram, from);
        }
    }

    fn process(&mut self, datagram: &[u8], from: SocketAddr) {
        let Some((header, payload)) = Header::parse(datagram) else {
            return self.tally().dropped.malformed += 1;
        };
        if header.flags.contains(Flags::ECHO) && header.source_qpn == self.figures.qp {
            return self.flow.echoed((header.dgid, header.dest_qpn), header.sequence);
        }
        if header.flags.contains(Flags::ECHO) || header.dest_qpn != self.figures.qp {
            return self.tally().dropped.stray += 1;
        }
        let is_ready = matches!(self.state, QpState::Rtr | QpState::Rts);
        if !is_ready || header.qkey != self.qkey || self.context.injector.is_port_down() {
            self.tally().dropped.stray += 1;
        } else {
            match self.receiver.current_or_next().map(|receive| receive.capacity as usize) {
                Some(capacity) if GRH_LEN + payload.len() <= capacity => {
                    self.deliver(&header, payload)
                }
                Some(_) => {
                    let remedy = "each needs room for the 40 bytes of the GRH too";
                    log::warn(
                        Some(from),
                        format_args!("a datagram is too long for its receive; {remedy}"),
                    );
                    self.tally().dropped.too_long += 1;
                }
                None if self.rx.grace_ends().is_some_and(|end| clock::now() < end) => {
                    return self.rx.held = Some((datagram.to_vec(), from));
                }
                None => self.tally().dropped.no_receive += 1,
            }
        }
        if header.flags.contains(Flags::WANTS_ECHO) {
            let mut echo = Vec::new();
            Header { flags: Flags::ECHO, len: 0, ..header }.encode(&mut echo);
            // If it is lost, a later one will do.
            let _ = self.socket.send(&echo, from);
        }
    }

    fn deliver(&mut self, header: &Header, payload: &[u8]) {
        let is_placed = self.receiver.current().is_some_and(|receive| {
            let parts = [(0, &header.grh()[..]), (GRH_LEN as u32, payload)];
            parts.iter().all(|(start, bytes)| receive.list.scatter(*start, bytes).is_ok())
        });
        let Some(wr_id) = self.receiver.finish() else { return };
        let status = if is_placed { Status::Success } else { Status::LocalFailure };
        let had_room = self.complete(WorkCompletion {
            len: (GRH_LEN + payload.len()) as u32,
            solicited: header.flags.contains(Flags::SOLICITED),
            send_immediate: header.flags.contains(Flags::IMMEDIATE).then_some(header.immediate),
            source_qpn: Some(header.source_qpn),
            ..WorkCompletion::new(wr_id, Kind::Receive, status, self.figures.qp)
        });
        let received = &mut self.tally().received;
        (received.bytes, received.messages) =
            (received.bytes + payload.len() as u64, received.messages + 1);
        self.rx.delivered(clock::now());
        if !is_placed {
            log::warn(None, "a UD QP has failed on a receive; check its lkey, address and length");
        }
        if !is_placed || !had_room {
            self.fail();
        }
    }
}
