//! From a UD QP's SQ to its socket.

use iwarp_rdmap::{Operation, Request, Revoked};

use crate::{
    carrier::stream::would_block,
    cm::{qpn, verbs_qp::QpState},
    error::{Error, Refused},
    limits, log,
    os::clock,
    pool::pool,
    queue::{
        sq::{Local, Wqe},
        wc::{Kind, Status, WorkCompletion},
        wr::{Action, WorkRequest},
    },
    ud::{
        ah::Destination,
        datagram::{Flags, Header},
        endpoint::Endpoint,
    },
};

const OWN_QKEY: u32 = 1 << 31;

pool!(DATAGRAMS: Vec<u8>);

impl<T> Endpoint<T> {
    /// Checks a work request that is to follow `staged` others.
    pub(super) fn prepare(
        &mut self,
        wr: WorkRequest<'_, T>,
        staged: usize,
    ) -> Result<Request<Wqe<T>>, Refused<T>> {
        let is_send = matches!(
            wr.action,
            Action::Transfer(
                Operation::Send { invalidate: None, .. } | Operation::SendImmediate { .. },
                _
            )
        );
        let taken = self.unsent.len() + self.sends.unpolled() + staged;
        let error = match self.state {
            _ if !is_send => Error::Invalid("a UD queue pair can only send"),
            _ if taken >= self.sq.depth as usize => Error::QueueFull,
            QpState::Rts | QpState::Error => {
                let request = self.sq.prepare(wr, &mut self.scope)?;
                return match Error::check_limit(
                    "the length of a datagram",
                    request.len.into(),
                    limits::MTU,
                ) {
                    Ok(()) => Ok(request),
                    Err(error) => Err(Refused { error, wr_id: request.tag.wr_id }),
                };
            }
            _ => Error::Invalid("the queue pair is not ready to send"),
        };
        Err(Refused { error, wr_id: wr.wr_id })
    }

    /// Sends in order, until the socket or a receiver's window is full.
    pub(super) fn transmit(&mut self) {
        self.is_blocked = false;
        while let Some((request, to)) = self.unsent.front() {
            let receiver = (to.ah.dgid, to.qpn);
            let (sequence, wants_echo) = match self.flow.next(receiver, clock::now) {
                Ok(next) => next,
                Err(expiry) => return self.watch.wake_by(expiry),
            };
            let mut header = self.header(request, to, sequence);
            header.flags.set(Flags::WANTS_ECHO, wants_echo);
            let status = match self.send(&header, &request.tag.local, to) {
                Ok(true) => Status::Success,
                Ok(false) => return self.is_blocked = true,
                Err(Revoked) => {
                    let why = request.tag.local.explain_failure(request.operation);
                    log::warn(None, format_args!("a UD QP has failed on a request: {why}"));
                    Status::LocalFailure
                }
            };
            self.flow.sent(receiver, sequence);
            self.finish_send(status);
        }
    }

    fn header(&self, request: &Request<Wqe<T>>, to: &Destination, sequence: u32) -> Header {
        let (immediate, is_solicited) = match request.operation {
            Operation::SendImmediate { data, solicited } => (Some(data), solicited),
            operation => (None, matches!(operation, Operation::Send { solicited: true, .. })),
        };
        let mut flags = Flags::empty();
        flags.set(Flags::IMMEDIATE, immediate.is_some());
        flags.set(Flags::SOLICITED, is_solicited);
        Header {
            flags,
            hop_limit: to.ah.hop_limit,
            len: request.len as u16,
            dest_qpn: to.qpn,
            source_qpn: self.figures.qp,
            qkey: if to.qkey & OWN_QKEY == 0 { to.qkey } else { self.qkey },
            immediate: immediate.unwrap_or(0),
            flow: to.ah.flow,
            sequence,
            sgid: to.ah.sgid,
            dgid: to.ah.dgid,
        }
    }

    /// Returns whether the datagram is gone. One that cannot reach its QP is lost, as on any fabric.
    fn send(&self, header: &Header, local: &Local, to: &Destination) -> Result<bool, Revoked> {
        let mut datagram = DATAGRAMS.take();
        datagram.clear();
        header.encode(&mut datagram);
        match local {
            Local::Inline(bytes) => datagram.extend_from_slice(bytes),
            Local::List(list) => {
                for (mapping, offset, len) in list.ranges(0, header.len.into()) {
                    mapping.pin(offset, len)?.append_to(&mut datagram);
                }
            }
            _ => return Err(Revoked),
        }
        let port = qpn::port(to.qpn).filter(|_| !self.context.injector.is_port_down());
        let mut peer = to.ah.host;
        peer.set_port(port.unwrap_or(0));
        let sent = port.map_or(Ok(()), |_| self.socket.send(&datagram, peer));
        DATAGRAMS.give_back(datagram);
        match sent {
            Err(error) if would_block(&error) => return Ok(false),
            Err(error) => log::warn(
                Some(peer),
                format_args!("a datagram is lost: {error}; check the GID and the routes"),
            ),
            Ok(()) => {}
        }
        Ok(true)
    }

    fn finish_send(&mut self, status: Status) {
        let Some((Request { len, tag: Wqe { wr_id, signaled, local }, .. }, _)) =
            self.unsent.pop_front()
        else {
            return;
        };
        self.sq.recycle(local);
        let has_succeeded = status == Status::Success;
        let sent = &mut self.tally().sent;
        (sent.bytes, sent.messages) =
            (sent.bytes + u64::from(len), sent.messages + u64::from(has_succeeded));
        let completion = WorkCompletion {
            len,
            ..WorkCompletion::new(wr_id, Kind::Send, status, self.figures.qp)
        };
        let had_room = has_succeeded && !signaled || self.complete(completion);
        if !has_succeeded || !had_room {
            self.fail();
        }
    }
}
