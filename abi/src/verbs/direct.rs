//! Queue pairs that are connected by `ibv_modify_qp`: our own extension over ordinary MPA.
//!
//! A queue pair's number holds a TCP port, and its GID is an IP address. Once both have been told
//! of each other, the one with the lower address and number dials the other, and names both in
//! the Request's private data.

mod hello;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, MutexGuard},
    time::Duration,
};

use iwarp_rnic::{Alarm, Config, Connected, End, Incoming, Stage, Wait};
use iwarp_sys::*;

use self::hello::{Hello, Psn};
use super::{
    DEEPEST, Qp, host_address,
    memory::rights,
    numbers::{self, Group},
};
use crate::{
    call::{Result, invalid},
    object::public,
};

/// How long to wait after RTR for RTS, which brings this side's PSN. Receivers may stay in RTR.
const AWAIT_RTS: Duration = Duration::from_millis(2);
/// How many requests wait for a queue pair to be ready. Only one can be the right one.
const MAX_EARLY: usize = 3;

/// What a queue pair knows towards such a connection.
#[derive(Default)]
pub(super) struct Rendezvous {
    /// None if rdma_cm made the queue pair, whose number then holds no port.
    pub(super) group: Option<Arc<Group>>,
    /// Counts resets, so that what was started before one does nothing after it.
    incarnation: u64,
    named: Option<Named>,
    /// The newest last. They outlast a reset, since the peer may be ahead.
    early: Vec<Incoming>,
}

/// What the program has said at RTR, and what has come of it.
struct Named {
    own: (IpAddr, u32),
    peer: (IpAddr, u32),
    receive_psn: Psn,
    send_psn: Option<Psn>,
    step: Step,
    /// Kept for as long as they may ring.
    alarms: [Option<Alarm>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    AwaitingRts,
    Dialing,
    Listening,
    /// The connection has been started. If it was accepted, with the PSN that the peer expects.
    Started(Option<Psn>),
}

impl Named {
    fn is_answered_by(&self, incoming: &Incoming) -> bool {
        Hello::parse(incoming.private_data()).is_some_and(|hello| {
            (incoming.addresses().peer.ip().to_canonical(), hello.from) == self.peer
                && hello.send_psn.is_none_or(|psn| psn == self.receive_psn)
                && self.send_psn.is_none_or(|psn| psn == hello.receive_psn)
        })
    }
}

/// The addresses of this side and of the peer. No GID means this host.
fn addresses(path: &ibv_ah_attr) -> Result<(IpAddr, IpAddr)> {
    let peer = Ipv6Addr::from(path.grh.dgid.raw).to_canonical();
    if path.is_global == 0 || peer.is_unspecified() {
        return Ok((Ipv4Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into()));
    }
    match host_address()?.0 {
        _ if path.grh.sgid_index != 0 => Err(invalid("the port has one GID")),
        own if own.is_ipv4() != peer.is_ipv4() => {
            Err(invalid("one GID is IPv4 and the other IPv6; set IWARP_GID_ADDRESS"))
        }
        own => Ok((own, peer)),
    }
}

/// Hands a request to the queue pair that it names. Any other is rejected.
pub(super) fn arrived(incoming: Incoming) {
    let port = incoming.addresses().local.port();
    let hello = Hello::parse(incoming.private_data()).filter(|it| numbers::port(it.to) == port);
    let Some(qp) = hello.and_then(|hello| Qp::find(hello.to)) else { return };
    let mut rendezvous = qp.rendezvous();
    if rendezvous.early.len() == MAX_EARLY {
        rendezvous.early.remove(0);
    }
    rendezvous.early.push(incoming);
    qp.answer(&mut rendezvous);
}

impl Qp {
    pub(super) fn rendezvous(&self) -> MutexGuard<'_, Rendezvous> {
        self.rendezvous.lock()
    }

    /// The step to RTR.
    pub(super) fn name_peer(self: &Arc<Self>, asked: &ibv_qp_attr, access: u32) -> Result<()> {
        let mut rendezvous = self.rendezvous();
        let Some(group) =
            rendezvous.group.as_ref().filter(|_| numbers::holds_port(asked.dest_qp_num))
        else {
            return Err(invalid("both queue pairs have to come from ibv_create_qp under iwarp"));
        };
        let (own, peer) = addresses(&asked.ah_attr)?;
        let (own, peer) = ((own, public!(self.qp_base.qp_num).get()), (peer, asked.dest_qp_num));
        if peer < own {
            group.listen(own.0, &self.context.settings.config)?;
        }
        let start = Alarm::after(AWAIT_RTS, self.later(&rendezvous, Self::start))?;
        let alarms = [Some(start), Some(self.watch_for_silence(&rendezvous)?)];
        let (receive_psn, step) = (Psn::new(asked.rq_psn), Step::AwaitingRts);
        rendezvous.named = Some(Named { own, peer, receive_psn, send_psn: None, step, alarms });
        self.pair.restrict(rights(access));
        self.pair.imitate_infiniband();
        self.mark_domain_direct();
        Ok(())
    }

    /// The step to RTS.
    pub(super) fn set_send_psn(self: &Arc<Self>, psn: u32) {
        let mut rendezvous = self.rendezvous();
        let Some(named) = &mut rendezvous.named else { return };
        let psn = *named.send_psn.insert(Psn::new(psn));
        if matches!(named.step, Step::Started(Some(expected)) if expected != psn) {
            return self.fail(io::Error::other("the peer expects another PSN of this queue pair"));
        }
        self.start(&mut rendezvous);
    }

