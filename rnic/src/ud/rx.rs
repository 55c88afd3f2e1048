//! From a UD QP's socket to its receives. Whatever is wrong with a datagram, it is only dropped.

use std::net::SocketAddr;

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
    },
};

impl<T> Endpoint<T> {
    /// Returns whether anything has arrived.
    pub(super) fn receive(&mut self) -> bool {
        self.deliver_held();
        let (mut staging, mut count) = (STAGINGS.take(), 0);
        while count < DATAGRAMS_PER_TURN
            && self.backlog.has_room()
            && let Ok((len, from)) = self.socket.receive(&mut staging.0)
        {
            self.process(&staging.0[..len], from);
            count += 1;
        }
        STAGINGS.give_back(staging);
        count > 0
    }

    pub(super) fn deliver_held(&mut self) {
        while let Some((datagram, from)) = self.backlog.held.pop_front() {
            if Header::parse(&datagram).is_some_and(|(header, it)| !self.take(&header, it, from)) {
                return self.backlog.held.push_front((datagram, from));
            }
        }
    }

    fn process(&mut self, datagram: &[u8], from: SocketAddr) {
        let Some((header, payload)) = Header::parse(datagram) else {
            return self.tally().dropped.malformed += 1;
        };
        if header.flags.contains(Flags::ECHO) && header.source_qpn == self.figures.qp {
            self.flow.echoed((header.dgid, header.dest_qpn), header.sequence);
        } else if header.flags.contains(Flags::ECHO) || header.dest_qpn != self.figures.qp {
            self.tally().dropped.stray += 1;
        } else if !self.backlog.held.is_empty() || !self.take(&header, payload, from) {
            self.backlog.held.push_back((datagram.to_vec(), from));
        }
    }

    /// Delivers or drops a datagram, unless it is to wait. Returns whether it is gone.
    fn take(&mut self, header: &Header, payload: &[u8], from: SocketAddr) -> bool {
        let is_ready = matches!(self.state, QpState::Rtr | QpState::Rts);
        let len = (GRH_LEN + payload.len()) as u32;
        if !is_ready || header.qkey != self.qkey || self.context.injector.is_port_down() {
            self.tally().dropped.stray += 1;
        } else if self.receiver.next_capacity().is_some_and(|capacity| capacity < len) {
            let remedy = "each needs room for the 40 bytes of the GRH too";
            log::warn(Some(from), format_args!("a datagram is too long for its receive; {remedy}"));
            self.tally().dropped.too_long += 1;
        } else if self.receiver.current_or_next().is_some() {
            self.deliver(header, payload);
        } else if self.backlog.grace_ends().is_some_and(|end| clock::now() < end) {
            return false;
        } else {
            self.tally().dropped.no_receive += 1;
        }
        if header.flags.contains(Flags::WANTS_ECHO) {
            let mut echo = Vec::new();
            Header { flags: Flags::ECHO, len: 0, ..*header }.encode(&mut echo);
            // If it is lost, a later one will do.
            let _ = self.socket.send(&echo, from);
        }
        true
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
        self.backlog.delivered(clock::now());
        if !is_placed {
            log::warn(None, "a UD QP has failed on a receive; check its lkey, address and length");
        }
        if !is_placed || !had_room {
            self.fail();
        }
    }
}