    /// Applies the program's access flags. Under rdma_cm the regions' rights alone count.
    pub(super) fn restrict(&self, flags: u32) {
        if self.rendezvous().named.is_some() {
            self.pair.restrict(rights(flags));
        }
    }

    pub(super) fn forget_peer(&self) {
        let mut rendezvous = self.rendezvous();
        (rendezvous.named, rendezvous.incarnation) = (None, rendezvous.incarnation + 1);
    }

    /// A call of `step` for another thread to make, unless the queue pair is reset first.
    fn later<F>(self: &Arc<Self>, now: &Rendezvous, step: F) -> impl FnOnce() + Send + use<F>
    where
        F: FnOnce(&Arc<Self>, &mut Rendezvous) + Send,
    {
        let resume = self.resumer(now);
        move || resume.with(step)
    }

    fn resumer(self: &Arc<Self>, now: &Rendezvous) -> Resumer {
        Resumer(Arc::downgrade(self), now.incarnation)
    }

    /// A peer may take as long as it likes, unless requests are waiting for it.
    fn watch_for_silence(self: &Arc<Self>, rendezvous: &Rendezvous) -> io::Result<Alarm> {
        let check = self.later(rendezvous, Self::check_silence);
        Alarm::after(self.context.settings.config.timeouts.dead_peer, check)
    }

    fn check_silence(self: &Arc<Self>, rendezvous: &mut Rendezvous) {
        if !matches!(self.pair.stage(), Stage::Idle | Stage::Connecting) {
            return;
        }
        let again = self.watch_for_silence(rendezvous).ok().filter(|_| !self.pair.has_sends());
        match (again, &mut rendezvous.named) {
            (Some(again), Some(named)) => named.alarms[1] = Some(again),
            _ => {
                rendezvous.named = None;
                self.fail(End::TimedOut(Wait::Reply));
            }
        }
    }

    fn start(self: &Arc<Self>, rendezvous: &mut Rendezvous) {
        let resume = self.resumer(rendezvous);
        let Some(named) = rendezvous.named.as_mut().filter(|it| it.step == Step::AwaitingRts)
        else {
            return;
        };
        if named.peer < named.own {
            named.step = Step::Listening;
            return self.answer(rendezvous);
        }
        if named.peer == named.own {
            named.step = Step::Started(Some(named.receive_psn));
            return self
                .pair
                .connect_to_itself(&self.config())
                .unwrap_or_else(|it| self.fail(io::Error::other(it)));
        }
        let peer = SocketAddr::new(named.peer.0, numbers::port(named.peer.1));
        let greet = move |stream| resume.with(|qp, rendezvous| qp.greet(rendezvous, stream));
        match Alarm::when_connected((named.own.0, 0).into(), peer, greet) {
            Ok(dialing) => (named.step, named.alarms[0]) = (Step::Dialing, Some(dialing)),
            Err(error) => self.fail(error),
        }
    }

    fn greet(&self, rendezvous: &mut Rendezvous, stream: io::Result<Connected>) {
        let Some(named) = &mut rendezvous.named else { return };
        named.step = Step::Started(None);
        let Named { own: (_, from), peer: (_, to), send_psn, receive_psn, .. } = *named;
        let hello = Hello { from, to, send_psn, receive_psn }.encode();
        let mut config = self.config();
        // The Reply comes when the peer's program gets to RTR.
        config.timeouts.handshake = Duration::MAX;
        let connect =
            |stream| self.pair.connect_on_stream(stream, &config, &hello).map_err(io::Error::other);
        stream.and_then(connect).unwrap_or_else(|error| self.fail(error));
    }

    /// If it is ready, accepts the newest request from the peer, and rejects the others.
    fn answer(&self, rendezvous: &mut Rendezvous) {
        let Some(named) = rendezvous.named.as_mut().filter(|it| it.step == Step::Listening) else {
            return;
        };
        let Some(mut incoming) = rendezvous.early.drain(..).rfind(|it| named.is_answered_by(it))
        else {
            return;
        };
        named.step = Step::Started(Hello::parse(incoming.private_data()).map(|it| it.receive_psn));
        let accepted = self.pair.accept(&mut incoming, &self.config(), &[]);
        accepted.unwrap_or_else(|error| self.fail(io::Error::other(error)));
    }

    /// The program's read depths and retry counts are not all known in time, and only ever ask for
    /// less.
    fn config(&self) -> Config {
        let mut config = self.context.settings.config_for(None);
        config.read_depths = DEEPEST;
        config
    }

    fn fail(&self, why: impl Into<End>) {
        self.pair.abort(why.into());
    }
}

/// One incarnation of a queue pair, which it does not keep alive.
struct Resumer(std::sync::Weak<Qp>, u64);

impl Resumer {
    fn with(self, step: impl FnOnce(&Arc<Qp>, &mut Rendezvous)) {
        let Some(qp) = self.0.upgrade() else { return };
        let mut rendezvous = qp.rendezvous();
        if rendezvous.incarnation == self.1 {
            step(&qp, &mut rendezvous);
        }
    }
}
